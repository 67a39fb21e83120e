"""A check tells how far it has come, keeps its findings when it is cut short, and remembers its imports."""

import json
import signal
import subprocess
import sys

import pytest
from rich import progress as bars

from qualification.cli.progress import Live
from qualification.core.folder import Folder
from qualification.core.session import Advance
from qualification.history import stored
from qualification.training.pace import Pace
from support.observed import ENV, checks
from support.project import QUALIFY

# With HANG, every run but the first waits for ever, since the first alone has Python's hash seed 1.
PROGRAM = """
import os, time, torch
import settings
if os.environ.get("HANG") and os.environ["PYTHONHASHSEED"] != "1":
    time.sleep(600)
if os.path.exists("threads.txt"):
    os.environ["OMP_NUM_THREADS"] = open("threads.txt").read()
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Dropout(), torch.nn.Linear(4, 1)).train(settings.TRAINS)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(5):
    model(torch.randn(8, 2)).square().mean().backward()
    optimizer.step()
    if settings.CLEARS:
        optimizer.zero_grad()
"""
COMMAND = ("--", sys.executable, "train.py")


def prepare(project, trains=True, clears=True):
    project.write("train.py", PROGRAM)
    project.write("settings.py", f"TRAINS, CLEARS = {trains}, {clears}\n")


def test_the_time_left_leaves_out_the_runs_that_waited_for_imports():
    told = []
    pace = Pace(told.append)
    pace.made("first", 90)
    pace.expect(["control", "a", "b", "c"], foreseen=2, at_a_time=2)
    pace.made("control", 50)
    assert told[-1] == (2, 7, None)
    pace.made("a", 3)
    assert told[-1] == (3, 7, 6)


def test_the_bar_is_not_full_while_more_runs_may_be_asked_for():
    live = Live(display := bars.Progress(disable=True))
    live.started("training")
    live.advanced("training", Advance(4, 4, 0))
    live.advanced("training", Advance(4, 10, 150))
    (task,) = display.tasks
    assert not task.finished and task.percentage == 40 and task.fields["how_far"] == "4 of about 10 runs, 2 min left"


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(("clears", "status"), [(False, 1), (True, 3)])
def test_a_check_that_reaches_its_deadline_seals_what_it_found(project, clears, status):
    prepare(project, clears=clears)
    project.bundle = project.root.parent / "bundle"
    ran = project.qualify("check", "--json", "--deadline", 30, "--out", project.bundle, *COMMAND, HANG="1", **ENV)
    stale = {} if clears else {"training.stale-gradient": "fail"}
    assert (ran.status, ran.trouble) == (status, {"training.timeout": "incomplete", **stale}), ran
    assert project.verify().status == status


def test_a_deadline_within_the_first_run_is_no_fault_of_the_commands(project):
    project.write("train.py", "import time\ntime.sleep(600)\n")
    project.bundle = project.root.parent / "bundle"
    ran = project.qualify("check", "--json", "--deadline", 1, "--out", project.bundle, *COMMAND)
    assert (ran.status, ran.trouble) == (3, {"training.timeout": "incomplete"}), ran
    assert project.verify().status == 3


@pytest.mark.slow
def test_a_check_that_is_stopped_keeps_its_faults_and_its_warnings(project):
    prepare(project, trains=False, clears=False)
    command, env = [*QUALIFY, "check", "--json", "--out", "bundle", *COMMAND], project.env | ENV | {"HANG": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.root, env=env, **pipes) as process:
        next(line for line in process.stderr if "control: started" in line)
        process.send_signal(signal.SIGTERM)
        printed = json.loads(process.communicate(timeout=60)[0])["findings"]
    assert {finding["rule"] for finding in printed} == {"training.stale-gradient", "training.evaluation-mode"}
    assert json.loads((project.root / "bundle/found-so-far.json").read_text())["findings"] == printed
    assert process.returncode == 3 and not (project.root / "bundle/SHA256SUMS").exists()


def checked_again(project, *options):
    """Whether its first run was warm, and the gradients of that run."""
    bundle = project.root.parent / f"bundle-{len(list(project.root.parent.iterdir()))}"
    cache = {"XDG_CACHE_HOME": str(project.tmp / "cache"), "API_TOKEN": "hunter2-hunter2"}
    ran = project.qualify("check", "--json", "--out", bundle, *options, *COMMAND, **cache, **ENV)
    assert ran.status == 0, ran
    first = Folder(bundle, "stages/training/training/continuous")
    is_warm = first.read("exit.json", dict)["warm"]
    assert is_warm == ("imports remembered" in checks(ran)["repeatable"]["covered"])
    return is_warm, [update.gradient for update in stored.read(first).ranks[0].updates]


@pytest.mark.slow
def test_a_second_check_of_the_same_code_starts_warm_and_trains_the_same(project):
    prepare(project)
    (was_warm, first), (is_warm, second) = checked_again(project), checked_again(project)
    assert not was_warm and is_warm and first == second
    (kept,) = (project.tmp / "cache/qualify/imports").iterdir()
    assert "hunter2" not in kept.read_text()


@pytest.mark.slow
@pytest.mark.long
def test_what_was_remembered_is_not_used_once_anything_has_changed(project):
    prepare(project)
    assert [checked_again(project, *options)[0] for options in ([], ["--cold"], [])] == [False, False, True]
    project.write("settings.py", "TRAINS = CLEARS = True\n")
    assert not checked_again(project)[0]
    (kept,) = (project.tmp / "cache/qualify/imports").iterdir()
    kept.write_text("{")
    assert not checked_again(project)[0]
    project.write("threads.txt", "2")
    assert not checked_again(project)[0]
