"""Why a check failed. A diagnosis reads evidence and offers causes; it never decides or costs a verdict."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypeVar

E = TypeVar("E")


class Basis(Enum):
    """From the strongest, each with the words that introduce it."""

    MEASURED = "Cause, as measured:"
    INFERRED = "Likely cause, inferred from what differs:"
    KNOWN_ISSUE = "This fits a known issue; check whether"
    BROKEN = "A diagnosis broke, which is a bug in qualify:"


@dataclass(frozen=True)
class Cause:
    basis: Basis
    text: str
    advice: str = ""
    about: str = ""
    """The part of the subject that it blames."""


def diagnose(diagnoses: Iterable[Callable[[E], Iterable[Cause]]], evidence: E) -> list[Cause]:
    """Runs all of them. A known issue is dropped if a measurement blames another part."""
    causes: list[Cause] = []
    for diagnosis in diagnoses:
        try:
            causes += diagnosis(evidence)
        except Exception as error:
            causes.append(Cause(Basis.BROKEN, f"{type(error).__name__}: {error}"))
    blamed = {cause.about for cause in causes if cause.basis is Basis.MEASURED and cause.about}
    kept = (c for c in causes if c.basis is not Basis.KNOWN_ISSUE or not blamed or c.about in blamed)
    return sorted(kept, key=lambda cause: list(Basis).index(cause.basis))


def wording(causes: Sequence[Cause]) -> str:
    texts = {basis: "; ".join(cause.text for cause in causes if cause.basis is basis) for basis in Basis}
    unknown = [] if texts[Basis.MEASURED] or texts[Basis.INFERRED] else ["Cause unknown."]
    return " ".join([*unknown, *(f"{basis.value} {text}." for basis, text in texts.items() if text)])
