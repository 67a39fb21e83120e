"""Holds installed files against RECORD, and finds the modules that each distribution should provide."""

import contextlib
import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec

from qualification.core.subject import Distribution
from qualification.io import wheel_record
from qualification.io.hashing import sha256_files
from qualification.io.messages import InputError
from qualification.io.wheel_record import Installed

# Careless wheels ship these at the top level, and every project has its own.
_LITTER = {"tests", "test", "testing", "examples", "example", "docs", "doc", "scripts", "tools", "benchmarks", "setup"}
_LITTER |= {"build", "conftest", "src", "bin", "sitecustomize", "usercustomize"}


class Damage(msgspec.Struct, frozen=True, omit_defaults=True):
    changed: list[str] = []
    missing: list[str] = []
    unreadable: str = ""


class Shared(msgspec.Struct, frozen=True):
    path: str
    owners: list[str]
    matching: list[str]
    """The owners whose RECORD has the digest that the file has."""
    size: int


class Files(msgspec.Struct, frozen=True):
    checked: int
    damaged: dict[str, Damage]
    shared: list[Shared]
    without_record: list[str]


def records(distributions: Iterable[Distribution]) -> dict[str, list[Installed] | str | None]:
    """By name: the files, an error, or None where there is no RECORD."""
    found: dict[str, list[Installed] | str | None] = {}
    for distribution in distributions:
        try:
            found[distribution.key] = wheel_record.read(distribution.path)
        except InputError as error:
            found[distribution.key] = str(error)
    return found


def check(listed: dict[str, list[Installed] | str | None]) -> Files:
    owners: dict[str, dict[str, Installed]] = defaultdict(dict)
    for name, files in listed.items():
        if isinstance(files, list):
            for file in files:
                if file.digest and not file.path.endswith(".pyc"):
                    owners[file.path][name] = file
    present = [path for path in owners if os.path.isfile(path) and os.access(path, os.R_OK)]
    digests = dict(zip(present, sha256_files(present), strict=True))
    damaged = defaultdict(Damage, {name: Damage(unreadable=e) for name, e in listed.items() if isinstance(e, str)})
    shared = []
    for path, claims in owners.items():
        matching = [
            name for name, file in claims.items() if path in digests and _digest(file, digests[path]) == file.digest
        ]
        if len(claims) > 1 and path in digests:
            shared.append(Shared(path, list(claims), matching, os.path.getsize(path)))
        if not matching:
            for name, file in claims.items():
                (damaged[name].changed if path in digests else damaged[name].missing).append(file.name)
    return Files(len(owners), dict(damaged), shared, [name for name, files in listed.items() if files is None])


def _digest(file: Installed, sha256: str) -> str:
    if file.algorithm == "sha256":
        return sha256
    with contextlib.suppress(ValueError, TypeError), open(file.path, "rb") as opened:
        return hashlib.file_digest(opened, file.algorithm).hexdigest()
    return ""


def homes(distribution: Distribution, files: list[Installed]) -> dict[str, str]:
    """By module, the file or folder that it should be imported from."""
    if distribution.editable:
        listing = Path(distribution.path, "top_level.txt")
        names = (
            listing.read_text(errors="replace").split() if listing.is_file() else [distribution.key.replace("-", "_")]
        )
        return {name: distribution.project for name in names if name not in _LITTER}
    found: dict[str, str] = {}
    for file in sorted(files, key=lambda file: (file.name.count("/"), not file.name.endswith("__init__.py"))):
        *folders, name = file.name.split("/")
        parts = folders if name.startswith("__init__.") else [*folders, name.partition(".")[0]]
        importable = name.endswith(".py") or (name.endswith(".so") and not name.startswith("lib"))
        covered = any(".".join(parts[:length]) in found for length in range(1, len(parts) + 1))
        if importable and parts and not covered and all(map(str.isidentifier, parts)) and parts[0] not in _LITTER:
            found[".".join(parts)] = os.path.realpath(os.path.dirname(file.path))
    return found
