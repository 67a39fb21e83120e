"""Replaces secrets in a file and leaves its structure alone: in JSON, TOML and XML, only the text of values changes.

Each secret gets a stand-in of its own, so what was equal stays equal and what differed still differs.
"""

import bisect
import json
import re
import threading
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePath
from urllib.parse import quote
from xml.sax.saxutils import escape

# A shorter value would match ordinary words and numbers, so it is replaced only after its name.
MIN_SECRET_LENGTH = 6
REDACTED = "REDACTED"
# Up to the last `@`, since people leave those of a password unescaped.
URL_CREDENTIALS = r"://(?!git@|\{secret:\w+\}@)([^\s/\"'\\<>]{1,512})@"

_ORDINARY = re.compile(r"(?:(?:[A-Z]{1,12}+|[A-Z]?[a-z]{1,14}+)\d{0,2}+(?:[ ._/:-]++|$)){1,4}|[\d.eE+-]+")
_BETWEEN_NAME_AND_VALUE = rb"""(?:[\\"']|&quot;)*+(?:\s*+[=:,]|[ \t])\s*+(?:[\\"']|&quot;)*+(?:(?i:bearer|basic) )?"""
_NAME_LIKE = re.compile(rb"[A-Za-z][\w.-]*")
_QUOTED = rb'"((?:[^"\\]|\\.)*+)"'
_JSON = re.compile(_QUOTED + rb"(?P<key>\s*:)?")
_TOML = re.compile(
    rb'(?:"""((?:\\.|[^\\])*?)"""|\'\'\'(.*?)\'\'\'|%b|\'([^\']*)\'|#([^\n]*))(?P<key>[ \t]*=)?' % _QUOTED, re.S
)
_XML = re.compile(rb"<!\[CDATA\[(.*?)\]\]>|<!--(.*?)-->|(?P<tag><(?:[^<>\"']|\"[^\"]*\"|'[^']*')*+>)|([^<]+)", re.S)
_ATTRIBUTE = re.compile(rb"\"([^\"]*)\"|'([^']*)'")
_ESCAPE = re.compile(rb"\\u\w{4}|\\.|&#?\w{1,8};")
_SYNTAX = {".json": _JSON, ".jsonl": _JSON, ".ndjson": _JSON, ".toml": _TOML, ".xml": _XML}

Span = tuple[int, int, str]
"""Where a secret starts and ends, and its value."""


def is_ordinary(value: str) -> bool:
    """Whether it is a few words or a number, which may well stand in a file for some other reason."""
    return bool(_ORDINARY.fullmatch(value))


class Redactor:
    def __init__(self, values: Iterable[str] = (), named: Iterable[tuple[str, str]] = ()) -> None:
        self._named: set[tuple[str, str]] = set()
        self._after_name: set[tuple[str, str]] = set()
        self.spared: Collection[str] = ()
        self._lock = threading.Lock()
        self.replaced: dict[str, str] = {}
        """The stand-in of each secret that has been met."""
        self.add([*named, *(("", value) for value in values)])

    def add(self, named: Iterable[tuple[str, str]]) -> None:
        with self._lock:
            self._named = self._named.union(named)

    def add_after_name(self, named: Iterable[tuple[str, str]]) -> None:
        """Words that are secret only where their name stands before them."""
        with self._lock:
            self._after_name = self._after_name.union(named)

    def also(self, values: Iterable[str]) -> "Redactor":
        other = Redactor(values, self._named)
        other.add_after_name(self._after_name)
        return other

    def sparing(self, values: Collection[str]) -> "Redactor":
        """One that replaces these values only where their own name stands before them."""
        other = self.also(())
        other.spared = values
        return other

    def __call__(self, data: bytes, name: str = "") -> bytes:
        """The suffix of `name` tells the file's syntax."""
        spans = sorted(self.spans(data), key=lambda span: (span[0], -span[1]))
        if spans and (syntax := _SYNTAX.get(PurePath(name).suffix)):
            spans = list(_in_values(data, spans, syntax))
        parts, done = [], 0
        for start, end, value in spans:
            if start >= done:
                number = len(self.replaced) + 1
                stand_in = self.replaced.setdefault(value, f"{REDACTED}-{number}" if number > 1 else REDACTED)
                parts += [data[done:start], stand_in.encode()]
            done = max(done, end)
        return b"".join([*parts, data[done:]])

    def text(self, text: str) -> str:
        return self(text.encode(errors="backslashreplace")).decode(errors="replace")

    def spans(self, data: bytes) -> Iterator[Span]:
        for name, value in self._named | self._after_name:
            for part in {part.strip() for part in (value, *value.splitlines())} - {""}:
                everywhere = len(part) >= MIN_SECRET_LENGTH and part not in self.spared and (name, value) in self._named
                for spelling in _spellings(part):
                    if (everywhere or name) and spelling in data:
                        pattern = b"(%b)" % re.escape(spelling)
                        if not everywhere:
                            pattern = re.escape(_bytes(name)) + _BETWEEN_NAME_AND_VALUE + pattern + rb"(?!\w)"
                        yield from ((*match.span(1), part) for match in re.finditer(pattern, data))
        for match in re.finditer(URL_CREDENTIALS.encode(), data):
            yield *match.span(1), match[1].decode(errors="surrogateescape")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _spellings(value: str) -> set[bytes]:
    """The value as it appears in plain text, JSON, JSON within JSON, Python's repr, XML, a URL and a shell's word."""
    spellings = {
        value,
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        json.dumps(json.dumps(value)[1:-1])[1:-1],
        repr(value)[1:-1],
        escape(value),
        escape(value, {'"': "&quot;"}),
        quote(value, safe="", errors="surrogateescape"),
        value.replace("'", "'\"'\"'"),
    }
    return set(map(_bytes, spellings))


def _texts(data: bytes, syntax: re.Pattern[bytes]) -> Iterator[tuple[int, int, bool]]:
    """Where each string starts and ends, and whether it is a key."""
    for match in syntax.finditer(data):
        if match.lastgroup == "tag":
            for attribute in _ATTRIBUTE.finditer(data, *match.span()):
                yield *attribute.span(attribute.lastindex or 0), False
        else:
            group = next(number for number, text in enumerate(match.groups(), 1) if text is not None)
            yield *match.span(group), match.lastgroup == "key"


def _in_values(data: bytes, spans: list[Span], syntax: re.Pattern[bytes]) -> Iterator[Span]:
    texts = list(_texts(data, syntax)) or [(0, 0, False)]
    inside_escapes = {at for match in _ESCAPE.finditer(data) for at in range(match.start() + 1, match.end())}
    for start, end, value in spans:
        first, last, is_key = texts[bisect.bisect(texts, start, key=lambda text: text[0]) - 1]
        inside = first <= start and end <= last
        if start in inside_escapes or end in inside_escapes:
            continue
        # No key or tag of ours looks generated, so one that does is data.
        if (inside and not is_key) if is_ordinary(value) else (inside or _NAME_LIKE.fullmatch(data, start, end)):
            yield start, end, value
