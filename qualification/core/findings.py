"""What a judge can say."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

import msgspec

Facts = dict[str, Any]
"""Written and read only through a `Fact`."""


class Verdict(StrEnum):
    """In rising order of severity. Only a finding can be `warn`; an entry, a stage or a run cannot."""

    PASS = "pass"
    WARN = "warn"
    INCOMPLETE = "incomplete"
    FAIL = "fail"


PASS, WARN, INCOMPLETE, FAIL = Verdict.PASS, Verdict.WARN, Verdict.INCOMPLETE, Verdict.FAIL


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
    matters: str = ""
    """What it does to the training, where that is known."""
    minor: bool = False
    """The training is another than it should be, and no worse."""
    cuts_short: bool = False
    """The fault kept checks from running, so a waiver for it leaves the entry incomplete."""


class Outcome(msgspec.Struct, frozen=True):
    """A judge's word on one plan entry. An empty `coverage` means that nothing was examined, which cannot pass."""

    findings: Sequence[Finding] = ()
    coverage: str = ""
    facts: Facts = {}
    parts: dict[str, "Outcome"] = {}
    """Where one entry has several results, each under a name of its own."""


def overall(verdicts: Iterable[Verdict], strict: bool = False) -> Verdict:
    """The verdict of a whole. Nothing at all is incomplete."""
    seen = set(verdicts)
    if Verdict.FAIL in seen or (strict and Verdict.WARN in seen):
        return Verdict.FAIL
    return Verdict.INCOMPLETE if Verdict.INCOMPLETE in seen or not seen else Verdict.PASS
