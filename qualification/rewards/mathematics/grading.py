"""A response's reward. It has no state but a cache, and no clock or signal: the limits bound the work, on any thread."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from qualification.rewards.mathematics import forms, polynomials, scalars, syntax
from qualification.rewards.mathematics.catalog import MODULES, kind_of
from qualification.rewards.mathematics.extraction import MAX_RESPONSE, Unreadable, extract
from qualification.rewards.mathematics.polynomials import WrongForm
from qualification.rewards.mathematics.syntax import Node

VERSION = "1"
CORRECT, INCORRECT, PARSE_ERROR, INVALID_REFERENCE = "correct", "incorrect", "parse_error", "invalid_reference"

_TREES: dict[str, Callable[[Node], Any]] = {
    "expression": polynomials.expand,
    "factors": forms.factored,
    "expanded": forms.expanded,
    "surd": forms.surd,
    "power": forms.power,
}
# What stands between the words and the full stops of a question.
_PROSE = re.compile(r"(?!sqrt)(?<![^\W\d])[^\W\d]{2,}|[^\x00-\x7f]|[.?,:](?!\d)")


class InvalidReference(ValueError):
    """The row cannot be graded, which is never the response's fault."""


@dataclass(frozen=True)
class Grade:
    reward: int | None
    """None for an invalid reference."""
    status: str
    kind: str
    extracted: str | None


@dataclass(frozen=True)
class _Reference:
    value: Any
    text: str
    variables: set[str]


def _prepared(answer: str) -> str:
    return syntax.normalised(answer).removesuffix(".").strip()


def _value(module: str, kind: str, question: str, text: str) -> Any:
    if kind == "number":
        return scalars.number(text, question, module.startswith("arithmetic__div"))
    if kind == "roots":
        if len(roots := set(map(scalars.number, items := scalars.items(text)))) < len(items):
            raise WrongForm("a root is repeated")
        return roots
    if kind in ("selection", "ordered"):
        return [scalars.choice(item, question) for item in (scalars.items(text) if kind == "ordered" else [text])]
    if kind == "base":
        return scalars.in_base(text, question)
    return scalars.boolean(text) if kind == "boolean" else scalars.clock(text)


@functools.lru_cache(maxsize=4096)
def _reference(module: str, kind: str, question: str, reference: str) -> _Reference | None:
    try:
        text = _prepared(extract(reference))
        if kind not in _TREES:
            return _Reference(_value(module, kind, question, text), text, set())
        value = _TREES[kind](tree := syntax.parse(text))
    except (Unreadable, WrongForm):
        return None
    return (
        None
        if kind == "surd" and not all(map(forms.is_squarefree, value))
        else _Reference(value, text, syntax.variables(tree))
    )


def _echoes(question: str, text: str, reference: str) -> bool:
    """Whether it is the question's own expression, handed back. A few are in the right form as they stand."""
    written, expected = ("".join(side.split()) for side in (text, reference))
    if written == expected or written not in question.replace(" ", ""):
        return False
    return written in (span.replace(" ", "") for span in _PROSE.split(question))


def _is_right(module: str, kind: str, question: str, reference: _Reference, text: str) -> bool:
    if kind in _TREES:
        # A derivative may come out as a bare number, which can be wrapped like any other.
        tree = syntax.parse(inner if (inner := scalars.unwrapped(text)).lstrip("-").isdecimal() else text)
        if not syntax.variables(tree) <= reference.variables or _TREES[kind](tree) != reference.value:
            return False
        return kind == "expression" or not _echoes(question, text, reference.text)
    value = _value(module, kind, question, text)
    if kind == "selection" and isinstance(value[0], str) and not isinstance(reference.value[0], str):
        raise Unreadable("a letter is not a number")
    return bool(value == reference.value)


def grade(module: str, question: str, reference: str, response: object) -> Grade:
    """Raises InvalidReference only for an unknown module. Any other is in the status."""
    if (module := module.strip().lower()) not in MODULES:
        near = "".join(f"; did you mean `{name}`?" for name in difflib.get_close_matches(module, MODULES, 1))
        raise InvalidReference(f"there is no module `{module[:80]}`{near}")
    kind = kind_of(module, question[:MAX_RESPONSE])
    if len(question) > MAX_RESPONSE or not (expected := _reference(module, kind, question, reference)):
        return Grade(None, INVALID_REFERENCE, kind, None)
    answer = None
    try:
        right = _is_right(module, kind, question, expected, _prepared(answer := extract(response)))
    except WrongForm:
        right = False
    except Unreadable:
        return Grade(0, PARSE_ERROR, kind, answer)
    return Grade(int(right), CORRECT if right else INCORRECT, kind, answer)


def grade_row(response: object, row: Mapping[str, Any]) -> Grade:
    """Of a row with `module`, `question`, and `answer` or `expected_answer`. Raises InvalidReference."""
    fields = {key.lower(): value for key, value in row.items()}
    module, question, reference = (
        fields.get("module"),
        fields.get("question"),
        fields.get("answer", fields.get("expected_answer")),
    )
    if not (isinstance(module, str) and isinstance(question, str) and isinstance(reference, str | int | float)):
        raise InvalidReference("a row needs a `module`, a `question` and an `answer`")
    if (result := grade(module, question, str(reference), response)).reward is None:
        raise InvalidReference(f"{str(reference)[:80]!r} is not a valid reference of the kind `{result.kind}`")
    return result


def score(response: object, row: Mapping[str, Any]) -> float:
    return float(grade_row(response, row).reward == 1)
