"""The seal: SHA256SUMS lists every other file, and its own SHA-256 is the bundle's id.

It is written last and atomically, so an unfinished run is visibly unsealed. A bundle holds only regular files.
"""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from qualification.core.findings import Finding
from qualification.evidence import rules
from qualification.io import atomic, sums
from qualification.io.hashing import sha256_files
from qualification.io.messages import InputError
from qualification.io.text import read_bytes

SUMS = "SHA256SUMS"
SIGNATURE = "SHA256SUMS.sig"
MAX_FILES = 1_000_000
MAX_SUMS_BYTES = 256 << 20
_LITTER = re.compile(r"(?:^|/)(?:\.DS_Store|Thumbs\.db|desktop\.ini|\._[^/]*)$|(?:^|/)__MACOSX/")


@dataclass(frozen=True)
class Contents:
    sizes: dict[str, int]
    irregular: list[str]


def contents(root: Path) -> Contents:
    """Every file but the seal and its signature. Links are reported, never followed."""
    sizes, irregular, folders = {}, [], [""]
    for folder in folders:
        with os.scandir(root / folder) as entries:
            for entry in entries:
                name = folder + entry.name
                if entry.is_dir(follow_symlinks=False):
                    folders.append(name + "/")
                elif not entry.is_file(follow_symlinks=False):
                    irregular.append(name)
                elif name not in (SUMS, SIGNATURE):
                    sizes[name] = entry.stat(follow_symlinks=False).st_size
                if len(sizes) + len(folders) > MAX_FILES:
                    raise InputError(f"{root}: more than the limit of {MAX_FILES:,} files")
    return Contents(dict(sorted(sizes.items())), sorted(irregular))


def require_empty(folder: Path) -> None:
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder; evidence is never overwritten")


def _digests(root: Path, names: list[str]) -> dict[str, str]:
    return dict(zip(names, sha256_files([f"{root}/{name}" for name in names]), strict=True))


def seal(root: Path) -> str:
    found = contents(root)
    if found.irregular:
        raise InputError(f"{root / found.irregular[0]}: a bundle holds only regular files")
    listing = sums.render(_digests(root, list(found.sizes)))
    atomic.write(root / SUMS, listing, durable=True)
    return hashlib.sha256(listing).hexdigest()


def _added(name: str) -> Finding:
    if _LITTER.search(name):
        hint = "A file browser or an archiver leaves such files when it opens a folder. Delete it, and verify again."
        return rules.ADDED(name, "added since sealing", hint=hint)
    return rules.ADDED(name, "added since sealing")


def check(root: Path, found: Contents) -> tuple[str, list[Finding]]:
    """The bundle's id, and everything that breaks its seal."""
    problems = [rules.IRREGULAR(name, "a link or a special file") for name in found.irregular]
    if not (root / SUMS).is_file() or SUMS in found.irregular:
        return "", [*problems, rules.UNSEALED(SUMS, "there is no seal")]
    try:
        listing = read_bytes(root / SUMS, MAX_SUMS_BYTES)
        listed = sums.parse_canonical(listing, SUMS)
    except InputError as error:
        return "", [*problems, rules.MALFORMED(SUMS, str(error))]
    actual = _digests(root, [name for name in listed if name in found.sizes])
    for name, digest in listed.items():
        if name not in actual:
            problems.append(rules.MISSING(name, "sealed, but not there"))
        elif actual[name] != digest:
            problems.append(rules.CHANGED(name, "changed since sealing", expected=digest, actual=actual[name]))
    problems += [_added(name) for name in found.sizes if name not in listed]
    return hashlib.sha256(listing).hexdigest(), problems
