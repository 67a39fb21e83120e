"""A script's first run and the ledger's runs in the test's own process, which takes a second where a check takes ten."""

import contextlib
import io
import multiprocessing
import runpy
import sys
import tomllib
from dataclasses import replace
from unittest import mock

import torch

from qualification.checks import registry
from qualification.checks.layout import Setup
from qualification.checks.objective import objective
from qualification.history.journals import Journals
from qualification.history.weighing_events import Texts
from support.in_process import Parked, observing
from support.observed import TRAINERS
from support.written import evidence

KINDS = tomllib.loads((TRAINERS / "rl/kinds.toml").read_text())
OF_OTHER_RUNS = ("padding", "repeatable", "processes")


def observed(folder, script, arguments, texts, updates, trial=None, **settings):
    named = {*(swap.prompt for swap in trial.swaps), *(move.text for move in trial.moves)} if trial else set()
    settings |= {"updates": updates, "trial": trial, "texts": texts.tokens(named), "learn": trial is None}
    threads, stopped = torch.get_num_threads(), False
    with (
        observing(folder, **settings),
        mock.patch.object(sys, "argv", [str(script), *arguments]),
        mock.patch.object(sys, "path", [str(script.parent), *sys.path]),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except Parked:
            stopped = True
        finally:
            torch.set_num_threads(threads)
            for child in multiprocessing.active_children():
                child.kill()
    journals = Journals(folder)
    history = journals.observed()
    history.stopped = stopped
    if trial:
        history.weighings = journals.weighings(texts, ended_by_itself=not stopped)
    return history


def examined(folder, script, *arguments, updates=12, **settings):
    """The evidence, once the ledger asks for no more runs."""
    texts, runs, wanted = Texts(), {}, [("continuous", updates, None)]
    while wanted:
        for name, updates, trial in wanted:
            runs[name] = observed(folder / name, script, arguments, texts, updates, trial, **settings)
        found = evidence(runs["continuous"], runs, Setup(True, has_ledger=True))
        wanted = [(run.name, run.updates, run.trial) for run in objective.runs(found) if run.name not in runs]
    return found


def results(found, stated=None, lag=0):
    request = replace(found.request, objective=stated.intention if stated else None, max_policy_lag=lag)
    judged = registry.results(replace(found, request=request, memos={}))
    return {name: result for name, result in judged.items() if name not in OF_OTHER_RUNS}


def trouble(judged):
    return {finding.rule: finding.verdict for result in judged.values() for finding in result.findings}
