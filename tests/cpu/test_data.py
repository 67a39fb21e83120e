"""The data stage, on rows that change one thing each."""

import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qualification.stages.data import overlap
from support.project import table

VAL = [
    "A train leaves the harbour with 12 crates and drops 5 at the mill. How many remain on board?",
    "Find every prime p for which p + 2 and p + 4 are prime as well.",
    "Café owners pay 1 2 coins.",
]
TRAIN = [
    "What is the area of a circle of radius 3?",
    "How many ways can four rooks stand apart on a small board?",
    "Name a prime.",
]
PLAN = table("[[data]]", train="train.jsonl", val="val.jsonl")


def row(question, answer="1"):
    return json.dumps({"question": question, "answer": answer})


def run(project, extra="", plan=PLAN, wrap=row):
    project.write("val.jsonl", "\n".join(map(wrap, VAL)))
    project.write("train.jsonl", "\n".join([*map(wrap, TRAIN), extra]))
    return project.run(plan)


@pytest.mark.parametrize(
    ("extra", "rule", "verdict"),
    [
        ("", None, None),
        (row("Café owners pay 12 coins."), None, None),
        (row(VAL[0].upper().replace(" ", "\u00a0\n ")), "overlap", "fail"),
        (row("Cafe\u0301 owners pay 1  2 coins ."), "overlap", "fail"),
        (
            json.dumps(
                {"messages": [{"role": "system", "content": "Hi"}, {"role": "user", "content": VAL[1]}], "answer": 3}
            ),
            "overlap",
            "fail",
        ),
        (row(VAL[0].replace("12", "30")), "near-overlap", "warn"),
        (row(f"Think step by step. {VAL[1]} Box your answer."), "near-overlap", "warn"),
        (row(TRAIN[0].lower()), "duplicate", "warn"),
        (row(TRAIN[0], "2"), "conflicting-answers", "warn"),
        ('{"question": "cut', "schema", "fail"),
        ("[1]", "schema", "fail"),
        ('{"answer": 1}', "schema", "fail"),
        (row("Anything?", " "), "schema", "fail"),
        ('{"question": "Unanswered?"}', "schema", "fail"),
        (row("Null?", None), "schema", "fail"),
        (row("Empty?", []), "schema", "fail"),
        ('{"dataset": "x", "_hf_placeholder": {"row": 1}}', "placeholder", "fail"),
        ('{"_hf_question_placeholder": {"row": 1}}', "placeholder", "fail"),
        (row("Solve {question}"), "placeholder", "fail"),
    ],
)
def test_each_rule_trips_alone_with_its_line(project, extra, rule, verdict):
    ran = run(project, extra)
    assert ran.trouble == ({f"data.{rule}": verdict} if rule else {}), ran
    assert not rule or "line 4" in ran.only(f"data.{rule}")["actual"]


def test_a_shared_instruction_is_no_overlap(project):
    instruction = "Solve the following problem step by step, showing all of your work, and put the final answer in a box at the end. "
    assert run(project, wrap=lambda question: row(instruction * 3 + question)).trouble == {}


def test_a_blend_may_share_a_prompt_and_lack_some_answers(project):
    def wrap(question):
        return json.dumps({"prompt": "Be brief.", "question": question, "answer": 1, "agent_ref": "maths"})

    assert run(project, '{"question": "Write a poem."}', wrap=wrap).trouble == {"data.schema": "warn"}


def test_what_could_not_have_failed_is_incomplete(project):
    def elsewhere(question):
        return json.dumps({"task": {"text": question}})

    assert run(project, wrap=elsewhere).trouble == {"data.no-questions": "incomplete"}
    assert run(project, elsewhere(VAL[0]), PLAN + 'question_key = "task.text"', elsewhere).trouble == {
        "data.overlap": "fail"
    }
    assert run(project, plan=PLAN + 'require = ["source"]').trouble == {"data.schema": "fail"}
    assert run(project, plan=PLAN + "timeout = 1e-9").trouble == {"data.timeout": "incomplete"}
    project.write("val.jsonl", "\n")
    assert project.run(PLAN).trouble == {"data.empty": "incomplete"}


def test_a_file_that_processes_share_gives_what_one_process_finds(project):
    filler = "x" * 4000
    lines = [json.dumps({"question": f"Add {n} and 1.", "answer": n, "notes": filler}) for n in range(9000)]
    for at in range(0, 7 * 65, 65):  # Seven of each, in blocks that go to different processes in turn.
        lines[1000 + at : 1004 + at] = [row(f"Add {at} and 1.", at), row("Add 2 and 1.", "x"), "[", row(VAL[1])]
    project.write("val.jsonl", "\n".join(map(row, VAL)))
    project.write("train.jsonl", "\n".join(lines))
    scans = []
    for jobs in (1, 2):
        ran = project.run(PLAN, "--jobs", jobs)
        scans.append(next(project.bundle.rglob("scan.json")).read_text())
    assert scans[0] == scans[1]
    assert ran.only("data.duplicate")["message"].startswith("13 of 9,000 rows")
    assert ran.only("data.duplicate")["actual"].startswith("line 1001: as on line 1: Add 0 and 1.\nline 1066: as on")
    assert ran.only("data.conflicting-answers")["message"].startswith("7 of 9,000 rows")
    assert ran.only("data.overlap")["actual"] == f"line 2: line 1004 of train.jsonl: {VAL[1]}"


@given(st.text(st.sampled_from("aB_#10., \t\x1c-"), max_size=30))
def test_ascii_text_is_folded_as_any_other_is(text):
    with mock.patch.object(overlap, "_plain", lambda question: NotAscii(question.casefold())):
        expected = overlap.digest(text), overlap._words(text)
    assert (overlap.digest(text), overlap._words(text)) == expected


class NotAscii(str):
    def isascii(self):
        return False
