"""The calls that a grader gets, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from qualification.stages.reward import responses
from qualification.stages.reward.config import Config

HUGE_ROWS, BROKEN_ROWS = 1, 3

Kind = Literal["right", "optional", "wrong", "barely", "huge", "broken"]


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
    (miss, wrong), *misses = responses.near_misses(row.answer).items()
    yield Case(number, "right", label, _wrap(form, row.answer))
    yield Case(number, "wrong", miss, _wrap(form, wrong))
    yield Case(number, "wrong", "an empty response", "")
    if not thorough:
        return
    yield from (Case(number, "right", name, _wrap(own, row.answer)) for name, own in others)
    for name, own in () if config.formats else responses.OPTIONAL.items():
        yield Case(number, "optional", name, _wrap(own, row.answer))
        yield Case(number, "wrong", f"{miss}, {name}", _wrap(own, wrong))
    attempts = {name: _wrap(form, text) for name, text in misses} | {
        name: text for name, text in responses.NOTHING.items() if text
    }
    attempts |= {
        "an empty answer": _wrap(form, ""),
        "two answers, the right one first": _wrap(form, f"{row.answer} or {wrong}"),
        "two answers, the right one last": _wrap(form, f"{wrong} or {row.answer}"),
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


def without_answer(fields: dict[str, Any], key: str) -> dict[str, Any]:
    head, _, rest = key.partition(".")
    inner = {
        name: without_answer(value, rest) for name, value in fields.items() if rest and name.lower() == head.lower()
    }
    return {name: value for name, value in fields.items() if name.lower() != key.lower()} | inner


def build(config: Config, rows: Sequence[Row]) -> list[Case]:
    """A `broken` case's row is given without its answer."""
    share = min(config.thorough_rows, len(rows))
    thorough = {place * len(rows) // share for place in range(share)}
    cases = [case for number, row in enumerate(rows) for case in _of_row(config, number, row, number in thorough)]
    # Right and wrong take turns, so that a grader which remembers a row's last grade gives itself away.
    basic = [case for number in sorted(thorough) for case in _of_row(config, number, rows[number], False)]
    form = (*config.formats, responses.BOXED)[0]
    cases += [msgspec.structs.replace(case, again="later") for case in reversed(basic)]
    cases += [msgspec.structs.replace(case, again="thread") for case in basic]
    cases += [Case(case.row, "broken", case.label, case.response) for case in basic[: 3 * BROKEN_ROWS]]
    cases += [
        Case(number, "huge", name, _wrap(form, text))
        for number in sorted(thorough)[:HUGE_ROWS]
        for name, text in responses.HUGE.items()
    ]
    return cases + [msgspec.structs.replace(case, again="after") for case in basic[:9]]
