"""Histories of every format open through one reader."""

import json

import pytest

from qualification.checks import registry
from qualification.checks.layout import Setup
from qualification.core.folder import Folder
from qualification.history import stored
from qualification.io.messages import InputError
from support.project import ROOT
from support.written import evidence, said

FORMAT_1 = ROOT / "tests/frozen/training-1/stages/training/resume/continuous/observed.json"


def read(folder, document):
    (folder / "observed.json").write_text(json.dumps(document))
    return stored.read(Folder(folder))


def test_the_draws_of_format_2_are_joined_again():
    results = registry.results(evidence(stored.read(Folder(ROOT / "tests/frozen/history-2"))))
    assert results["processes"].covered == "2 processes: actor, sampler"
    (finding,) = [finding for result in results.values() for finding in result.findings]
    assert finding.rule == "training.logprob-gap" and finding.message.startswith("at update 2")


def test_a_frozen_ledger_is_read_back_as_it_was():
    runs = {path.name: stored.read(Folder(path)) for path in (ROOT / "tests/frozen/ledger-2").iterdir()}
    result = registry.results(evidence(runs["continuous"], runs, Setup(True, has_ledger=True)))["objective"]
    assert (
        "baseline over 4 replies to a prompt" in result.covered and "token mean in each micro-batch" in result.covered
    )
    assert [finding.rule for finding in result.findings] == ["training.wrong-objective"]


def test_a_frozen_loop_keeps_its_found_resume_and_its_first_principles():
    folder = ROOT / "tests/frozen/loop-2"
    runs = {
        str(path.parent.relative_to(folder)): stored.read(Folder(path.parent)) for path in folder.rglob("obs*.json")
    }
    results = registry.results(evidence(runs["continuous"], runs, Folder(folder).read("setup.json", Setup)))
    (finding,) = [finding for result in results.values() for finding in result.findings]
    assert finding.where == "weights: average/0.weight" and finding.message.startswith("with `--resume`")
    assert results["descends"].covered == "4 of 4 updates lower a supervised loss"


def test_format_1_loses_nothing(tmp_path):
    old = json.loads(FORMAT_1.read_text()) | {"processes": 3, "blocked": ["/data"], "withheld": ["an upload"]}
    run = read(tmp_path, old)
    assert (run.blocked, run.withheld, run.stopped) == (["/data"], ["an upload"], old["stopped"])
    assert run.migrated_from == 1
    assert [process.roles for process in run.processes] == [["trainer"], ["other"], ["other"]]
    gradients = [{str(place): list(value) for place, value in each.gradient.items()} for each in run.ranks[0].updates]
    assert gradients == [update["gradient"] for update in old["ranks"][0]["updates"]]


@pytest.mark.parametrize("temperature", [0.7, 1.0])
def test_draws_that_format_1_had_joined_are_judged_as_before(tmp_path, temperature):
    old = json.loads(FORMAT_1.read_text())
    counts = {"precision": 1e-7, "matched": 9, "compared": 9, "discouraged": 4, "temperature_gap": 0.1}
    old["ranks"][0]["updates"][0] |= {
        "sampled": {"rows": 3, "digest": "a", "stream": "b"},
        "scored": counts | {"sampler_temperature": 0.7, "trainer_temperature": temperature},
    }
    results = registry.results(evidence(read(tmp_path, old)))
    assert results["sampler's scores"].covered.startswith("9 sampled tokens in 1 update")
    assert [name for name, result in results.items() if result.findings] == ["sampler's scores"] * (temperature == 1)
    assert ("samples at temperature 0.70 and scores at 1.00" in said(results["sampler's scores"])) is (temperature == 1)


@pytest.mark.parametrize(
    ("document", "words"),
    [({"format": 3}, "a newer qualify"), ({"format": 1, "ranks": 5}, "ranks"), ({"format": 2, "stride": 0}, "stride")],
)
def test_a_history_that_cannot_be_read_is_named(tmp_path, document, words):
    with pytest.raises(InputError, match=f"observed.json: .*{words}"):
        read(tmp_path, document)
