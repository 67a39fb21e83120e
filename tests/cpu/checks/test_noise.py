"""Twins and resumes of a command whose control differs. Each test changes one thing in a healthy history."""

import pytest
from msgspec.structs import replace

from qualification.checks import repeatable, resume, twins, unseeded
from qualification.checks.check import WrittenTwin
from qualification.checks.layout import Setup
from qualification.history.records import Process, Role, Write
from support.written import evidence, history, measure, said, scaled, trainer, trouble

ROUNDING = 1 + 1e-6
NOISY = Setup(True, chains=[(2,)], allows_noise=True)


def reordered(process):
    for update in process.updates:
        update.batch = ["other rows"]
    return scaled(process, 2)


CONTROLS = {"rounding": lambda: scaled(trainer(), ROUNDING), "arrivals": lambda: reordered(trainer())}


@pytest.mark.parametrize(("must_repeat", "expected"), [(True, {"not-repeatable": "incomplete"}), (False, {})])
def test_a_plan_may_accept_that_runs_differ_and_then_no_row_says_that_they_repeat(must_repeat, expected):
    given = evidence(history(trainer()), {"control": history(CONTROLS["rounding"]())}, must_repeat=must_repeat)
    result = repeatable.judge(given)
    assert trouble(result) == expected and bool(result.covered) is must_repeat


@pytest.mark.parametrize("keeps_its_rows", [True, False])
def test_a_control_differs_by_rounding_alone_only_if_its_later_rows_are_the_same(keeps_its_rows):
    control = CONTROLS["rounding"]()
    if not keeps_its_rows:
        control.updates[2:] = reordered(trainer(start=2)).updates
    (finding,) = repeatable.judge(evidence(history(trainer()), {"control": history(control)})).findings
    assert ("rounding alone" in finding.hint) is keeps_its_rows


def test_a_control_that_did_not_run_has_no_row():
    result = repeatable.judge(evidence(history(trainer()), {"control": None}))
    assert trouble(result) == {"not-run": "incomplete"} and not result.covered


def twinned(twin, control, base=None, setup=NOISY, **more):
    base = history(base or trainer())
    others = {"control": history(control), "twin-base": base, "twin-base-nudged": base, "twin-1": history(twin)}
    others |= {f"twin-base-{name}": history(process) for name, process in more.items()}
    return twins.judge(evidence(history(trainer()), others, setup, twins={"twin-1": WrittenTwin("other", ("other",))}))


@pytest.mark.parametrize(
    ("control", "twin", "expected"),
    [
        (ROUNDING, ROUNDING, {}),
        (ROUNDING, 1.02, {"not-same": "fail"}),
        (1.01, 1.02, {}),
        (1.01, 4, {"not-same": "fail"}),
        (2, 1, {"twin-unfit": "incomplete"}),
    ],
)
def test_the_controls_gap_is_the_floor_for_twins(control, twin, expected):
    assert trouble(twinned(scaled(trainer(), twin), scaled(trainer(), control))) == expected


def test_chance_that_came_late_in_the_control_may_come_early_in_a_twin():
    control = trainer()
    control.updates[3:] = reordered(trainer(start=3)).updates
    assert trouble(twinned(reordered(trainer()), control)) == {"twin-unfit": "incomplete"}


def test_an_older_bundle_is_not_asked_for_twins_that_it_never_made():
    result = twinned(trainer(), scaled(trainer(), ROUNDING), setup=Setup(True))
    assert not result.covered and not result.findings


def drawing(turned=False):
    process = trainer()
    for update in process.updates:
        update.noisy = True
        if turned:
            update.batch, update.gradient[0] = ["halves"], measure(-3, 1)
    return process


@pytest.mark.parametrize(("redrawn", "rule"), [(1, "not-same"), (2, "twin-unfit")])
def test_draws_excuse_a_twin_only_if_others_change_the_commands_gradient(redrawn, rule):
    result = twinned(drawing(turned=True), trainer(), drawing(), redrawn=scaled(drawing(), redrawn))
    assert list(trouble(result)) == [rule]


@pytest.mark.parametrize(("regrouped", "rule"), [(True, "twin-unfit"), (False, "not-same")])
def test_draws_that_make_the_inputs_excuse_only_a_twin_with_other_inputs(regrouped, rule):
    base, twin, redrawn = drawing(), drawing(turned=True), drawing()
    redrawn.updates[1:] = drawing(turned=True).updates[1:]
    if not regrouped:
        for ours, theirs in zip(base.updates, twin.updates, strict=True):
            theirs.batch, ours.drawn, ours.rng = ours.batch, ["torch"], {"torch": "another state"}
    assert list(trouble(twinned(twin, trainer(), base, redrawn=redrawn))) == [rule]


def test_draws_never_excuse_an_exact_factor():
    assert trouble(twinned(scaled(reordered(drawing()), 2), trainer(), drawing())) == {"not-same": "fail"}


def decaying(process, start=0):
    for number, update in enumerate(process.updates, start):
        update.schedule = [{"lr": 0.1 / (1 + number)}]
    return process


def by_chance(start, stop):
    """Its weights and moments have drifted from the unbroken run's, as in any run of such a command."""
    process = scaled(trainer(stop, start), ROUNDING)
    for update in process.updates:
        update.weights = {place: f"{digest} drifted" for place, digest in update.weights.items()}
        update.optimizer = {place: f"{digest} drifted" for place, digest in update.optimizer.items()}
        update.waiting, update.rng, update.drawn = {"1": "a critic's"}, {"torch": "state"}, ["torch"]
        del update.optimizer["1"]
    return decaying(process, start)


def resumed_as(process, control="rounding", everywhere=lambda update: None, **of_saver):
    following = replace(by_chance(2, 3).updates[0], after={})
    saver = replace(by_chance(0, 2), **{"next_update": following, "writes": [Write(2, [], 0, 99)], **of_saver})
    first, second = decaying(trainer()), decaying(CONTROLS[control]())
    for update in (*first.updates, *second.updates):
        update.rng, update.drawn = {"torch": "state"}, ["torch"]
    for update in (*first.updates, *second.updates, *saver.updates, following):
        everywhere(update)
    others = {"control": history(second), "split-2/from-0": history(saver), "split-2/from-2": history(process)}
    return resume.judge(evidence(history(first), others, NOISY, resume=("again",)))


@pytest.mark.parametrize("control", CONTROLS)
def test_a_resume_that_has_the_savers_state_passes(control):
    result = resumed_as(scaled(by_chance(2, 4), ROUNDING), control)
    assert not result.findings and "with the process that saved" in result.covered
    assert ("batch" in result.covered) is (control == "rounding")


@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize(
    ("update", "field", "value", "link"),
    [
        (0, "optimizer", {}, "optimizer"),
        (0, "waiting", {}, "optimizer"),
        (0, "schedule", [{"lr": 0.5}], "schedule"),
        (1, "schedule", [{"lr": 0.5}], "schedule"),
    ],
)
def test_lost_state_shows_without_a_control(control, update, field, value, link):
    process = by_chance(2, 4)
    setattr(process.updates[update], field, value)
    (finding,) = resumed_as(process, control).findings
    assert finding.rule == "training.resume-diverged" and finding.where.startswith(link)


@pytest.mark.parametrize(("factor", "expected"), [(1, {}), (2, {"resume-diverged": "fail"})])
def test_a_lost_generator_counts_if_it_changes_the_gradient(factor, expected):
    process = scaled(by_chance(2, 4), factor)
    process.updates[0].rng = {"torch": "another"}
    result = resumed_as(process)
    assert trouble(result) == expected and all(finding.where.startswith("rng") for finding in result.findings)


@pytest.mark.parametrize("update", [0, 1])
@pytest.mark.parametrize(("control", "expected"), [("rounding", {"resume-diverged": "fail"}), ("arrivals", {})])
def test_other_rows_count_only_if_the_controls_were_the_same(update, control, expected):
    process = by_chance(2, 4)
    process.updates[update:] = reordered(by_chance(2 + update, 4)).updates
    assert trouble(resumed_as(process, control)) == expected


@pytest.mark.parametrize(("called", "expected"), [([0, 1], {"resume-diverged": "fail"}), ([0], {})])
def test_a_frozen_layer_that_a_resume_loses_counts_if_it_is_used(called, expected):
    def freeze(update):
        update.frozen, update.called, update.weights[1] = [1], called, "frozen"

    process = reordered(by_chance(2, 4))
    process.updates[0].weights[1] = "drawn anew"
    result = resumed_as(process, "arrivals", freeze)
    assert trouble(result) == expected and "a frozen layer" in " ".join(result.not_shown)


def test_a_rate_that_stood_still_in_two_runs_may_fall_in_a_third():
    process = by_chance(2, 4)
    process.updates[0].schedule = [{"lr": 1.0}]
    assert not resumed_as(process, "arrivals", lambda update: setattr(update, "schedule", [{"lr": 1.0}])).findings


def test_a_row_names_no_link_that_was_not_seen():
    process = by_chance(2, 4)
    for update in process.updates:
        update.batch = []
    result = resumed_as(process, "rounding", lambda update: setattr(update, "batch", []))
    assert "gradient" in result.covered and "batch" not in result.covered and "buffers" not in result.covered


def test_other_rows_count_where_the_savers_gradient_was_not_seen():
    following = replace(by_chance(2, 3).updates[0], after={}, gradient={})
    result = resumed_as(reordered(by_chance(2, 4)), next_update=following)
    assert result.findings[0].where == "batch" and "update 3 is the first" in said(result)


def test_the_resume_of_steps_by_hand_is_incomplete():
    result = resumed_as(by_chance(2, 4), "rounding", lambda update: setattr(update, "schedule", []))
    assert trouble(result) == {"examined-nothing": "incomplete"}


def test_a_resume_from_an_older_save_or_from_nothing_is_told_apart():
    assert trouble(resumed_as(by_chance(1, 3))) == {"older-checkpoint": "warn"}
    assert "initial weights" in said(resumed_as(by_chance(0, 2)))


@pytest.mark.parametrize("of_saver", [{"writes": []}, {"next_update": None}])
def test_a_saver_that_did_not_save_or_go_on_blames_no_resume(of_saver):
    result = resumed_as(trainer(2), **of_saver)
    assert trouble(result) == {"examined-nothing": "incomplete"} and not result.covered


@pytest.mark.parametrize(("factor", "expected"), [(1, {}), (2, {"unseeded": "warn"})])
def test_the_seeds_that_qualify_fills_in_must_change_nothing_if_the_program_has_one(factor, expected):
    seeding = trainer(more={"seeded": [{"generator": "torch", "is_late": False}]})
    others = {"other-filled-seeds": history(scaled(trainer(), factor))}
    given = evidence(
        history(seeding, Process([Role.SAMPLER])), others, Setup(True, tries_other_seeds=True, started_cold=True)
    )
    result = unseeded.judge(given)
    assert unseeded.has_a_seed(given) and trouble(result) == expected
    assert ("any generator in the sampler" in said(result)) is bool(expected)


@pytest.mark.parametrize(("reseeded", "expected"), [((), False), (("--seed", "2"), True)])
def test_a_seed_that_comes_after_the_first_draws_counts_only_if_the_command_gives_it(reseeded, expected):
    late = trainer(more={"seeded": [{"generator": "torch", "is_late": True}]})
    assert unseeded.has_a_seed(evidence(history(late), reseeded=reseeded)) is expected


@pytest.mark.parametrize(("started_cold", "expected"), [(True, {}), (False, {"not-repeatable": "incomplete"})])
def test_a_control_that_was_given_up_counts_if_neither_seeds_nor_a_warm_start_explain_it(started_cold, expected):
    setup = Setup(True, tries_other_seeds=True, started_cold=started_cold)
    given = evidence(history(trainer()), {"other-filled-seeds": history(trainer())}, setup)
    assert trouble(unseeded.judge(given)) == expected
