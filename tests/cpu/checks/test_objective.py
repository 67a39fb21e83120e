"""The ledger's experiments on trainers that were written without sight of them, in the test's own process."""

import copy
from dataclasses import replace

import pytest

from qualification.checks.check import Ending
from qualification.checks.objective.stated import Stated
from qualification.core import rules
from qualification.history.records import Observed
from qualification.history.samples import Mark
from qualification.probes.observer.settings import PLANTED
from support.experimented import KINDS, examined, results, trouble
from support.observed import TRAINERS

long = (pytest.mark.slow, pytest.mark.long)
GRPO = "grpo: baseline over 4 replies to a prompt, divided by their deviation; clip 0.2 and 0.28; token mean; k3 KL at 0.05"
# By kind, a part of its line. These come from the trainers' own constants.
MEASURED = {
    "grpo": GRPO,
    "adapter": GRPO,
    "bfloat16": GRPO,
    "last-token-cut": GRPO,
    "random-reward": GRPO,
    "entropy-bonus": f"{GRPO}; an entropy bonus",
    "k2": "k2 KL at 0.05",
    "kl-in-reward": "KL in the reward",
    "batch-baseline": "advantages centred over each rollout",
    "sample-mean": "mean over each reply's tokens",
    "constant-divisor": "not scaled; clip 0.2 and 0.28; sum over tokens",
    "sequence-ratio": "one ratio for the whole reply, clipped",
    "unclipped": "a ratio without a clip",
    "reinforce": "no ratio, so no clip acts",
    "cispo": "a ratio capped at 1.28",
    "dppo-tv": "dppo-tv: ",
    "dppo-kl": "dppo-kl: ",
    "distilled": "drawn towards a teacher",
    "ppo": "ppo: a critic's advantages, whitened over each rollout; clip 0.2 and 0.2; token mean; KL in the reward",
    "recipe-ppo": "clip 0.2 and 0.2, against the sampler's scores",
    "recipe-dppo": "importance weights truncated at 0.5 and 2",
    "recipe-flow-dppo": "flow-dppo: a critic's advantages, whitened over each rollout; gate at a KL of 0.01",
    "fused": "clip 0.2 and 0.2",
    "packed": "clip 0.2 and 0.2",
}
# One fault for each rule, and the healthy kinds that are nearest to them. The others are in the long suite.
CORE = {
    *("ppo", "fused", "random-reward", "prompt-cut", "padding-attended", "stop-masked", "paid-alike", "forked-twins"),
    *("sync-skips-head", "old-shifted", "answers-tiled", "groups-too-wide", "kl-subtracted", "reference-aliased"),
    "shared-trunk-values-unmasked",
}


def kinds(faulty):
    return [
        pytest.param(style, kind, marks=() if kind in CORE else long)
        for style, of_style in KINDS.items()
        for kind, known in of_style.items()
        if bool(known["rules"]) == faulty and "ranks" not in known
    ]


def judged(folder, script, *arguments, lag=0, **settings):
    return results(examined(folder, TRAINERS / f"rl/{script}.py", *arguments, **settings), lag=lag)


def said(found):
    return " ".join(finding.message for result in found.values() for finding in result.findings)


@pytest.mark.parametrize(("style", "kind"), kinds(faulty=False))
def test_a_healthy_trainer_raises_no_alarm_and_is_read_back(tmp_path, style, kind):
    known = KINDS[style][kind]
    found = judged(tmp_path, style, kind, lag=known.get("lag", 0))
    assert trouble(found).items() <= dict.fromkeys(known.get("may_warn", ()), "warn").items(), said(found)
    assert found["ratio"].covered and MEASURED.get(kind, "") in found["objective"].covered
    assert kind != "distilled" or "taken for a teacher" in found["reference"].not_shown[0]


@pytest.mark.parametrize(("style", "kind"), kinds(faulty=True))
def test_a_fault_is_found_by_its_own_rule(tmp_path, style, kind):
    found = judged(tmp_path, style, kind)
    assert trouble(found).keys() & set(KINDS[style][kind]["rules"]), said(found)


@pytest.mark.parametrize(("kind", "expected"), [("sound", []), ("mixed", [("training.wrong-group", "fail")])])
def test_prompts_that_are_shuffled_anew_do_not_make_the_rewards_seem_random(tmp_path, kind, expected):
    result = judged(tmp_path, "reshuffled", kind)["rewards and groups"]
    assert result.covered and [(finding.rule, finding.verdict) for finding in result.findings] == expected


@pytest.fixture(scope="module")
def grpo(tmp_path_factory):
    return examined(tmp_path_factory.mktemp("grpo"), TRAINERS / "rl/grouped.py", "grpo")


def test_a_run_that_is_as_its_plan_states_passes(grpo):
    parameters = {"clip_low": 0.2, "clip_high": 0.28, "kl": 0.05, "normalise": True, "group": 4, "anchor": "old"}
    found = results(grpo, Stated("GRPO", "token-mean", parameters))
    assert (found["objective"].covered, trouble(found)) == (GRPO, {})


@pytest.mark.parametrize(
    ("stated", "where", "measured"),
    [
        (Stated("flow-dppo"), "definition", "grpo"),
        (Stated("dppo"), "definition", "grpo"),
        (Stated("grpo", "sample"), "reduction", "token mean"),
        (Stated("grpo", parameters={"clip": 0.2}), "clip_high", "0.28"),
        (Stated("grpo", parameters={"clip_low": 0.22}), "clip_low", "0.2"),
        (Stated("grpo", parameters={"dual_clip": 3}), "dual_clip", "none"),
        (Stated("grpo", parameters={"kl": 0.1}), "kl", "0.05"),
        (Stated("grpo", parameters={"kl": 0}), "kl", "a KL term"),
        (Stated("grpo", parameters={"normalise": False}), "normalise", "divided by their group's deviation"),
        (Stated("grpo", parameters={"anchor": "rollout"}), "anchor", "old"),
        (Stated("grpo", parameters={"group": 8}), "group", "4"),
    ],
)
def test_a_run_that_differs_from_its_plan_fails_with_both_values(grpo, stated, where, measured):
    (finding,) = results(grpo, stated)["objective"].findings
    assert (finding.rule, finding.verdict, finding.where) == ("training.wrong-objective", "fail", where)
    assert finding.expected in finding.message and finding.message.endswith(measured)


def test_a_stated_parameter_that_cannot_be_measured_is_incomplete(grpo):
    found = results(grpo, Stated("async-grpo", parameters={"min_p": 0.001}))
    assert trouble(found)["training.objective-unmeasured"] == "incomplete"


def test_the_report_gets_a_group_and_the_clips_edges(grpo):
    figures = results(grpo)["objective"].figures
    (weights,) = figures.bars.series.values()
    assert len(weights) == 4 and abs(sum(weights)) < 0.02 and figures.scatter.edges == [0.8, 1.28]
    up, down = figures.scatter.points.values()
    assert all(abs(y - x * (x < 1.28)) < 0.02 for x, y in up) and all(abs(y + x * (x > 0.8)) < 0.02 for x, y in down)


@pytest.mark.parametrize("draws", ["multinomial", "exponential", "gumbel"])
def test_each_way_to_draw_is_followed_also_past_a_stop(tmp_path, draws):
    found = judged(tmp_path, "habits", draws)
    assert trouble(found) == {} and found["schedule's length"].covered and found["stop tokens"].covered
    assert "divided by their deviation; no ratio, so no clip acts; token mean; no KL" in found["objective"].covered


@pytest.mark.parametrize(
    ("habits", "rule", "verdict"),
    [
        ("gumbel wrong-rows", "wrong-reward", "fail"),
        ("wrong-stop", "stop-untrained", "fail"),
        ("wrong-mean", "wrong-objective", "warn"),
        ("wrong-schedule", "schedule-ends", "warn"),
        ("never-right", "no-signal", "incomplete"),
    ],
)
def test_a_short_loop_with_one_mistake(tmp_path, habits, rule, verdict):
    found = trouble(judged(tmp_path, "habits", *habits.split()))
    assert found == {f"training.{rule}": verdict}


def test_a_random_reward_is_not_taken_for_a_misplaced_one(tmp_path):
    found = judged(tmp_path, "habits", "noisy")
    assert trouble(found) == {} and "the rewards are random" in found["rewards and groups"].not_shown[0]


@pytest.mark.parametrize(
    "habit", ["python-seeded", pytest.param("numpy-seeded", marks=long), pytest.param("torch-seeded", marks=long)]
)
def test_nor_is_one_that_is_seeded_in_each_step(tmp_path, habit):
    found = judged(tmp_path, "habits", habit)
    assert trouble(found) == {} and "the rewards are random" in found["rewards and groups"].not_shown[0]


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("habits", "verdict", "words"),
    [
        ("by-position", "warn", "looks answers up by position"),
        ("by-position wrong-shuffle", "fail", "another order"),
        ("by-position wrong-tiling", "fail", "when replies to one prompt changed places, "),
        ("hashed wrong-rows", "fail", "another weight"),
        ("wrong-token wrong-rows", "warn", "may also come from the trained tokens that were not sampled"),
    ],
)
def test_a_misplaced_reward_fails_unless_something_else_would_look_the_same(tmp_path, habits, verdict, words):
    result = judged(tmp_path, "habits", *habits.split())["rewards and groups"]
    (finding,) = result.findings
    assert (finding.rule, finding.verdict) == ("training.wrong-reward", verdict) and words in finding.message


def changed(found, name, change):
    """The same evidence, in which `change` has been given a copy of one run's ending."""
    ending = change(copy.deepcopy(found.ending(name)))
    return replace(found, read_ending=lambda run, _: ending if run == name else found.ending(run), _endings={})


def test_a_token_that_was_not_sampled_leaves_the_rewards_checked(grpo):
    def with_another_target(ending):
        rows = (row for batch in ending.history.ranks[0].batches for row in batch.rows)
        row = next(row for row in rows if any(mark is Mark.LOWERED for mark, _ in row.marks))
        row.marks[:] = [(Mark.OTHER_LOWERED if mark is Mark.LOWERED else mark, size) for mark, size in row.marks]
        return ending

    found = results(changed(grpo, "continuous", with_another_target))
    assert trouble(found) == {"training.not-sampled": "fail"} and found["rewards and groups"].covered


@pytest.mark.parametrize("name", ["ledger", "ledger-changed"])
@pytest.mark.parametrize("rule", [rules.HARNESS_ERROR, rules.NOT_RUN.of("training")], ids=["broke", "not made"])
def test_a_run_of_the_ledger_that_qualify_lost_is_incomplete(grpo, name, rule):
    lost = changed(grpo, name, lambda _: Ending(Observed(), rule("log", "it was lost")))
    assert trouble(results(lost)) == {rule.id: "incomplete"}


def test_one_that_the_command_did_not_finish_is_listed(grpo):
    problem = rules.CRASHED.of("training")("log", "it crashed")
    found = results(changed(grpo, "ledger-changed", lambda _: Ending(Observed(), problem)))
    assert trouble(found) == {} and "did not finish" in found["objective"].not_shown[0]


@pytest.mark.slow
@pytest.mark.long
def test_a_clip_is_not_shown_by_one_step_without_a_ratio(tmp_path):
    found = examined(tmp_path, TRAINERS / "rl/grouped.py", "reinforce")
    for stated in (Stated("ppo"), Stated("flow-dppo"), Stated("dppo-tv"), Stated("grpo", parameters={"clip": 0.2})):
        (finding,) = results(found, stated)["objective"].findings
        assert finding.rule == "training.objective-unmeasured" and "no step comes between" in finding.message
    assert trouble(results(found, Stated("dppo"))) == {"training.wrong-objective": "fail"}
    assert trouble(results(found, Stated("grpo", "token-mean", {"group": 4}))) == {}


@pytest.mark.slow
@pytest.mark.long
def test_a_far_reference_with_a_large_coefficient_does_not_pass_as_a_teacher(tmp_path):
    found = examined(tmp_path, TRAINERS / "rl/grouped.py", "reference-unloaded-heavy")
    assert trouble(results(found)) == {"training.wrong-reference": "warn"}
    assert trouble(results(found, Stated("ppo", parameters={"kl": 4})))["training.wrong-reference"] == "fail"


@pytest.mark.slow
@pytest.mark.long
def test_only_a_resumed_optimizer_excuses_a_far_reference(tmp_path):
    def resumed(ending):
        updates = ending.history.ranks[0].updates
        updates[0].optimizer = updates[-1].optimizer
        return ending

    found = examined(tmp_path, TRAINERS / "rl/grouped.py", "reference-unloaded-adagrad")
    assert trouble(results(found)) == {"training.wrong-reference": "fail"}
    found = results(changed(found, "continuous", resumed))
    assert trouble(found) == {} and "as after a resume" in found["reference"].not_shown[0]


@pytest.mark.parametrize(("habit", "expected"), [("right-sign", {}), ("wrong-sign", {"training.wrong-reward": "fail"})])
def test_planted_rewards_give_a_signal_and_show_its_sign(tmp_path, habit, expected):
    found = judged(tmp_path, "habits", "never-right", habit, reward="habits:grade", experiments=(PLANTED,))
    assert trouble(found) == expected and "a planted reward was added" in found["objective"].not_shown[0]


@pytest.mark.parametrize("kind", ["healthy", "one-label", "no-stop-at-all", "turn-end-masked"])
def test_a_turns_terminator_must_be_trained(tmp_path, kind):
    expected = {"training.stop-untrained": "fail"} if kind == "turn-end-masked" else {}
    assert trouble(judged(tmp_path, "chat", kind, updates=6)) == expected
