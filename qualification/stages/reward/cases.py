"""The calls that a grader gets, in order."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from qualification.io import questions
from qualification.stages.reward import responses
from qualification.stages.reward.config import Config

HUGE_ROWS, BROKEN_ROWS, LONG_ROWS = 1, 3, 5
AFTER_REASONING = "after reasoning"
BEFORE_A_REMARK = "before a closing remark"
NO_ANSWER = "a row with no answer"
BROKEN = {NO_ANSWER: None, "a row with a blank answer": "", "a row whose answer is unreadable": "?? }\\frac{ see (fig"}

Kind = Literal["right", "optional", "wrong", "long", "early", "unjudged", "barely", "huge", "broken"]


class Row(msgspec.Struct, frozen=True):
    line: int
    question: str
    answer: str


class Case(msgspec.Struct, frozen=True, omit_defaults=True):
    row: int
    kind: Kind
    label: str
    response: str
    again: Literal["", "later", "thread", "load", "after"] = ""
    """It repeats an earlier case: in another order, off the main thread, beside many others, or after the huge ones."""


@dataclass(frozen=True)
class Sheet:
    rows: list[Row]
    fields: list[dict[str, Any]]
    """Each row as the grader gets it."""
    total: int


def _wrap(form: str, answer: str) -> str:
    return form.replace("{answer}", answer)


def _dressed(form: str) -> dict[str, str]:
    """The form, with what a model writes around it."""
    before = {name: text + form for name, text in responses.PREAMBLES.items() if "<think>" not in form}
    styles = responses.BOXED_STYLES if form == responses.BOXED else {}
    return before | {AFTER_REASONING: responses.after_reasoning(form, "")} | styles


def _long(config: Config, number: int, row: Row) -> Iterator[Case]:
    plain = (*config.formats, responses.BOXED)[0]
    form = responses.after_reasoning(plain, responses.long_reasoning(config.response_length))
    miss, wrong = next(iter(responses.near_misses(row.answer, row.question).items()))
    yield Case(number, "long", "after long reasoning", _wrap(form, row.answer))
    yield Case(number, "wrong", f"{miss}, after long reasoning", _wrap(form, wrong))
    afterword = responses.long_afterword(config.response_length)
    yield Case(number, "unjudged", BEFORE_A_REMARK, _wrap(plain, row.answer) + responses.AFTERWORD)
    yield Case(number, "early", "before long closing remarks", _wrap(plain, row.answer) + afterword)
    yield Case(number, "wrong", f"{miss}, before long closing remarks", _wrap(plain, wrong) + afterword)


def _of_row(config: Config, number: int, row: Row, thorough: bool) -> Iterator[Case]:
    required: dict[str, str] = {}
    for stated in config.formats or [responses.BOXED]:
        required |= responses.ORDINARY if stated == responses.BOXED else {f"as {stated}": stated}
    (label, form), *others = required.items()
    (miss, wrong), *misses = responses.near_misses(row.answer, row.question).items()
    yield Case(number, "right", label, _wrap(form, row.answer))
    yield Case(number, "wrong", miss, _wrap(form, wrong))
    yield Case(number, "wrong", "an empty response", "")
    if not thorough:
        return
    yield from (Case(number, "right", name, _wrap(template, row.answer)) for name, template in others)
    for name, template in _dressed(form).items():
        yield Case(number, "optional", name, _wrap(template, row.answer))
        yield Case(number, "wrong", f"{miss}, {name}", _wrap(template, wrong))
    for name, template in responses.OPTIONAL.items():
        yield Case(number, "unjudged" if config.formats else "optional", name, _wrap(template, row.answer))
        yield Case(number, "wrong", f"{miss}, {name}", _wrap(template, wrong))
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


def with_answer(fields: Any, key: str, answer: str | None) -> Any:
    """A copy. None takes the key away."""
    head, _, rest = key.partition(".")
    if (index := questions.index_in(fields, head)) is not None:
        item = with_answer(fields[index], rest, answer) if rest else answer
        return [*fields[:index], item, *fields[index + 1 :]]
    if not isinstance(fields, dict):
        return fields
    inside = {
        name: with_answer(inner, rest, answer)
        for name, inner in fields.items()
        if rest and name.lower() == head.lower()
    }
    changed = {name: answer for name in fields if name.lower() == key.lower()}
    return {
        name: value for name, value in (fields | inside | changed).items() if answer is not None or name not in changed
    }


def build(config: Config, rows: Sequence[Row]) -> list[Case]:
    """A `broken` case is a wrong response, for a row whose answer is spoilt as its label says."""
    share = min(config.thorough_rows, len(rows))
    thorough = {place * len(rows) // share for place in range(share)}
    cases = [case for number, row in enumerate(rows) for case in _of_row(config, number, row, number in thorough)]
    cases += [case for number in sorted(thorough)[:LONG_ROWS] for case in _long(config, number, rows[number])]
    # Right and wrong take turns, so that a grader which remembers a row's last grade gives itself away.
    basic = [case for number in sorted(thorough) for case in _of_row(config, number, rows[number], False)]
    form = (*config.formats, responses.BOXED)[0]
    cases += [msgspec.structs.replace(case, again="later") for case in reversed(basic)]
    spelt_otherwise = [case for case in cases if case.kind in ("optional", "unjudged") and not case.again]
    cases += [msgspec.structs.replace(case, again="thread") for case in (*basic, *spelt_otherwise)]
    burst = itertools.islice(itertools.cycle(case for case in basic if case.response), config.concurrency)
    cases += [msgspec.structs.replace(case, again="load") for case in burst if config.concurrency > 1]
    misses = [case for case in basic if case.kind == "wrong" and case.response][:BROKEN_ROWS]
    cases += [Case(case.row, "broken", label, case.response) for case in misses for label in BROKEN]
    cases += [
        Case(number, "huge", name, _wrap(form, text))
        for number in sorted(thorough)[:HUGE_ROWS]
        for name, text in responses.HUGE.items()
    ]
    return cases + [msgspec.structs.replace(case, again="after") for case in basic[:9]]
