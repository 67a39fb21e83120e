"""GNU `sha256sum` listings, in the one form that needs no escaping and cannot point outside its folder."""

import re
from collections.abc import Mapping

from qualification.io.messages import InputError

_LINE = re.compile(r"([0-9a-f]{64})  (.+)")


def is_safe_name(name: str) -> bool:
    parts = name.split("/")
    return name != "-" and name.isprintable() and "\\" not in name and not {"", ".", ".."}.intersection(parts)


def render(digests: Mapping[str, str]) -> bytes:
    for name in digests:
        if not is_safe_name(name):
            raise InputError(f"{name!r}: this file name cannot be written to a checksum list")
    return "".join(f"{digests[name]}  {name}\n" for name in sorted(digests, key=str.encode)).encode()


def parse_line(line: str, place: str, digests: dict[str, str]) -> None:
    """Adds one line's file to `digests`."""
    match = _LINE.fullmatch(line)
    if not match:
        raise InputError(f"{place}: expected a SHA-256, two spaces and a file name")
    if not is_safe_name(match[2]):
        raise InputError(f"{place}: {match[2]!r} is not a plain relative name")
    if match[2] in digests:
        raise InputError(f"{place}: {match[2]} is listed twice")
    digests[match[2]] = match[1]


def parse_canonical(data: bytes, source: str) -> dict[str, str]:
    digests: dict[str, str] = {}
    for number, line in enumerate(data.decode(errors="replace").removesuffix("\n").split("\n"), 1):
        parse_line(line, f"{source}:{number}", digests)
    if render(digests) != data:
        raise InputError(f"{source}: not sorted bytewise with one LF after each line")
    return digests
