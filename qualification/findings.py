"""What a judge can say, and the errors that stop a command before it can say anything."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

import msgspec


class PlanError(Exception):
    """The plan or the command line asks for something that cannot be done."""


class InputError(Exception):
    """A file cannot be read as what it claims to be."""


class Verdict(StrEnum):
    """In rising order of severity. Only a finding can be `warn`; an entry, a stage or a run cannot."""

    PASS = "pass"
    WARN = "warn"
    INCOMPLETE = "incomplete"
    FAIL = "fail"


class Finding(msgspec.Struct, frozen=True):
    rule: str
    verdict: Verdict
    name: str = ""
    where: str = ""
    message: str = ""
    expected: str = ""
    actual: str = ""
    hint: str = ""
    also: tuple[str, ...] = ()
    """Other places with the same cause."""
    repeat: tuple[str, ...] = ()
    waived: str = ""


class Outcome(msgspec.Struct, frozen=True):
    """A judge's word on one plan entry. An empty `coverage` means that nothing was examined, which cannot pass."""

    findings: Sequence[Finding] = ()
    coverage: str = ""
    facts: dict[str, Any] = {}
    parts: dict[str, "Outcome"] = {}
    """Where one entry has several results, each under a name of its own."""


def fail(rule: str, where: str, message: str, **details: Any) -> Finding:
    return Finding(rule, Verdict.FAIL, where=where, message=message, **details)


def incomplete(rule: str, where: str, message: str, **details: Any) -> Finding:
    return Finding(rule, Verdict.INCOMPLETE, where=where, message=message, **details)


def warn(rule: str, where: str, message: str, **details: Any) -> Finding:
    return Finding(rule, Verdict.WARN, where=where, message=message, **details)


def note(rule: str, where: str, message: str, **details: Any) -> Finding:
    """Something that the reader of a pass should know, such as an ignore or a tolerance that was in force."""
    return Finding(rule, Verdict.PASS, where=where, message=message, **details)


def overall(verdicts: Iterable[Verdict], strict: bool = False) -> Verdict:
    """The verdict of a whole. Nothing at all is incomplete."""
    seen = set(verdicts)
    if Verdict.FAIL in seen or (strict and Verdict.WARN in seen):
        return Verdict.FAIL
    return Verdict.INCOMPLETE if Verdict.INCOMPLETE in seen or not seen else Verdict.PASS


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some(items: Iterable[object], limit: int = 5) -> str:
    """The first few items and how many more there are."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
