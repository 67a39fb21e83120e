"""Ordinary habits of training scripts that must neither raise an alarm nor hide a fault."""

import shutil
import signal
import sys
import time

import pytest
import torch

from support.observed import ENV, TORCHRUN, TRAINERS, check, checks
from support.project import table

pytestmark = [pytest.mark.slow, pytest.mark.long]
SAME_DATA = "training.same-data"


def habit(project, *words, launcher=(), options=(), python=sys.executable):
    return check(project, *launcher, "habits.py", *words, python=python, options=["--updates", "4", *options])


def limits(ran):
    return " ".join(ran.json["scope"]["not_shown"])


@pytest.mark.parametrize(("flags", "trouble"), [(["divided"], {}), ([], {SAME_DATA: "fail"})])
def test_workers_that_each_shuffle_a_whole_stream(project, flags, trouble):
    ran = habit(project, "workers", "shuffled", *flags, options=["--updates", "14"])
    assert ran.trouble == trouble and "the batches of 2 loader" in checks(ran)["data not shared"]["covered"], ran


@pytest.mark.parametrize(
    ("flags", "verdict"), [(["sampler", "divided"], None), (["own"], None), (["sampler"], "fail"), ([], "warn")]
)
def test_augmentation_does_not_hide_that_ranks_load_the_same_rows(project, flags, verdict):
    ran = habit(project, "augmented", *flags, launcher=TORCHRUN, options=["--updates", "3"])
    assert ran.trouble.get(SAME_DATA) == verdict and (verdict or not ran.trouble), ran
    assert ("same row numbers" in limits(ran)) == (flags == ["own"])


@pytest.mark.parametrize("part", ["whole", "one"])
def test_a_scripted_module_is_observed(project, part):
    ran = habit(project, "scripted", part)
    assert (ran.status, ran.trouble) == (0, {}) and "parameters learn" in checks(ran), ran


@pytest.mark.parametrize(("kind", "launcher"), [("compiled", ()), ("flat_shards", [*TORCHRUN[:-1], "1"])])
def test_a_twin_allows_for_rounding_and_sees_through_clipping(project, kind, launcher):
    ran = habit(project, kind, launcher=launcher, options=["--same=parts", "--same=summed"])
    assert ran.trouble == {"training.not-same": "fail"} and "4 updates" in checks(ran)["twins"]["covered"], ran
    assert "`summed` parts at update 1" in ran.only("training.not-same")["message"]


def test_ranks_that_have_no_rank_variable_get_seeds_of_their_own(project):
    ran = habit(project, "unnamed_ranks", "{out}")
    assert (ran.status, ran.trouble) == (0, {}) and "data not shared" in checks(ran), ran


@pytest.mark.parametrize("used", [False, True])
def test_a_frozen_layer_that_is_drawn_anew_matters_only_if_it_is_used(project, used):
    ran = habit(project, "drawn_anew", *["used"] * used, options=["--resume=again"])
    assert "resume" in checks(ran) and ran.trouble == ({"training.resume-diverged": "fail"} if used else {}), ran
    assert not used or "the weights differ (spare." in ran.only("training.resume-diverged")["message"]


@pytest.mark.parametrize(
    ("flag", "reason"),
    [("stream", "had no effect"), ("scaled", "another learning rate"), ("outside", "would not save")],
)
def test_what_qualify_cannot_vary_fairly_is_left_out(project, frameworks, flag, reason):
    torch.save("the user's start", project.root / "start.pt")
    ran = habit(project, "accelerated", flag, python=frameworks)
    # A tensor that Accelerate was not given really is not averaged over two ranks.
    assert ran.trouble == ({"training.not-same": "fail"} if flag == "outside" else {}) and reason in limits(ran), ran
    assert "from the user's start" in (project.bundle / "stages/training/training/control/output.log").read_text()


def test_a_step_that_the_trainer_counts_and_does_not_take_moves_no_save(project, frameworks):
    ran = check(project, "with_trainer.py", "skipping", python=frameworks, options=["--updates", "4"])
    assert (ran.status, ran.trouble) == (0, {}) and "resume" in checks(ran), ran


def test_a_waiver_for_one_twin_does_not_excuse_another(project):
    shutil.copytree(TRAINERS, project.root, dirs_exist_ok=True)
    twin = {"name": "old", "command": ["{python}", "single.py", "summed"]}
    entry = table("[[training]]", command=["{python}", "single.py", "plain"], same=[twin], updates=2)
    plan = project.write("qualify.toml", entry)
    assert project.run().status == 1
    assert project.qualify("waive", project.bundle, "--reason", "known", "--json").json["added"] == 1
    assert project.run().status == 0
    assert project.run(plan.read_text().replace('= "old"', '= "new"')).trouble["training.not-same"] == "fail"


def hanging_in_its_control(project):
    """The first run shows a fault, and the second never ends."""
    shutil.copytree(TRAINERS, project.root, dirs_exist_ok=True)
    script = '[ "$PYTHONHASHSEED" = 1 ] || { touch "$2/hangs"; sleep 300; }; exec "$1" single.py rounded'
    command = ["sh", "-c", script, "sh", "{python}", "{out}"]
    project.write("qualify.toml", table("[[training]]", command=command, updates=4, env=ENV))


def wait_until_it_hangs(project):
    deadline = time.monotonic() + 120
    while not list(project.tmp.glob("qualify-*/training/*/scratch-*/out/hangs")):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_fault_survives_the_interruption_of_its_own_entry(project):
    hanging_in_its_control(project)
    with project.running("--stage", "training") as (process, result):
        wait_until_it_hangs(project)
        process.send_signal(signal.SIGINT)
        ran = result()
    assert ran.status == 3 and [own["rule"] for own in ran.json["findings"]] == ["training.untrained-parameter"]


def test_the_next_run_sweeps_every_folder_of_a_killed_check(project):
    hanging_in_its_control(project)
    with project.running("--stage", "training") as (process, result):
        wait_until_it_hangs(project)
        process.kill()
        result()
    assert len(list(project.tmp.glob("q*"))) > 1
    assert project.run(table("[[tests]]", command=["true"])).status == 0 and not list(project.tmp.glob("q*"))


def test_a_script_that_clears_the_machine_first_is_guarded_and_checked(project):
    """The stand-in only records, so that a guard which fails harms nothing."""
    project.write("bin/pkill", '#!/bin/sh\necho pkill "$@"\n').chmod(0o755)
    project.write("run.sh", 'pkill -9 trainer\nexec "$@"')
    project.env["PATH"] = f"{project.root}/bin:{project.env['PATH']}"
    ran = check(project, "bash", "run.sh", sys.executable, "single.py", "plain", python=None, options=["--updates=2"])
    log = (project.bundle / "stages/training/training/continuous/output.log").read_text()
    assert ran.status == 0 and log.startswith("pkill -s 0 -9 trainer"), ran
