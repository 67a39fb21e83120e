"""JSON Lines of any length, as people save them, a row at a time."""

import codecs
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from qualification.io.messages import InputError
from qualification.io.text import MIB, open_regular, parse_json

MAX_LINE_BYTES = 64 * MIB

Row = dict[str, Any]

_decode = msgspec.json.Decoder().decode


def blocks(path: Path, size: int = MIB // 4) -> Iterator[tuple[int, list[bytes]]]:
    """Runs of lines, each with its first line's number. A line is UTF-8 with no mark or ending, and may be empty."""
    with open_regular(path) as file:
        head, number = file.read(1 << 16), 1
        file.seek(0)
        wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = io.TextIOWrapper(file, "utf-16" if wide else "utf-8", "strict" if wide else "surrogateescape")
        odd = wide or (b"\r" in head.rstrip() and b"\n" not in head)

        def read() -> bytes:
            if odd:
                return (text.read(size) + text.readline(MAX_LINE_BYTES + 1)).encode(errors="surrogateescape")
            return file.read(size) + file.readline(MAX_LINE_BYTES + 1)

        try:
            while block := read():
                found = block.split(b"\n")[: -1 if block.endswith(b"\n") else None]
                if len(found[-1]) > MAX_LINE_BYTES:
                    raise InputError(
                        f"{path}:{number + len(found) - 1}: longer than the limit of {MAX_LINE_BYTES // MIB} MiB"
                    )
                if not block.isascii():
                    found = [line.removeprefix(codecs.BOM_UTF8) for line in found]
                yield number, list(map(bytes.strip, found))
                number += len(found)
        except UnicodeError:
            raise InputError(f"{path}: not valid UTF-16, at or after line {number}") from None


def lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Those that are not blank, each with its number."""
    return ((number, line) for first, found in blocks(path) for number, line in enumerate(found, first) if line)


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
