"""Text as people save it: any byte-order mark, any line ending."""

import codecs
import json
import os
import stat
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from qualification.io.messages import InputError

MIB = 1 << 20
MAX_TEXT_BYTES = 64 * MIB
MAX_DEPTH = 100


def open_regular(path: Path) -> BinaryIO:
    """Opens a file for reading. A pipe or a device is refused, because reading one may never end."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise InputError(f"{path}: not a regular file")
    return os.fdopen(descriptor, "rb")


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    with open_regular(path) as file:
        if os.fstat(file.fileno()).st_size > limit:
            raise InputError(f"{path}: larger than the limit of {limit // MIB} MiB")
        return file.read()


def decode(data: bytes, source: object) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}:{line}: not UTF-8 text; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    return decode(read_bytes(path, limit), path)


def parse_toml(text: str, source: object) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{source}: not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{source}: nested too deeply") from None


def parse_json(text: str | bytes, source: object) -> Any:
    """Python's dialect, which has NaN and Infinity. A repeated key is refused, since one value would go unseen."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table = dict(pairs)
        if len(table) != len(pairs):
            raise ValueError("an object repeats a key")
        return table

    try:
        return json.loads(text, object_pairs_hook=unique)
    except ValueError as error:
        raise InputError(f"{source}: not valid JSON: {error}") from None
    except RecursionError:
        raise InputError(f"{source}: nested too deeply") from None


def json_lines(text: str, source: object) -> Iterator[tuple[int, Any]]:
    """Each value with its line number. Blank lines are passed over."""
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.lstrip("\ufeff").strip():
            yield number, parse_json(line, f"{source}:{number}")


def printable(text: str) -> str:
    """The text without control characters and lone surrogates, which terminals obey and XML and UTF-8 cannot hold."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in text)


def one_line(text: str) -> str:
    """For a name, in which a line break would let the rest pass for a line of ours."""
    return printable(text).replace("\n", "\\n")


def toml_value(value: object) -> str:
    """JSON's scalars are TOML's too, but for the one control character that JSON lets through."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
