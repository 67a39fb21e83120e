"""Has the subject's interpreter call the grader (probes/grader.py), and starts it again after a call that ends it."""

import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from qualification.core import reference
from qualification.core.command import Exit
from qualification.core.folder import Recorder
from qualification.core.session import EXIT_FILE, Session
from qualification.core.subject import Subject
from qualification.io import questions, rows
from qualification.io.messages import InputError, some
from qualification.stages.reward import cases, responses
from qualification.stages.reward.cases import Case, Row, Sheet
from qualification.stages.reward.config import Config

CALLS_FILE = "calls.json"
MAX_STARTS = 3


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    reward: float | None = None
    error: str = ""
    odd: str = ""
    """What it returned in place of a finite number."""
    seconds: float = 0.0
    ended: str = ""
    """The folder of the process that did not survive this call."""


class Calls(msgspec.Struct, frozen=True):
    total_rows: int
    rows: list[Row]
    cases: list[Case]
    results: list[Result]
    """For the first so many cases."""


def _rows(config: Config, path: Path) -> Iterator[tuple[Row, dict[str, Any]]]:
    for line, fields in rows.rows(path):
        asked, answer = questions.questions(fields, config.question_key), questions.answer(fields, config.answer_key)[1]
        if not asked or not isinstance(answer, str | int | float) or not str(answer).strip():
            lacking = "answer that is a text or a number" if asked else "question"
            raise InputError(
                f"{path}:{line}: no {lacking}; the row has {some(fields)}. See `question_key` and `answer_key`"
            )
        # Under the usual spelling too, so that a grader finds its keys in a file that was saved in another case.
        yield Row(line, asked[0], responses.final(str(answer).strip())), {
            key.lower(): value for key, value in fields.items()
        } | fields


def read_sheet(config: Config, base: Path) -> Sheet:
    """An even sample of a long file, the same in every run."""
    path, draw, total = base / Path(config.rows).expanduser(), random.Random(0), 0
    kept: list[tuple[Row, dict[str, Any]]] = []
    for total, item in enumerate(_rows(config, path), 1):
        if len(kept) < config.max_rows:
            kept.append(item)
        elif (slot := draw.randrange(total)) < config.max_rows:
            kept[slot] = item
    kept.sort(key=lambda item: item[0].line)
    return Sheet([row for row, _ in kept], [fields for _, fields in kept], total)


def check_inputs(config: Config, base: Path) -> None:
    read_sheet(config, base)


def describe(config: Config, subject: Subject) -> list[str]:
    return [f"{subject.python}: call {config.subject} on responses derived from {config.rows}"]


def _taken_apart(config: Config, fields: dict[str, Any]) -> dict[str, Any]:
    """A trainer finds the prompt and the answer before it calls the grader."""
    key, answer = questions.answer(fields, config.answer_key)
    prompt = (
        questions.at(fields, config.question_key or "prompt") or questions.questions(fields, config.question_key)[0]
    )
    return {"row": fields, "prompt": prompt} | ({"answer": answer} if key else {})


def collect(config: Config, session: Session, out: Recorder) -> None:
    sheet, deadline = read_sheet(config, session.base), time.monotonic() + config.timeout
    planned, fields = cases.build(config, sheet.rows) if sheet.rows else [], list(sheet.fields)
    calls = []
    for case in planned:
        if case.kind == "broken":
            broken = sheet.fields[case.row]
            for key in [config.answer_key] if config.answer_key else questions.ANSWER_KEYS:
                broken = cases.with_answer(broken, key, cases.BROKEN[case.label])
            fields.append(broken)
        calls.append((len(fields) - 1 if case.kind == "broken" else case.row, case.response, case.again))
    request: dict[str, Any] = {"rows": fields, "seconds": config.call_timeout, "memory": int(config.memory_gib * 2**30)}
    request |= {"function": config.function, "url": config.url, "adapter": config.adapter, "options": config.options}
    if config.adapter:
        request["rows"] = [_taken_apart(config, row) for row in fields]
    if config.reference:
        request |= reference.calling(session.shared, "mathematics:score", package="rewards")
    results: list[Result] = []
    for start in range(1, MAX_STARTS + 1):
        if len(results) == len(calls):
            break
        records, file = out / f"process-{start}", session.scratch() / "results.jsonl"
        seconds = max(round(deadline - time.monotonic()), 1)
        session.probe("grader", request | {"calls": calls[len(results) :], "results": str(file)}, seconds, records)
        if not file.exists():
            break
        results += [msgspec.json.decode(line, type=Result) for line in file.read_bytes().split(b"\n")[:-1]]
        if records.folder.read(EXIT_FILE, Exit).status is None:
            break
        if len(results) < len(calls):
            results.append(Result(ended=f"process-{start}"))
    shown = [msgspec.structs.replace(case, response=case.response[:300]) for case in planned]
    asked = [Row(row.line, row.question[:300], row.answer[:300]) for row in sheet.rows]
    out.record(CALLS_FILE, Calls(sheet.total, asked, shown, results), indent=None)
