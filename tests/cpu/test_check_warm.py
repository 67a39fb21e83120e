"""Runs after the first start from an interpreter that has done their imports, if that changes nothing."""

import json
import shutil
import sys

import pytest
from msgspec.structs import replace

from qualification.core.folder import Folder
from qualification.history import stored
from support.observed import TRAINERS, check, checks
from support.project import table

RESUMING = ["--strict", "--updates", "6", "--resume=--resume"]
# It reads a variable as it is imported, which the script sets only after torch's import.
LIBRARY = "import os\nSCALE = float(os.environ.get('SCALE', 1))\n"
LATE = """
import os, torch
os.environ["SCALE"] = "2"
import scaled
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(4):
    optimizer.zero_grad()
    (scaled.SCALE * model(torch.randn(2))).backward()
    optimizer.step()
"""


def starts(project):
    paths = (project.bundle / "stages/training/training").rglob("exit.json")
    return {path.parent.name: json.loads(path.read_text())["warm"] for path in paths}


def updates(project, run):
    """Without the states of the generators, since the control gets other seeds for those that it does not use.

    The further recorders are left out too, since most listen to the first run alone.
    """
    ranks = stored.read(Folder(project.bundle, f"stages/training/training/{run}")).ranks
    return [replace(update, rng={}, more={}) for rank in ranks for update in rank.updates]


@pytest.mark.parametrize("isolation", ["auto", pytest.param("copy", marks=[pytest.mark.slow, pytest.mark.long])])
def test_later_runs_are_warm_through_a_shell_script_and_leave_nothing(project, isolation):
    shutil.copytree(TRAINERS, project.root, dirs_exist_ok=True)
    project.write("launch.sh", f'#!/bin/sh\n{sys.executable} single.py odd runs "$@"\n')
    entry = {"command": ["sh", "launch.sh"], "resume": ["sh", "launch.sh", "--resume"], "splits": [2], "updates": 5}
    ran = project.run(table("[[training]]", **entry, isolation=isolation), "--strict")
    assert (ran.status, ran.trouble) == (0, {}) and "resume" in checks(ran), ran
    assert starts(project) == {"continuous": False} | dict.fromkeys(["control", "principles", "from-0", "from-2"], True)
    assert updates(project, "control") == updates(project, "continuous") != []
    assert not (project.root / "runs").exists()


@pytest.mark.slow
@pytest.mark.long
def test_cold_starts_give_the_same_records(project):
    records = []
    for more in ([], ["--cold"]):
        assert check(project, "single.py", "odd", "{out}", options=[*RESUMING, *more]).status == 0
        assert any(starts(project).values()) is not bool(more)
        paths = sorted(project.bundle.rglob("observed.json"))
        records.append([[rank.updates for rank in stored.read(Folder(path.parent)).ranks] for path in paths])
    assert records[0] == records[1]


@pytest.mark.slow
@pytest.mark.long
def test_a_warm_start_that_would_train_otherwise_is_given_up(project):
    project.write("site-packages/scaled.py", LIBRARY)
    project.write("late.py", LATE)
    project.env["PYTHONPATH"] = str(project.root / "site-packages")
    ran = check(project, "late.py", options=["--strict", "--same=--unused"])
    assert (ran.status, ran.trouble) == (0, {}) and "starting the control cold" in ran.err, ran
    assert not any(starts(project).values())
