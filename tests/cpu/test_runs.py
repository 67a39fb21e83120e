"""Runs as values: how they descend from one another, the order in which they are carried out, and the bootstrap."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import qualification
from qualification.checks import registry
from qualification.checks.check import Check, Result
from qualification.resume import arms
from qualification.resume.config import Config
from qualification.resume.contract import contract_for
from qualification.runs import bootstrap, schedule
from qualification.runs.run import Run
from support.project import table

SAVING = Run("saving", (), 2)
RESUMED = Run("resumed", (), 3, SAVING)
UNBROKEN = Run("unbroken", (), 5)

STEPPING = """
import torch
weight = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(weight.parameters(), 0.1)
while True:
    optimizer.zero_grad()
    weight(torch.randn(2)).backward()
    optimizer.step()
"""


class Noting:
    """Takes an executor's place. Each run leaves the log that `log_of` gives."""

    def __init__(self, folder, crashing=(), log_of=lambda executor: ""):
        self.out, self.alone, self.crashing, self.log_of = SimpleNamespace(path=folder), False, crashing, log_of
        self.session = SimpleNamespace(launcher=SimpleNamespace(jobs=1), say=print)
        self.ran, self.progress = [], []

    def in_sandbox(self, run, workspace, continued):
        self.ran.append((run.name, workspace, continued))
        (self.out.path / run.name).mkdir(exist_ok=True)
        (self.out.path / run.name / "output.log").write_text(self.log_of(self))
        return SimpleNamespace(stopped=run.name not in self.crashing), None

    def run_all(self, *runs):
        workspaces = (contextlib.nullcontext(number) for number in range(100))
        schedule.run_all(self, runs, workspaces.__next__, lambda: self.progress.append(self.alone))
        return self.ran


def test_a_child_follows_its_parent_in_the_same_workspace(tmp_path):
    ran = Noting(tmp_path).run_all(SAVING, UNBROKEN, RESUMED)
    assert ran == [("saving", 0, True), ("resumed", 0, False), ("unbroken", 1, False)]


def test_a_child_is_skipped_if_its_parent_did_not_get_to_its_stop(tmp_path):
    ran = Noting(tmp_path, crashing=["saving"]).run_all(SAVING, RESUMED, UNBROKEN)
    assert [name for name, _, _ in ran] == ["saving", "unbroken"]


@pytest.mark.parametrize("runs", [[RESUMED], [SAVING, RESUMED, Run("sibling", (), 1, SAVING)]])
def test_a_run_never_starts_on_another_disk_than_its_parents(runs):
    with pytest.raises(ValueError, match="needs the disk of saving"):
        schedule.lines_of_descent(runs)


def test_runs_that_clash_on_a_port_are_repeated_alone_and_not_judged_before(tmp_path):
    executor = Noting(tmp_path, log_of=lambda executor: "" if executor.alone else "OSError: Address already in use")
    assert [name for name, _, _ in executor.run_all(SAVING, UNBROKEN)] == ["saving", "unbroken"] * 2
    assert executor.progress == [True, True]


def test_a_new_check_gets_a_run_that_depends_on_another_of_its_runs(project, monkeypatch):
    def runs(evidence):
        yield Run("longer", evidence.request.command, evidence.history.done + 1)
        if done := evidence.ending("longer").history.done:
            yield Run("twice-that", evidence.request.command, 2 * done)

    def judge(evidence):
        return Result(f"{evidence.ending('twice-that').history.done} updates in its last run")

    monkeypatch.setattr(registry, "CHECKS", [*registry.CHECKS, Check("goes on", (), judge, runs)])
    project.write("train.py", STEPPING)
    command = ["{python}", "train.py", "--seed=1"]  # With one more run to make, they all start warm.
    plan = project.write("qualify.toml", table("[[training]]", command=command, updates=2))
    qualification.run(plan, out=project.root.parent / "bundle")
    assert "6 updates in its last run" in (project.root.parent / "bundle/report.md").read_text()


def test_each_phase_of_a_split_resumes_from_its_parent_with_other_hashes():
    config = Config(train=("{out}", "{stop}"), resume=("{out}", "{step}", "{stop}"), checkpoint="{out}", updates=6)
    runs = arms.split(contract_for(config, Path()), (2, 5))
    assert [(run.name, run.argv) for run in runs] == [
        ("split-2-5/0-2", ("{out}", "2")),
        ("split-2-5/2-5", ("{out}", "2", "5")),
        ("split-2-5/5-6", ("{out}", "5", "6")),
    ]
    assert all(run.hash_seed != run.parent.hash_seed for run in runs[1:])


def test_with_two_bootstraps_on_the_path_each_thing_is_installed_once(tmp_path):
    for name in ("site", "workers"):
        (tmp_path / name).mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('the subject has one too')")
    env = {"PYTHONPATH": str(tmp_path / "site"), "QUALIFY_WORKERS": str(tmp_path / "workers")}
    for shared in ("outer", "inner"):
        env["PYTHONPATH"] = bootstrap.python_path(tmp_path / shared, env)
    program = "import sys, types; sys.modules['torch'] = types.SimpleNamespace(cuda=types.SimpleNamespace(is_initialized=bool))"
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | env, capture_output=True, text=True, timeout=60
    )
    assert (done.stdout, done.stderr) == ("the subject has one too\n", "")
    assert len(list((tmp_path / "workers").glob("*.json"))) == 1
