"""The checks that compare runs. Each test changes one thing in a healthy history."""

import pytest

from qualification.checks import derived_twins, padding, repeatable, resume, seed, twins
from qualification.checks.check import WrittenTwin
from qualification.checks.layout import Derivation, DerivedTwin, Setup
from qualification.history.records import Loop, Padding
from qualification.probes.observer.settings import Variation
from qualification.training import deriving
from qualification.training.config import Config
from support.written import evidence, history, measure, said, scaled, trainer, trouble


@pytest.mark.parametrize(("factor", "expected"), [(1, {}), (1.001, {"not-repeatable": "incomplete"})])
def test_the_control_must_equal_the_first_run(factor, expected):
    given = evidence(history(trainer()), {"control": history(scaled(trainer(), factor))})
    assert trouble(repeatable.judge(given)) == expected


@pytest.mark.parametrize(("factor", "expected"), [(2, {}), (1, {"seed-ignored": "warn"})])
def test_another_seed_must_change_something(factor, expected):
    others = {"other-seed": history(scaled(trainer(), factor))}
    assert trouble(seed.judge(evidence(history(trainer()), others, Setup(True, other_seed=True)))) == expected


def resumed_as(process):
    others = {"split-2/from-0": history(trainer(2)), "split-2/from-2": history(process)}
    return resume.judge(evidence(history(trainer()), others, Setup(True, chains=[(2,)]), resume=("again",)))


def test_an_exact_resume_passes():
    result = resumed_as(trainer(start=2))
    assert not result.findings and result.covered.startswith("resumed after 2")


@pytest.mark.parametrize(
    ("link", "value"), [("optimizer", {}), ("schedule", [{"lr": 0.5}]), ("batch", ["the first rows"])]
)
def test_a_resume_is_blamed_on_the_first_link_that_differs(link, value):
    process = scaled(trainer(start=2), 2)
    setattr(process.updates[0], link, value)
    (finding,) = resumed_as(process).findings
    assert finding.rule == "training.resume-diverged" and finding.where.startswith(link)


def warming_up(start, stop):
    """Its first step is at rate 0, so the weights after it are the initial ones."""
    process = trainer()
    process.updates[1].weights = process.updates[0].weights
    process.updates = process.updates[start:stop]
    return process


@pytest.mark.parametrize("reads_checkpoint", [False, True])
def test_a_resume_from_nothing_is_told_from_a_lost_optimizer_in_a_warm_up(reads_checkpoint):
    process = warming_up(1, 4) if reads_checkpoint else warming_up(0, 3)
    process.updates[0].optimizer = trainer().updates[0].optimizer
    others = {"split-1/from-0": history(warming_up(0, 1)), "split-1/from-1": history(scaled(process, 2))}
    given = evidence(history(warming_up(0, 4)), others, Setup(True, chains=[(1,)]), resume=("again",))
    (finding,) = resume.judge(given).findings
    assert finding.hint.startswith("Save the optimizer's" if reads_checkpoint else "See that the resume command finds")


@pytest.mark.parametrize(("after", "hint"), [((-3, 5), "See that the resume"), ((4.01, 0), "Save every parameter")])
def test_weights_that_were_drawn_anew_are_told_from_rounded_ones(after, hint):
    process = trainer(2)
    process.updates[0].weights[0], process.updates[0].after = "other", {0: measure(*after), 1: measure(4, 1)}
    assert resumed_as(process).findings[0].hint.startswith(hint)


def test_a_resume_from_an_older_save_warns():
    assert trouble(resumed_as(trainer(3, start=1))) == {"older-checkpoint": "warn"}


def test_a_resume_that_was_asked_for_needs_a_save():
    assert trouble(resume.judge(evidence(history(trainer()), resume=("again",)))) == {"no-checkpoint": "incomplete"}


@pytest.mark.parametrize(("rate", "rule"), [(0.1, "resume-rounded"), (0.2, "resume-diverged")])
def test_rounding_on_many_ranks_hides_no_schedule_that_is_lost_later(rate, rule):
    ranks = {"rank": 0, "world": 4}
    process = scaled(trainer(start=2, **ranks), 1 + 1e-6)
    process.updates[1].schedule = [{"lr": rate}]
    others = {"split-2/from-0": history(trainer(2, **ranks)), "split-2/from-2": history(process)}
    given = evidence(history(trainer(**ranks)), others, Setup(True, chains=[(2,)]), resume=("again",))
    assert list(trouble(resume.judge(given))) == [rule]


def test_derived_resumes_are_asked_for_once_their_unbroken_run_is_there():
    setup = Setup(True, derived=Derivation(4, unbroken=Variation("Transformers")))
    first = history(trainer(loop=Loop("Transformers", 4, 1)))
    assert [run.name for run in resume.runs(evidence(first, {}, setup))] == ["derived-unbroken"]
    _, *resumes = resume.runs(evidence(first, {"derived-unbroken": first}, setup))
    assert [(run.vary.resume_after, run.vary.save_after) for run in resumes] == [(0, 2), (2, 3), (3, 0)]


def twinned(twin, nudge=1 + 1e-7):
    base = history(trainer())
    others = {"twin-base": base, "twin-base-nudged": history(scaled(trainer(), nudge)), "twin-1": history(twin)}
    return twins.judge(evidence(base, others, twins={"twin-1": WrittenTwin("other", ("train", "--other"))}))


def test_a_twin_may_differ_by_rounding_and_no_more():
    assert trouble(twinned(scaled(trainer(), 1 + 1e-6))) == {}
    result = twinned(scaled(trainer(), 4))
    assert trouble(result) == {"not-same": "fail"} and "exactly 4 times as large" in said(result)


def test_a_twin_shows_nothing_where_rounding_is_as_large_as_a_fault():
    assert trouble(twinned(trainer(), nudge=1.2)) == {"twin-unfit": "incomplete"}


@pytest.mark.parametrize(
    ("recomputed", "factor", "expected"), [(True, 1, {}), (True, 2, {"not-same": "fail"}), (False, 2, {})]
)
def test_a_derived_twin_counts_only_if_its_setting_took_effect(recomputed, factor, expected):
    base, twin = history(trainer()), scaled(trainer(), factor)
    twin.updates[0].recomputed = recomputed
    planned = DerivedTwin("checkpointing", "checkpointing on", Variation(recompute=True), 4)
    others = {"derived-twin-base": base, "derived-twin-base-nudged": base, "derived-checkpointing": history(twin)}
    result = derived_twins.judge(evidence(base, others, Setup(True, derived=Derivation(4, twins=[planned]))))
    assert trouble(result) == expected and bool(result.covered) is recomputed


@pytest.mark.parametrize(("gap", "expected"), [(1e-6, {}), (0.2, {"padding": "fail"})])
def test_padding_must_not_change_a_rows_scores(gap, expected):
    first = trainer()
    first.updates[1].padded = True
    probed = trainer(2, padding=[Padding("left", gap, True, 2.0**-23)])
    given = evidence(history(first), {"padding": history(probed)})
    assert [run.updates for run in padding.runs(given)] == [2]
    assert trouble(padding.judge(given)) == expected


@pytest.mark.parametrize(("device", "devices", "derived"), [("cpu", 0, True), ("cuda", 2, True), ("cuda", 1, False)])
def test_two_ranks_are_not_derived_on_one_gpu(device, devices, derived):
    process = trainer(loop=Loop("Transformers", 4, 1, rows=64), devices=devices)
    process.device = device
    planned = deriving.plan(Config(command=("train",)), history(process))
    assert ("ranks" in [twin.name for twin in planned.twins]) is derived
    assert ("a GPU each" in planned.left_out.get("ranks", "")) is not derived


def test_a_resume_that_was_never_compared_has_no_row():
    others = {"split-2/from-0": history(trainer(2))}
    result = resume.judge(evidence(history(trainer()), others, Setup(True, chains=[(2,)]), resume=("again",)))
    assert trouble(result) == {"not-run": "incomplete"} and not result.covered
