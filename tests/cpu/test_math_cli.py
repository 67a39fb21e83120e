"""`qualify math`, and the loader behind it."""

import json
import random

import pyarrow
import pyarrow.parquet
import pytest

from qualification.rewards.mathematics.catalog import MODULES
from qualification.rewards.mathematics.examples import Selection, load
from support.hub import REVISION, hub
from support.project import ROOT

SOURCE = ROOT / "examples/mathematics/rows.ndjson"
ROWS = [json.loads(line) for line in SOURCE.read_text().splitlines()]
ASKED = ["--module", "arithmetic__div", "--question", "Divide 1 by 2."]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("reference", "answer", "status", "expected"),
    [
        ("1/2", "So \\boxed{0.5}", 0, [1, "correct", "number", "0.5"]),
        ("1/2", "-1", 0, [0, "incorrect", "number", "-1"]),
        ("half", "0.5", 2, [None, "invalid_reference", "number", None]),
    ],
)
def test_grade(project, reference, answer, status, expected):
    ran = project.qualify("math", "grade", *ASKED, "--reference", reference, "--answer", answer, "--json")
    assert (ran.status, ran.json) == (
        status,
        dict(zip(["reward", "status", "kind", "extracted"], expected, strict=True)),
    )


def test_self_check_fails_for_a_missing_module_a_bad_reference_and_no_rows(project):
    def check(rows, *more):
        source = project.write("rows.ndjson", lines(rows))
        return project.qualify(
            "math", "self-check", "--source", source, "--mode", "ALL", "--limit", "0", "--json", *more
        )

    every = [
        next(row for row in ROWS[::-1] if name.startswith(row["module"]))
        | {"module": name, "category": module.modes[-1]}
        for name, module in MODULES.items()
        if name != "arithmetic__add_or_sub"
    ]
    assert check(every).status == 0
    ran = check(every, "--require-all-modules")
    assert (ran.status, ran.json["checked"], ran.json["missing_modules"]) == (1, 69, ["arithmetic__add_or_sub"])
    assert check(every + ROWS, "--require-all-modules").status == 0
    ran = check([ROWS[-1] | {"answer": "maybe"}])
    assert (ran.status, ran.json["errors"][0]["status"]) == (1, "invalid_reference")
    assert check(ROWS[:3]).status == 1
    ran = check([ROWS[-1], ROWS[0] | {"category": "tests"}])
    assert ran.status == 2 and "rows.ndjson:2: there is no category 'tests'" in ran.err


def test_the_worked_ids(project):
    row = {"question": "Divide 1 by 2.", "answer": "1/2", "category": "interpolate", "module": "arithmetic__div"}
    (example,) = load(
        Selection(str(project.write("one.ndjson", lines([row]))), language="en", modules=("arithmetic__div",))
    )
    assert example.content_hash == "c6fe0f431a53cc5dc80bc69b3d21521638818579e60ca55822f6076e0ed37615"
    assert example.id == "7a1e99d1a1759f57dc621dccfbe8435238e23dec20a0d7d060496b357fd44126"
    assert example.prompt.endswith("\n\nDivide 1 by 2.") and "1/2" not in json.dumps(example.public())


def test_parquet_gives_the_same_examples_and_a_shuffle_keeps_their_ids(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "rows.parquet", row_group_size=10)
    plain = list(load(Selection(str(SOURCE))))
    assert list(load(Selection(str(tmp_path / "rows.parquet")))) == plain and len(plain) == len(ROWS) // 2
    shuffled = list(load(Selection(str(SOURCE), shuffle=8, seed=3)))
    assert shuffled != plain and sorted(shuffled, key=plain.index) == plain
    assert shuffled[0] == plain[random.Random(3).randrange(8)] and all(
        plain.index(own) <= at + 8 for at, own in enumerate(shuffled)
    )


def test_the_hub_is_streamed_at_a_pinned_revision(project):
    for language in ("en", "ru"):
        rows = [
            {key: value for key, value in row.items() if key != "language"}
            for row in ROWS
            if row["language"] == language
        ]
        path = project.write(f"hub/some/maths/data/{language}-00000-of-00001.parquet", "")
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    with hub(project.root / "hub") as url:
        project.env |= {"HF_ENDPOINT": url, "HF_HOME": str(project.tmp)}
        ran = project.qualify(
            "math", "export", "nemo", "--source", f"some/maths@{REVISION}", "--limit", "3", "--out", "tasks"
        )
        assert ran.status == 0, ran
        first = json.loads((project.root / "tasks/tasks.jsonl").read_text().splitlines()[0])["math_example"]
        assert (first["question"], first["revision"]) == (ROWS[len(ROWS) // 2]["question"], REVISION)
        for revision, complaint in (("main", "40 hex digits"), ("f" * 40, "the Hub did not give it")):
            ran = project.qualify("math", "self-check", "--source", f"some/maths@{revision}")
            assert ran.status == 2 and complaint in ran.err


def test_an_export_overwrites_nothing_and_refuses_an_empty_selection(project):
    project.write("taken/mine.txt", "mine")
    for arguments in (["--out", "taken"], ["--out", "new", "--mode", "train"]):
        assert project.qualify("math", "export", "harbor", "--source", SOURCE, *arguments).status == 2
    assert [path.name for path in project.root.rglob("*")] == ["taken", "mine.txt"]
