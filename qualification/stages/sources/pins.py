"""A source pin: a `sha256sum` listing under a few comment lines, so that `sha256sum -c` can read it too."""

import hashlib
import re

import msgspec

from qualification.io import sums
from qualification.io.messages import InputError

FORMAT = 1


class Pin(msgspec.Struct, frozen=True):
    files: dict[str, str]
    commit: str = ""
    patch: str = ""
    """The SHA-256 of the tree's difference from the commit."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(sums.render(self.files)).hexdigest()


def render(pin: Pin) -> bytes:
    header = {"qualify-pin": FORMAT, "commit": pin.commit, "patch": pin.patch}
    return "".join(f"# {name} {value}\n" for name, value in header.items() if value).encode() + sums.render(pin.files)


def parse(text: str, source: str) -> Pin:
    header: dict[str, str] = {}
    files: dict[str, str] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if comment := re.fullmatch(r"\s*#\s*(\S*)\s*(.*?)\s*", line):
            header.setdefault(comment[1].lower(), comment[2].lower())
        elif line.strip():
            entry = re.fullmatch(r"\s*([0-9A-Fa-f]{64})\s[ *]?(?:\./)?(.+?)\s*", line)
            sums.parse_line(f"{entry[1].lower()}  {entry[2]}" if entry else "", f"{source}:{number}", files)
    if header.get("qualify-pin", str(FORMAT)) != str(FORMAT):
        raise InputError(f"{source}: pin format {header['qualify-pin']} needs a newer qualify")
    if not files:
        raise InputError(f"{source}: it lists no file; run `qualify pin`")
    return Pin(files, header.get("commit", ""), header.get("patch", ""))


def changes(pinned: Pin, found: Pin) -> dict[str, list[str]]:
    return {
        "changed": sorted(name for name, digest in pinned.files.items() if found.files.get(name, digest) != digest),
        "missing": sorted(pinned.files.keys() - found.files.keys()),
        "added": sorted(found.files.keys() - pinned.files.keys()),
    }
