"""The observer itself: its hooks, its registries, its journal, and how it groups steps into updates."""

import ast
import importlib
import multiprocessing
import os
import random
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from torch import nn

from qualification.probes import observer as package
from qualification.probes.observer import integrations, observer
from qualification.probes.observer.listener import Entry
from qualification.probes.observer.recorders.weights import Weights
from qualification.probes.observer.settings import NUDGE, TWIN, Variation
from support.in_process import Broke, Parked, batch, loss_of, network, train, write_settings

SOURCES = sorted(Path(package.__file__).parent.rglob("*.py"))
INTEGRATION = """
from ..patching import Hook
from ..updates import Stepper
from .base import Integration

class Homespun(Integration):
    name = "Homespun"
    versions = ("1.2", "1.10")

    def hooks(self):
        yield Hook("homespun.descent:Descent.move", self._move)

    def _move(self, original, descent):
        with self.observer.updates.stepping(lambda: Stepper(id(descent), descent.parameters, [])):
            return original(descent)
"""
DESCENT = """
class Descent:
    def __init__(self, parameters):
        self.parameters = list(parameters)

    def move(self):
        for parameter in self.parameters:
            parameter.data -= 0.1 * parameter.grad
            parameter.grad = None

    step = move
"""


@pytest.fixture
def homespun(tmp_path, monkeypatch):
    """A new integration, as one file and one line. Returns a function that installs a release of its library."""
    (tmp_path / "more").mkdir()
    (tmp_path / "more/homespun.py").write_text(textwrap.dedent(INTEGRATION))
    monkeypatch.setattr(integrations, "__path__", [*integrations.__path__, str(tmp_path / "more")])
    entries = (*integrations.REGISTRY, Entry("homespun:Homespun", package="homespun"))
    monkeypatch.setitem(observer.REGISTRIES, integrations.__name__, entries)

    def install(version="1.9.0", module="descent", method="move"):
        folder = tmp_path / "site/homespun"
        folder.mkdir(parents=True)
        (folder / "__init__.py").write_text(f"__version__ = {version!r}")
        (folder / f"{module}.py").write_text(DESCENT.replace("move", method))
        monkeypatch.syspath_prepend(folder.parent)
        return f"homespun.{module}"

    yield install
    for name in [name for name in sys.modules if "homespun" in name]:
        del sys.modules[name]


def descend(module):
    model = network()
    descent = importlib.import_module(module).Descent(model.parameters())
    for number in range(2):
        loss_of(model, batch(number)).backward()
        getattr(descent, "move", descent.step)()


@pytest.mark.parametrize(("version", "known"), [("1.9.0", True), ("1.10.3+cpu", True), ("1.11.0", False), ("", False)])
def test_an_integration_is_one_file_and_one_line_and_hooks_any_release(observe, homespun, version, known):
    module = homespun(version)
    with observe() as watched:
        descend(module)
    assert [update.moves for update in watched.updates] == [True, True] and not watched.history.missing_hooks
    assert {"event": "library", "library": "homespun", "version": version, "known": known} in watched.events("library")


@pytest.mark.parametrize("release", [{"method": "advance"}, {"module": "optimizers"}])
def test_a_hook_that_was_renamed_or_moved_is_reported(observe, homespun, release):
    module = homespun(**release)
    with observe() as watched:
        descend(module)
    (missing,) = watched.history.missing_hooks
    assert (missing.library, missing.version, missing.hook) == ("homespun", "1.9.0", "homespun.descent:Descent.move")


def test_a_script_that_has_a_librarys_name_is_left_alone(observe, homespun, tmp_path, monkeypatch):
    (tmp_path / "homespun.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    with observe() as watched:
        importlib.import_module("homespun")
    assert not watched.history.missing_hooks


def test_a_warm_run_has_its_own_settings_and_is_told_of_missing_hooks_again(observe, homespun, tmp_path):
    module = homespun(method="advance")
    with observe(is_check=False, updates=0) as watched:
        importlib.import_module(module)
        watched.folder = tmp_path / "warm"
        watched.observer.start_warm_run(write_settings(watched.folder, experiments=(TWIN,)))
        train(updates=1)
    assert watched.events("process")[0]["warm"] and watched.history.missing_hooks and watched.updates[0].directions


def test_stopping_undoes_every_patch(observe):
    def everything():
        owners = (
            torch,
            torch.Tensor,
            torch.autograd,
            nn.functional,
            nn.utils,
            nn.Module,
            torch.optim.Optimizer,
            random,
        )
        return [dict(vars(owner)) for owner in (*owners, torch.utils.data.DataLoader)], list(sys.meta_path)

    train()  # Whatever torch imports late.
    before = everything()
    with observe(seed="first", experiments=(TWIN, NUDGE), vary=Variation("any", all_rows=8)) as watched:
        assert everything() != before
    assert everything() == before
    train()
    assert not watched.events("step") and not watched.events("ran") and not watched.events("missing_hook")


def test_watching_changes_no_bit_and_draws_nothing(observe):
    def run():
        model = train(
            network(nn.Dropout(0.5)), before_step=lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        )
        return [tensor.tolist() for tensor in (*model.parameters(), torch.get_rng_state())]

    with observe() as watched:
        observed = run()
    assert observed == run() and len(watched.updates) == 3


def test_a_process_is_parked_before_the_update_that_was_not_asked_for(observe):
    with observe(updates=2) as watched, pytest.raises(Parked):
        train(updates=3)
    assert len(watched.updates) == 2


def test_a_fault_of_a_recorder_is_never_raised_in_the_program(observe, monkeypatch):
    monkeypatch.setattr(Weights, "describe_step", lambda *_: 1 / 0)
    with observe(), pytest.raises(Broke, match="ZeroDivisionError"):
        train()


def test_optimizers_that_share_a_backward_pass_make_one_update(observe):
    with observe() as watched:
        model = network()
        optimizers = [torch.optim.SGD(layer.parameters(), 0.1) for layer in (model[0], model[2])]
        for number in range(2):
            loss_of(model, batch(number)).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
    assert len(watched.events("step")) == 4 and [len(update.after) for update in watched.updates] == [4, 4]


def test_an_empty_step_and_a_subclass_that_calls_super_add_no_update(observe):
    class Logging(torch.optim.SGD):
        def step(self):
            super().step()

    with observe() as watched:
        model = network()
        torch.optim.SGD(model.parameters(), 0.1).step()
        train(model, 2, Logging(model.parameters(), 0.1))
    assert len(watched.events("step")) == 2


def test_a_step_with_a_closure_is_read_after_the_closure_has_run(observe):
    with observe() as watched:
        model = network()
        torch.optim.SGD(model.parameters(), 0.1).step(lambda: loss_of(model, batch()).backward())
    assert len(watched.updates[0].gradient) == 4 and watched.updates[0].moves


def test_a_forked_child_that_never_steps_has_a_journal_of_its_own(observe):
    with observe() as watched:
        model = train(updates=1)
        child = multiprocessing.get_context("fork").Process(target=torch.no_grad()(lambda: model(batch())))
        child.start()
        child.join(60)
    assert [(event["pid"], event["parent"]) for event in watched.events("process")][1:] == [(child.pid, os.getpid())]
    done = [(process.ran_model, process.backward, process.done) for process in watched.history.processes]
    assert done == [(True, True, 1), (True, False, 0)]


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.stem)
def test_the_observer_is_python_3_9_and_needs_no_library_but_torch(path):
    tree = ast.parse(path.read_text(), feature_version=(3, 9))
    imported = {name.name for node in ast.walk(tree) if isinstance(node, ast.Import) for name in node.names}
    imported |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and not node.level}
    assert {name.partition(".")[0] for name in imported} <= {*sys.stdlib_module_names, "torch"}
