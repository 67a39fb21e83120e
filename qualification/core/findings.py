"""What a judge can say."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

import msgspec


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
