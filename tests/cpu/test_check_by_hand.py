"""`qualify check` on hand-written loops, from the bare command."""

import shutil
import sys

import pytest

from support.observed import ENV, TORCHRUN, TRAINERS, check, checks
from support.project import ROOT


@pytest.fixture
def parsers():
    found = list((ROOT / ".venv-parsers/lib").glob("*/site-packages"))
    assert found, "run the slow tests with `scripts/test --all`, which sets this environment up"
    return found[0]


@pytest.mark.slow
@pytest.mark.long
def test_gross_mistakes_are_each_named(project):
    habits = ("negated", "unshifted", "evaluating", "accumulates", "undivided")
    ran = check(project, "by_hand/language.py", *habits, options=["--updates", "4"])
    expected = {"ascends": "fail", "wrong-target": "fail", "evaluation-mode": "warn"}
    assert ran.trouble == {f"training.{rule}": verdict for rule, verdict in expected.items()}, ran


def test_a_pass_ends_with_one_sentence_and_what_is_worth_enabling(project):
    shutil.copytree(TRAINERS / "by_hand", project.root, dirs_exist_ok=True)
    project.bundle = project.root.parent / "bundle"
    words = ("check", "--out", project.bundle, "--", sys.executable, "resuming.py")
    ran = project.qualify(*words, WAY="path", **ENV)
    assert ran.status == 0 and "--resume-from={saved_file}" in ran.out and not (project.root / "run").exists(), ran
    _, sentence, ending = ran.out.partition("The checks above found no fault in your first 12 updates.\n")
    assert sentence and 1 <= ending.count("not shown:") <= 3 and "--same ARGS" in ending
    report = (project.bundle / "report.md").read_text()
    for limit in ("No GPU campaign ran", "Replicas were not compared", "Padding was not checked"):
        assert limit in report and limit not in ran.out
    assert project.qualify("verify", project.bundle).status == 0
    records = "".join(path.read_text() for path in project.bundle.rglob("observed.json"))
    assert "average/0.weight" in records and "secret text" not in records and '"word"' not in records


@pytest.mark.slow
def test_no_option_is_guessed_for_a_command_that_can_reach_a_host(project):
    ran = check(project, "by_hand/resuming.py", options=["--allow", "127.0.0.1:9", "--updates", "3"])
    assert ran.status == 0 and "guesses no options" in " ".join(ran.json["scope"]["not_shown"]), ran
    assert not list(project.bundle.glob("stages/training/training/found-*"))


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("parser", ["hydra", "tyro", "fire"])
def test_the_resume_is_found_through_other_parsers(project, parsers, parser):
    project.env |= {"PARSER": parser, "LOSES": "optimizer", "PYTHONPATH": str(parsers)}
    ran = check(project, "by_hand/resuming.py")
    assert ran.trouble == {"training.resume-diverged": "fail"} and "made to save by" in checks(ran)["resume"]["covered"]


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("habit", ["careful", "forgetful"])
def test_with_accelerate_the_programs_own_resume_is_preferred_to_a_replay(project, frameworks, habit):
    ran = check(project, "with_libraries.py", "resuming", habit, options=["--updates", "6"], python=frameworks)
    assert ran.trouble == ({"training.resume-diverged": "fail"} if habit == "forgetful" else {}), ran
    assert "with `--resume`" in checks(ran)["resume"]["covered"]
    assert not list(project.bundle.glob("stages/training/training/derived-split*"))


@pytest.mark.slow
@pytest.mark.long
def test_first_principles_hold_on_two_ranks(project):
    ran = check(project, *TORCHRUN, "padded.py", "healthy", "fsdp2", options=["--updates", "3"])
    assert ran.trouble == {} and "descends" in checks(ran), ran
