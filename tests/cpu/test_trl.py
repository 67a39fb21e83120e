"""Real TRL, in an interpreter that has nothing of ours, with no ignore list."""

import shutil

import pytest

from support.project import ROOT

pytestmark = pytest.mark.slow
EXAMPLE = ROOT / "examples/trl"


@pytest.mark.long
def test_from_init_to_a_pass(project, frameworks):
    shutil.copy(EXAMPLE / "train.py", project.root)
    assert project.qualify("init", "--python", frameworks, "--json").json["found"]["framework"] == "TRL"
    assert 'command = ["{python}", "train.py", "--out", "{out}"]' in (project.root / "qualify.toml").read_text()
    ran = project.run(None, "--stage", "resume")
    assert ran.status == 0, ran
    assert "warm start); seen: weights, optimizer, scheduler, RNG, data cursor" in ran.only("resume.ok")["message"]


@pytest.mark.long
def test_both_known_faults_are_diagnosed(project, frameworks):
    ran = project.run(None, "--plan", EXAMPLE / "faults.toml", "--python", frameworks)
    assert (ran.status, ran.trouble) == (1, {"resume.diverged": "fail"}), ran
    buffer, epoch = ran.only("resume.diverged", "two-iterations"), ran.only("resume.diverged", "end-of-epoch")
    assert "update 2 is the first" in buffer["message"] and "inside a generation cycle" in buffer["message"]
    assert "_buffered_inputs" in buffer["hint"]
    assert "update 3 is the first" in epoch["message"] and "only when the split ends an epoch" in epoch["message"]
    assert "RepeatSampler" in epoch["hint"] and "RNG" in epoch["actual"].partition("still equal")[2]


@pytest.mark.long
def test_the_advice_for_the_epoch_fault_cures_it(project, frameworks):
    shutil.copy(EXAMPLE / "train.py", project.root)
    plan = (EXAMPLE / "qualify.toml").read_text().replace('"{stop}"', '"{stop}", "--prompts", "4", "--no-shuffle"')
    assert project.run(plan, "--python", frameworks).status == 0
