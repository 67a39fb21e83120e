"""The patterns that plans use for keys, paths and test ids. `*` also matches `/`."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def matches(text: str, pattern: str) -> bool:
    """Brackets may be a character class or themselves, as in a parametrised test id."""
    return fnmatchcase(text, pattern) or ("[" in pattern and fnmatchcase(text, pattern.replace("[", "[[]")))


def covers(path: str, pattern: str) -> bool:
    """Whether the pattern names this path or a folder above it."""
    return matches(path, pattern) or matches(path, pattern.rstrip("/") + "/*")


def first_covering(path: str, patterns: Iterable[str]) -> str | None:
    return next((pattern for pattern in patterns if covers(path, pattern)), None)
