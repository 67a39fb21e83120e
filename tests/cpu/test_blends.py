"""`qualify data prep` on files of the blends' shape, and on a stand-in for the Hub."""

import hashlib
import json

import pyarrow
import pyarrow.parquet
import pytest

from support import clusters
from support.hub import REVISION, hub
from support.project import table

BLENDS = ["rlvr1", "rlvr2", "rlvr3", "swe1", "swe2", "rlhf"]
DAPO, SKYWORK = "super_v3_lcsft_step1000_dapo17k", "super_v3_lcsft_step1000_skyworks"
HEAD = (
    "Solve the following math problem step by step. The last line of your response should be of the form Answer: $Answer"
    " (without quotes) where $Answer is the answer to the problem."
)
TAIL = 'Remember to put your answer on its own line after "Answer:".'
SOURCES = ["--dapo", "hub/some/dapo", "--skywork", "hub/some/skywork"]


def placeholder(dataset, row, template):
    return {
        "dataset": dataset,
        "agent_ref": {"name": "maths"},
        "_hf_placeholder": {"row": row, "question_template": template},
    }


def ordinary(number):
    return json.dumps(
        {"question": f"Вопрос {number}?", "answer": str(number), "weight": 1.50}, ensure_ascii=False
    ).replace("1.5}", "1.50}")


def parquet(path, pairs):
    rows = [
        {"prompt": [{"role": "user", "content": text}], "reward_model": {"ground_truth": answer}}
        for text, answer in pairs
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


@pytest.fixture
def prep(project):
    parquet(
        project.write("hub/some/dapo/data/dapo.parquet", ""),
        [("no wrapper", "0"), (f"{HEAD}\n\n1+1?\n\n{TAIL}", " 2 ")],
    )
    parquet(project.write("hub/some/skywork/data/code-00000-of-00001.parquet", ""), [("code", "no")])
    parquet(project.write("hub/some/skywork/data/math-00000-of-00002.parquet", ""), [("½ {x}?", '["0.50", "other"]')])
    parquet(
        project.write("hub/some/skywork/data/math-00001-of-00002.parquet", ""),
        [("Where?", "[1, \\infty]"), ("Void?", "[]")],
    )
    for name in BLENDS:
        project.write(f"hub/some/blends/{name}.jsonl", "".join(ordinary(number) + "\n" for number in range(150)))

    def run(*arguments, first=None):
        if first:
            project.write(
                "hub/some/blends/rlvr1.jsonl", "\n".join([*map(json.dumps, first), *map(ordinary, range(150))])
            )
        return project.qualify("data", "prep", "--source", "hub/some/blends", "--out", "out", "--json", *arguments)

    return run


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_templates_and_answers_are_restored_and_other_rows_keep_their_bytes(project, prep):
    rows = [
        (placeholder(DAPO, 1, {"prefix": "P:", "suffix": ""}), "P:\n\n1+1?", None, "2"),
        (placeholder(DAPO, 1, {"prefix": None, "suffix": "S"}), "\n\n1+1?\n\nS", None, "2"),
        (placeholder(SKYWORK, 0, {"template": "Do {question} {}"}), "Do ½ {x}? {}", "½ {x}?", "0.50"),
        (placeholder(SKYWORK, 1, "{question}!"), "Where?!", "Where?", "[1, \\infty]"),
    ]
    ran = prep(*SOURCES, first=[row[0] for row in rows])
    assert ran.status == 0 and sorted(ran.json["blends"]) == sorted(BLENDS), ran
    train, val = (
        (project.root / f"out/rlvr1/{part}-split.jsonl").read_text().splitlines() for part in ("train", "val")
    )
    for line, (row, content, question, answer) in zip(train, rows, strict=False):
        restored = {"question": question or content, "expected_answer": answer}
        restored["responses_create_params"] = {"input": [{"role": "user", "content": content}]}
        assert json.loads(line) == {"dataset": row["dataset"], "agent_ref": {"name": "maths"}, **restored}
    assert (train[4:], val) == (list(map(ordinary, range(50))), list(map(ordinary, range(50, 150))))
    own = json.loads((project.root / "out/manifest.json").read_text())["blends"]["rlvr1"]
    assert (own["rows"], own["resolved"], list(own["sources"])) == (154, 4, ["dapo", "skywork"])
    assert own["val"]["sha256"] == hashlib.sha256((project.root / "out" / own["val"]["path"]).read_bytes()).hexdigest()

    plan = table("[[data]]", train="out/swe1/train-split.jsonl", val="out/swe1/val-split.jsonl")
    assert "held against out/manifest.json" in project.run(plan).only("data.ok")["message"]
    project.write("out/swe1/train-split.jsonl", ordinary(1))
    assert project.run(plan).trouble == {"data.manifest": "fail"}
    project.write("out/manifest.json", "{")
    assert project.run(plan).trouble == {"data.manifest": "warn"}


def test_every_row_that_cannot_be_resolved_is_named_and_nothing_is_written(project, prep):
    prefix = {"prefix": "P"}
    bad = [
        placeholder("unknown", 0, prefix),
        *(placeholder(DAPO, row, prefix) for row in (-1, 2, True, 0)),
        placeholder(DAPO, 1, {}),
        placeholder(SKYWORK, 0, {"template": "no slot"}),
        placeholder(SKYWORK, 2, "{question}"),
        {"_hf_question_placeholder": {"row": 0}},
        ["not", "an object"],
    ]
    ran = prep(*SOURCES, first=bad)
    assert ran.status == 2 and all(f"rlvr1.jsonl:{line}: " in ran.err for line in range(1, 11)), ran
    assert "--dapo" in prep(first=bad[1:2]).err and not (project.root / "out").exists()


def test_the_cache_follows_content_and_spares_edits(project, prep):
    first = [placeholder(SKYWORK, 0, "{question}")]
    assert prep(*SOURCES, first=first).json["cached"] == [] and prep(*SOURCES, first=first).json["cached"] == BLENDS
    parquet(project.root / "hub/some/skywork/data/math-00000-of-00002.parquet", [("changed", "1")])
    assert (
        prep(*SOURCES).json["cached"] == BLENDS[1:]
        and b"changed" in contents(project.root / "out")["rlvr1/train-split.jsonl"]
    )
    edited = project.write("out/swe2/val-split.jsonl", "mine")
    assert "left alone" in prep(*SOURCES).err and edited.read_text() == "mine"
    assert prep(*SOURCES, "--force").json["cached"] == [] and edited.read_text() != "mine"


def test_a_small_sample_is_all_training_and_a_messy_file_reads_like_a_clean_one(project, prep):
    project.write(
        "hub/some/blends/swe1.jsonl", "\ufeff" + "".join(ordinary(number) + "\r\n\r\n" for number in range(150))
    )
    ran = prep("--sample", "100")
    made = contents(project.root / "out/sample-100")
    assert made["swe1/train-split.jsonl"] == made["swe2/train-split.jsonl"] and made["swe1/val-split.jsonl"] == b""
    assert ran.json["blends"]["swe1"]["train"]["rows"] == 100 and len(ran.json["warnings"]) == 6


def test_the_hub_gives_the_same_splits_and_its_revisions_are_recorded(project, prep):
    assert (
        prep(*SOURCES, first=[placeholder(DAPO, 1, {"prefix": "P"}), placeholder(SKYWORK, 1, "{question}")]).status == 0
    )
    pinned = [word for name in ("dapo", "skywork") for word in (f"--{name}", f"some/{name}@{REVISION}")]
    with hub(project.root / "hub") as url:
        arguments = ["--source", f"some/blends@{REVISION}", *pinned, "--out", "pinned", "--json"]
        ran = project.qualify("data", "prep", *arguments, HF_ENDPOINT=url, HF_HOME=str(project.tmp))
    own = ran.json["blends"]["rlvr1"]
    assert own["input"]["revision"] == own["sources"]["dapo"]["revision"] == REVISION
    assert contents(project.root / "pinned/rlvr1") == contents(project.root / "out/rlvr1")


@pytest.mark.slow
@pytest.mark.long
def test_ray_writes_the_same_bytes(project, prep):
    many = [
        placeholder(SKYWORK, number % 2, f"{number} {{question}}") | {"padding": "x" * 2000} for number in range(7000)
    ]
    assert prep(*SOURCES, first=many).status == 0
    alone = contents(project.root / "out")
    with clusters.network() as network:
        network.trace()
        project.prefix, project.env["TMPDIR"] = network.prefix, str(network.folder)
        ran = prep(*SOURCES, "--force", "--ray")
        assert {"127.0.0.1"} <= network.addresses_tried() <= {"127.0.0.1", "::1"}
    assert ran.json["cached"] == [] and contents(project.root / "out") == alone, ran


def test_proof_problems_become_gym_rows(project):
    project.write("raw.jsonl", '{"Problem": "Show that {a} ≤ b."}\n\n')
    arguments = ["data", "proofs", "--input", "raw.jsonl", "--output", "gym.jsonl"]
    assert (project.qualify(*arguments).status, project.qualify(*arguments).status) == (0, 2)
    row = json.loads((project.root / "gym.jsonl").read_text())
    assert (row["problem"], row["agent_ref"]) == ("Show that {a} ≤ b.", {"name": "proof_simple_agent"})
    assert row["responses_create_params"]["input"][0]["content"].endswith(row["problem"])
    ran = project.qualify(*arguments, "--force", "--problem-field", "text")
    assert "raw.jsonl:1: no text in `text`" in ran.err and json.loads((project.root / "gym.jsonl").read_text()) == row
