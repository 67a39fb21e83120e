"""JSON Lines of any length, as people save them, a row at a time."""

import codecs
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from qualification.findings import InputError
from qualification.formats.text import MIB, open_regular, parse_json

MAX_LINE_BYTES = 64 * MIB

Row = dict[str, Any]

_decode = msgspec.json.Decoder().decode


def lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, with its number, as UTF-8 with no mark or line ending."""
    with open_regular(path) as file:
        head = file.read(1 << 16)
        file.seek(0)
        wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = io.TextIOWrapper(file, "utf-16" if wide else "utf-8", "strict" if wide else "surrogateescape")
        odd, number = wide or (b"\r" in head.rstrip() and b"\n" not in head), 0
        try:
            while line := (
                text.readline(MAX_LINE_BYTES + 1).encode(errors="surrogateescape")
                if odd
                else file.readline(MAX_LINE_BYTES + 1)
            ):
                number += 1
                if len(line) > MAX_LINE_BYTES:
                    raise InputError(f"{path}:{number}: longer than the limit of {MAX_LINE_BYTES // MIB} MiB")
                if line := line.removeprefix(codecs.BOM_UTF8).strip():
                    yield number, line
        except UnicodeError:
            raise InputError(f"{path}:{number + 1}: not valid UTF-16") from None


def parse(line: bytes, path: object, number: int) -> Row:
    try:
        row = _decode(line)
    except (
        ValueError,
        RecursionError,
    ):  # Python's own parser also knows NaN and lone surrogates, and words errors well.
        row = parse_json(line, f"{path}:{number}")
    if not isinstance(row, dict):
        raise InputError(f"{path}:{number}: expected a JSON object, found {type(row).__name__}")
    return row


def rows(path: Path) -> Iterator[tuple[int, Row]]:
    return ((number, parse(line, path, number)) for number, line in lines(path))


def field(row: Mapping[str, Any], *names: str) -> Any:
    """The first of these keys that has a value, in any letter case; or None."""
    for name in names:
        if (value := row.get(name)) is not None:
            return value
    folded = {key.lower(): value for key, value in row.items()}
    return next((folded[name.lower()] for name in names if folded.get(name.lower()) is not None), None)
