"""A run that ends early behind a command that reports success."""

import dataclasses
import sys

import pytest

from qualification.checks import early_end
from qualification.history.journals import Journals
from qualification.probes.observer.recorders.exits import Exited
from support.in_process import batch, loss_of, observing, train
from support.journals import WrittenRun
from support.observed import check
from support.written import evidence, trouble

long = [pytest.mark.slow, pytest.mark.long]


def judged(history):
    history.stopped = False
    given = evidence(history)
    given.request = dataclasses.replace(given.request, updates=12)
    return early_end.judge(given)


@pytest.mark.parametrize(
    ("before", "after", "training", "expected"),
    [(0, 40, True, {"ended-early": "incomplete"}), (0, 3, True, {}), (0, 40, False, {}), (32, 40, True, {})],
    ids=["skipped batches", "a window that was not filled", "an evaluation", "as many as an update takes"],
)
def test_passes_after_the_last_update(tmp_path, before, after, training, expected):
    with observing(tmp_path / "events") as watched:
        model = train(before_step=lambda model: [model(batch()) for _ in range(before)]).train(training)
        for _ in range(after):
            loss_of(model, batch())
        watched.observer.journal.write(Exited("", False))
    assert trouble(judged(watched.history)) == expected


@pytest.fixture
def run(tmp_path):
    run = WrittenRun(tmp_path)
    run.driver = run.process()
    run.trainer = run.process(run.driver)
    run.trainer.step()
    return run


def crash(history):
    finding = early_end.hidden_crash(history, "the command", "log", "")
    return finding and finding.message


@pytest.mark.parametrize("who", ["trainer", "driver", "probe"])
def test_an_exception_in_a_process_with_a_role_is_a_crash(run, who):
    run.probe = run.process()
    getattr(run, who).write("exited", failure="raised KeyError", raised=True)
    run.trainer.write("exited", failure="", raised=False)
    if who == "probe":
        assert not crash(run.history()) and trouble(judged(run.history())) == {"ended-early": "warn"}
    else:
        assert f"the {who}, raised KeyError" in crash(run.history())


def test_a_process_that_fails_because_the_run_is_being_ended_has_not_crashed(run):
    journals = Journals(run.folder / "events")
    run.trainer.write("parked")
    journals.read()
    run.driver.write("exited", failure="raised SignalException", raised=True)
    assert not crash(journals.observed())


@pytest.mark.parametrize(("outlived", "expected"), [(True, {}), (False, {"ended-early": "incomplete"})])
def test_a_trainer_may_be_killed_by_a_driver_that_is_done(run, outlived, expected):
    (run.driver if outlived else run.process(run.trainer)).write("exited", failure="", raised=False)
    assert trouble(judged(run.history())) == expected


CRASHED, EARLY = {"training.crashed": "fail"}, {"training.ended-early": "incomplete"}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("raises", CRASHED),
        *(pytest.param(kind, CRASHED, marks=long) for kind in ("exits", "thread", "child")),
        *(pytest.param(kind, EARLY, marks=long) for kind in ("killed", "skips")),
        pytest.param("evaluates", {}, marks=long),
    ],
)
def test_a_pipe_hides_no_ending(project, kind, expected):
    ran = check(project, "bash", "-c", f"{sys.executable} ending.py {kind} 2>&1 | cat", python=None)
    assert ran.trouble == expected, ran
    assert not any("a secret" in path.read_text() for path in project.bundle.rglob("observed.json"))
