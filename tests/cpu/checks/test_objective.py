"""The ledger's experiments on trainers that were written without sight of them, in the test's own process."""

import pytest

from qualification.checks.objective.stated import Stated
from qualification.probes.observer.settings import PLANTED
from support.experimented import KINDS, examined, results, trouble
from support.observed import TRAINERS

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
        pytest.param(style, kind, marks=() if kind in CORE else (pytest.mark.slow, pytest.mark.long))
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


@pytest.mark.parametrize(("style", "kind"), kinds(faulty=True))
def test_a_fault_is_found_by_its_own_rule(tmp_path, style, kind):
    found = judged(tmp_path, style, kind)
    assert trouble(found).keys() & set(KINDS[style][kind]["rules"]), said(found)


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


@pytest.mark.parametrize(("habit", "expected"), [("right-sign", {}), ("wrong-sign", {"training.wrong-reward": "fail"})])
def test_planted_rewards_give_a_signal_and_show_its_sign(tmp_path, habit, expected):
    found = judged(tmp_path, "habits", "never-right", habit, reward="habits:grade", experiments=(PLANTED,))
    assert trouble(found) == expected and "a planted reward was added" in found["objective"].not_shown[0]


@pytest.mark.parametrize("kind", ["healthy", "one-label", "no-stop-at-all", "turn-end-masked"])
def test_a_turns_terminator_must_be_trained(tmp_path, kind):
    expected = {"training.stop-untrained": "fail"} if kind == "turn-end-masked" else {}
    assert trouble(judged(tmp_path, "chat", kind, updates=6)) == expected
