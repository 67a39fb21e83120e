"""The hard resume scenarios, on a trainer that the harness knows nothing about."""

import pytest

from support.toy import toy

TRACE = "{out}/trace.jsonl"
SAVE = {"flags": ["--save-every", "{save_every}"], "scenarios": ["save"]}
KILL = {"scenarios": ["kill"]}
RESHARD = {"flags": ["--ranks", "{ranks}"], "ranks": 2, "resume_ranks": 1}


@pytest.mark.parametrize(
    ("traits", "keys", "covered"),
    [
        ("args,ema", SAVE, "saved against never saved"),
        ("atomic", KILL, "resumed, 0 refused"),
        ("atomic,keep-one", KILL | {"preload": ["json"]}, "resumed, 0 refused"),
        ("", KILL, "2 refused"),
        ("atomic,detached-writer", KILL, "resumed, 0 refused"),
        ("atomic,noisy", KILL | {"tolerance": {"weights": 1e-6, "optimizer": 1e-6}}, "resumed, 0 refused"),
        ("atomic,inner-checksum", KILL | {"accept_dye_refusal": True}, "resumed, 0 refused"),
        ("rank-files,ema", RESHARD, "2 ranks, resumed on 1"),
        ("draws", {"trace": TRACE, "epoch_size": 4}, "3 prompts accounted for"),
    ],
)
def test_a_sound_trainer_passes_and_the_scenario_is_named(project, traits, keys, covered):
    ran = project.run(toy(traits, **keys), "--strict")
    assert ran.status == 0 and covered in ran.only("resume.ok")["message"], ran


@pytest.mark.parametrize(
    ("traits", "keys", "rule", "verdict"),
    [
        ("save-draws", SAVE, "save-changes-run", "fail"),
        ("saves-at-stop", SAVE, "saves-unseen", "incomplete"),
        ("ema,save-moves-ema", SAVE, "save-changes-run", "fail"),
        ("ema,loses-half-the-ema", RESHARD, "diverged", "fail"),
        ("lenient,saves-again", KILL, "torn-checkpoint", "fail"),
        ("lenient", KILL, "torn-checkpoint", "fail"),
        ("atomic,prunes-first", KILL, "kill-loses-run", "warn"),
        ("rank-files,sums-over-ranks", RESHARD, "diverged", "fail"),
        ("repeats-prompts", {"trace": TRACE}, "prompt-repeated", "fail"),
        ("draws,draws-twice", {"trace": TRACE}, "prompt-repeated", "fail"),
        ("draws,loses-prompts", {"trace": TRACE}, "prompt-lost", "fail"),
        ("draws", {"trace": TRACE, "epoch_size": 5}, "prompt-lost", "fail"),
        ("draws", {"trace": TRACE, "epoch_size": 4, "updates": 2}, "no-epoch", "incomplete"),
    ],
)
def test_each_rule_trips_alone(project, traits, keys, rule, verdict):
    ran = project.run(toy(traits, **keys))
    assert ran.trouble == {f"resume.{rule}": verdict}, ran
    assert project.verify().status == ran.status


@pytest.mark.parametrize("traits", ["save-draws", "lenient"])
def test_these_faults_pass_without_their_scenario(project, traits):
    assert project.run(toy(traits)).status == 0


def test_a_restart_after_a_kill_is_told_from_a_resume(project):
    finding = project.run(toy("lenient", **KILL)).only("resume.torn-checkpoint")
    assert "after creating checkpoint-2" in finding["message"] and "from zero" in finding["actual"]


def test_a_save_that_is_not_seen_is_incomplete(project):
    script = project.write("train.sh", '''case "$4 $*" in *arm-kill*--resume*) exit 0;; esac; exec "$@"''')
    ran = project.run(toy("atomic", **KILL).replace('["{python}"', f'["sh", "{script}", "{{python}}"'))
    assert ran.trouble == {"resume.kill-not-run": "incomplete"}, ran


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [({"scenarios": ["save"]}, "{save_every}"), ({"ranks": 2}, "{ranks}"), (KILL | {"updates": 2}, "at least 3")],
)
def test_a_scenario_that_could_not_act_is_refused(project, keys, complaint):
    ran = project.run(toy(**keys))
    assert ran.status == 2 and complaint in ran.err
