"""Keeps secrets out of evidence: the values of secret variables, and the credentials in any URL."""

import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import quote
from xml.sax.saxutils import escape

# A shorter value would match ordinary words and numbers, and ruin the evidence around it.
MIN_SECRET_LENGTH = 6
REDACTED = "REDACTED"

_SECRET_NAME = re.compile(
    r"(?<!eos.)(?<!bos.)(?<!pad.)(?<!per.)(?<!stop.)token(?!s|iz)|secret|passw|passphrase|credential|authorization"
    r"|(?:api|access|private|wandb|license).?key",
    re.IGNORECASE,
)
# These words also name ordinary settings (`--label-key answer`), so the value has to look like a secret too.
_DOUBTFUL_NAME = re.compile(r"(?:^|[^a-z])(?:key|pat|pass|auth|cookie|dsn|webhook)(?:$|[^a-z])", re.IGNORECASE)
_SECRET_LOOKING = re.compile(r".{16,}|(?=.*\d).{8,}", re.DOTALL)
_POINTER_NAME = re.compile(r"[_-](?:file|path|dir|sock|ids?|type|mode)$", re.IGNORECASE)
_HARMLESS_VALUE = re.compile(r"\d{1,9}|true|false|none|null|enabled|disabled|default", re.IGNORECASE)
_URL_CREDENTIALS = re.compile(rb"(://)(?!git@)[^\s/@\"'\\<>]{1,512}@")
_URL_PASSWORD = re.compile(r"://[^\s/@:]*:([^\s/@]+)@")


def is_secret(name: str, value: str) -> bool:
    if _POINTER_NAME.search(name) or _HARMLESS_VALUE.fullmatch(value):
        return False
    return bool(_SECRET_NAME.search(name) or (_DOUBTFUL_NAME.search(name) and _SECRET_LOOKING.fullmatch(value)))


def in_environment(environment: Mapping[str, str]) -> set[str]:
    values = {value for name, value in environment.items() if is_secret(name, value)}
    return values.union(*(_URL_PASSWORD.findall(value) for value in environment.values()))


def in_command(argv: Sequence[str]) -> set[str]:
    """The values of `--api-key VALUE`, `--api-key=VALUE` and `api_key=VALUE`."""
    pairs = [(flag, value) for flag, value in itertools.pairwise(argv) if re.fullmatch(r"--[\w.-]+", flag)]
    pairs += [(match[1], match[2]) for word in argv if (match := re.fullmatch(r"([\w.+-]+)=(.+)", word))]
    return {value for name, value in pairs if not value.startswith(("-", "{")) and _is_secret_option(name, value)}


def _is_secret_option(name: str, value: str) -> bool:
    # Trainers have many options about tokens; only one that ends in the word can be a credential.
    about_tokens = "token" in name.lower() and not name.lower().endswith("token")
    return not about_tokens and is_secret(name, value)


class Redactor:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values = set(values)
        parts = {part.strip() for value in self._values for part in (value, *value.splitlines())}
        spellings = {
            spelling.encode(errors="surrogateescape")
            for part in parts
            if len(part) >= MIN_SECRET_LENGTH
            for spelling in _spellings(part)
        }
        self._spellings = sorted(spellings, key=len, reverse=True)

    def also(self, values: Iterable[str]) -> "Redactor":
        return Redactor(self._values.union(values))

    def __call__(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(spelling, REDACTED.encode())
        return _URL_CREDENTIALS.sub(rb"\1" + REDACTED.encode() + b"@", data) if b"@" in data else data

    def text(self, text: str) -> str:
        return self(text.encode(errors="backslashreplace")).decode(errors="replace")


def _spellings(value: str) -> set[str]:
    """The value as it appears in plain text, JSON, Python's repr, XML, a URL and a quoted shell word."""
    return {
        value,
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        repr(value)[1:-1],
        escape(value),
        escape(value, {'"': "&quot;"}),
        quote(value, safe="", errors="surrogateescape"),
        value.replace("'", "'\"'\"'"),
    }
