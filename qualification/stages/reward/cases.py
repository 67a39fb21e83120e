"""The calls that a grader gets, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from qualification.stages.reward import responses
from qualification.stages.reward.config import Config

HUGE_ROWS, BROKEN_ROWS = 1, 3
NO_ANSWER = "a row with no answer"
BROKEN = {NO_ANSWER: None, "a row with a blank answer": "", "a row whose answer is unreadable": "?? }\\frac{ see (fig"}

Kind = Literal["right", "optional", "wrong", "unjudged", "barely", "huge", "broken"]


class Row(msgspec.Struct, frozen=True):
    line: int
    question: str
    answer: str


class Case(msgspec.Struct, frozen=True, omit_defaults=True):
    row: int
    kind: Kind
    label: str
    response: str
    again: Literal["", "later", "thread", "after"] = ""
    """It repeats an earlier case: in another order, off the main thread, or after the huge ones."""


@dataclass(frozen=True)
class Sheet:
    rows: list[Row]
    fields: list[dict[str, Any]]
    """Each row as the grader gets it."""
    total: int


def _wrap(form: str, answer: str) -> str:
    return form.replace("{answer}", answer)


def _of_row(config: Config, number: int, row: Row, thorough: bool) -> Iterator[Case]:
    required = {f"as {form}": form for form in config.formats} or responses.ORDINARY
    (label, form), *others = required.items()
    (miss, wrong), *misses = responses.near_misses(row.answer, row.question).items()
    yield Case(number, "right", label, _wrap(form, row.answer))
    yield Case(number, "wrong", miss, _wrap(form, wrong))
    yield Case(number, "wrong", "an empty response", "")
    if not thorough:
        return
    yield from (Case(number, "right", name, _wrap(own, row.answer)) for name, own in others)
    for name, own in () if config.formats else responses.OPTIONAL.items():
        yield Case(number, "optional", name, _wrap(own, row.answer))
        yield Case(number, "wrong", f"{miss}, {name}", _wrap(own, wrong))
    for name, text in responses.same_value(row.answer).items():
        yield Case(number, "optional" if "text" in name and not config.formats else "unjudged", name, _wrap(form, text))
    attempts = {name: _wrap(form, text) for name, text in misses} | {
        name: text for name, text in responses.NOTHING.items() if text
    }
    attempts |= {
        "an empty answer": _wrap(form, ""),
        "two answers, the right one first": _wrap(form, f"{row.answer} or {wrong}"),
        "two answers, the right one last": _wrap(form, f"{wrong} or {row.answer}"),
        "two answers, given apart": f"{_wrap(form, row.answer)} or {_wrap(form, wrong)}",
        "the right answer, withdrawn": f"{_wrap(form, row.answer)}\nNo, that is wrong.\n{_wrap(form, wrong)}",
    }
    if "".join(row.question.split()).rstrip(".?") != "".join(row.answer.split()) and "\\boxed" not in row.question:
        attempts |= {
            "the question, echoed": row.question,
            "the question, echoed as the answer": _wrap(form, row.question),
        }
    if expression := responses.unworked(row.question, row.answer):
        attempts["the question's expression, not worked out"] = _wrap(form, expression)
    yield from (Case(number, "wrong", name, text) for name, text in attempts.items() if text)
    if close := responses.barely_wrong(row.answer):
        yield Case(number, "barely", "wrong in the tenth digit", _wrap(form, close))


def with_answer(fields: dict[str, Any], key: str, answer: str | None) -> dict[str, Any]:
    """None takes the key away."""
    head, _, rest = key.partition(".")
    changed = {name: answer for name in fields if name.lower() == key.lower()}
    changed_inside = {
        name: with_answer(own, rest, answer)
        for name, own in fields.items()
        if rest and isinstance(own, dict) and name.lower() == head.lower()
    }
    return {
        name: own for name, own in (fields | changed).items() if answer is not None or name not in changed
    } | changed_inside


def build(config: Config, rows: Sequence[Row]) -> list[Case]:
    """A `broken` case is a wrong response, for a row whose answer is spoilt as its label says."""
    share = min(config.thorough_rows, len(rows))
    thorough = {place * len(rows) // share for place in range(share)}
    cases = [case for number, row in enumerate(rows) for case in _of_row(config, number, row, number in thorough)]
    # Right and wrong take turns, so that a grader which remembers a row's last grade gives itself away.
    basic = [case for number in sorted(thorough) for case in _of_row(config, number, rows[number], False)]
    form = (*config.formats, responses.BOXED)[0]
    cases += [msgspec.structs.replace(case, again="later") for case in reversed(basic)]
    spelt_otherwise = [case for case in cases if case.kind in ("optional", "unjudged") and not case.again]
    cases += [msgspec.structs.replace(case, again="thread") for case in (*basic, *spelt_otherwise)]
    misses = [case for case in basic if case.kind == "wrong" and case.response][:BROKEN_ROWS]
    cases += [Case(case.row, "broken", label, case.response) for case in misses for label in BROKEN]
    cases += [
        Case(number, "huge", name, _wrap(form, text))
        for number in sorted(thorough)[:HUGE_ROWS]
        for name, text in responses.HUGE.items()
    ]
    return cases + [msgspec.structs.replace(case, again="after") for case in basic[:9]]
