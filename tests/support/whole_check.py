"""Every run that the checks ask for, in the test's own process and without a sandbox. It takes a second or two."""

import contextlib
import io
import multiprocessing
import os
import runpy
import sys
import traceback
from types import SimpleNamespace
from unittest import mock

import torch

from qualification.checks import registry
from qualification.checks.check import Ending, Evidence, Request
from qualification.checks.layout import CONTINUOUS, Setup
from qualification.core import rules
from qualification.history.journals import Journals
from qualification.history.records import Observed
from qualification.io import placeholders
from qualification.runs import saved
from qualification.runs.run import Run
from qualification.training import guessing
from support.in_process import Parked, observing

AFFORDABLE = 300
_UNSHIELDED = SimpleNamespace(terms=SimpleNamespace(means=SimpleNamespace(layered=False)))


class Runner:
    def __init__(self, folder, env):
        self.folder, self.env = folder, env
        self.endings, self._disks, self._saves = {}, {}, {}

    def make(self, run):
        place = self.folder / run.name.replace("/", "-")
        disk = self._disks[run.name] = self._disks[run.parent.name] if run.parent else place / "disk"
        place.mkdir(parents=True)
        (disk / "given").mkdir(parents=True, exist_ok=True)
        save = self._saves[run.parent.name] if run.parent else saved.Save()
        argv = placeholders.fill_all(run.argv, {"out": disk / "given", **save.places})
        settings = {"updates": run.updates, "experiments": run.experiments, "learn": run.is_first}
        stopped, problem = self._run(argv, disk, place / "events", watch=(str(disk),), **settings)
        journals = Journals(place / "events")
        history = journals.observed()
        history.stopped = stopped
        self._saves[run.name] = saved.last(journals, _UNSHIELDED)
        save.note_reading(history, journals)
        self.endings[run.name] = Ending(history, problem)
        return journals

    def _run(self, argv, disk, events, **settings):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        with (
            contextlib.chdir(disk),
            observing(events, **settings),
            mock.patch.dict(os.environ, self.env),
            mock.patch.object(sys, "argv", argv),
            mock.patch.object(sys, "path", [os.path.dirname(argv[0]), *sys.path]),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            try:
                runpy.run_path(argv[0], run_name="__main__")
            except Parked:
                return True, None
            except (Exception, SystemExit) as error:
                if getattr(error, "code", 1):
                    return False, rules.CRASHED.of("training")("log", "it crashed", actual=traceback.format_exc())
            finally:
                torch.set_num_threads(threads)
                for child in multiprocessing.active_children():
                    child.kill()
        return False, None

    def ending(self, name, may_idle):
        return self.endings.get(name) or Ending(Observed(), rules.NOT_RUN.of("training")(name, "it was not made"))


def checked(folder, script, *arguments, env=None, updates=12, only=()):
    """The results of the checks, by name. With `only`, no others ask for runs or are judged."""
    runner, command = Runner(folder, env or {}), (str(script), *arguments)
    first = runner.make(Run(CONTINUOUS, command, updates, is_first=True))
    history, problem, *_ = runner.endings[CONTINUOUS]
    assert not problem, problem.actual
    search = guessing.search(first.options, history, updates, AFFORDABLE)
    setup = Setup(True, allows_noise=True, has_principles=True, affordable=AFFORDABLE, search=search)

    def evidence():
        return Evidence(Request(command, updates), lambda: setup, runner.ending)

    with mock.patch.object(registry, "CHECKS", [check for check in registry.CHECKS if check.name in only or not only]):
        while wanted := [run for run in registry.runs(evidence()) if run.name not in runner.endings]:
            for run in wanted:
                runner.make(run)
        return registry.results(evidence())


def found(results):
    return {
        (finding.rule.removeprefix("training."), finding.where): finding.verdict
        for result in results.values()
        for finding in result.findings
    }
