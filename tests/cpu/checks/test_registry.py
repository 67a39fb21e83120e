"""A check is one declaration and one entry in the registry."""

import sys

import pytest

from qualification.checks import registry
from qualification.checks.check import Check, Result
from qualification.checks.layout import Setup
from qualification.checks.rollouts import traces
from qualification.core.catalogue import Rule
from qualification.core.findings import WARN
from qualification.engine.explain import explain
from qualification.runs.run import Run
from support.written import evidence, history, trainer, trouble

LONGER = Rule("training.goes-on", (WARN,), "It can do more updates than were watched.", "Watch more.")


def one_more_update(given):
    yield Run("one-more", given.request.command, given.request.updates + 1)


def goes_on(given):
    done = given.ending("one-more").history.done
    return Result(f"{done} updates", [LONGER("", "it goes on")] if done > given.history.done else [])


def add(monkeypatch, judge=goes_on, runs=one_more_update):
    monkeypatch.setattr(registry, "CHECKS", [Check("goes on", (LONGER,), judge, runs), *registry.CHECKS])


@pytest.mark.parametrize(("done", "expected"), [(4, {}), (5, {"goes-on": "warn"})])
def test_a_new_check_gets_its_runs_its_result_and_its_rules(monkeypatch, done, expected):
    add(monkeypatch)
    given = evidence(history(trainer()), {"one-more": history(trainer(done))})
    assert Run("one-more", ("train",), 5) in registry.runs(given)
    assert trouble(registry.results(given)["goes on"]) == expected
    assert explain("training.goes-on") == LONGER


@pytest.mark.parametrize("part", ["judge", "runs"])
def test_a_check_that_breaks_costs_only_its_own_result(monkeypatch, part):
    faulty = trainer()
    faulty.updates[1].stale = [0]
    given = evidence(history(faulty))
    runs, results = registry.runs(given), registry.results(given)
    add(monkeypatch, **{"runs": lambda _: (), part: lambda _: 1 / 0})
    assert registry.runs(given) == runs
    with_broken = registry.results(given)
    assert trouble(with_broken.pop("goes on")) == {"harness.error": "incomplete"}
    assert with_broken == results and trouble(results["gradients cleared"]) == {"stale-gradient": "fail"}


@pytest.mark.parametrize("repeats", [True, False])
def test_resumes_are_asked_for_only_once_the_command_has_repeated_itself(repeats):
    first = history(trainer())
    given = evidence(first, {"control": first if repeats else None}, Setup(True, chains=[(1, 3)]), resume=("again",))
    control, *resumes = registry.runs(given)
    assert control.name == "control" and bool(resumes) is repeats
    _, saving, resumed, again = registry.runs(given, assuming_control=True)
    assert [(run.argv, run.updates) for run in (saving, resumed, again)] == [
        (("train",), 1),
        (("again",), 2),
        (("again",), 1),
    ]
    assert (saving.parent, resumed.parent, again.parent) == (None, saving, resumed)
    assert len({saving.seed, resumed.seed, again.seed}) == 3 and saving.hash_seed != resumed.hash_seed


def test_every_rule_that_a_module_of_checks_declares_is_registered():
    modules = [module for name, module in sys.modules.items() if name.startswith("qualification.checks.")]
    declared = {value for module in modules for value in vars(module).values() if isinstance(value, Rule)}
    assert declared == {*registry.rules(), *traces.RULES}
