"""The oracle against worked values, literal restatements of its formulas, and finite differences."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qualification.oracle import advantages, divergences, gaussian, policy


def close(actual, expected):
    """Worked values have six decimals."""
    assert_allclose(actual, expected, rtol=0, atol=1e-6)


def log_softmax(logits):
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def sampled(batch, logits):
    return np.take_along_axis(log_softmax(logits / batch["temperature"]), batch["tokens"][..., None], -1)[..., 0]


def check_gradient(function, point, gradient):
    """Central differences along random directions, which see every element at the cost of a few evaluations."""
    assert gradient.shape == point.shape and gradient.any()
    for direction in np.random.default_rng(1).normal(size=(4, *point.shape)):
        difference = (function(point + 1e-6 * direction) - function(point - 1e-6 * direction)) / 2e-6
        assert difference == pytest.approx((gradient * direction).sum(), rel=1e-6, abs=1e-7)


def two_tokens(new, old=0.5, rollout=0.5, advantage=1.0, mask=1.0):
    """A policy batch in which token 0 of two is sampled, with these probabilities."""
    new, old, rollout, advantage, mask = np.broadcast_arrays(np.atleast_2d(new), old, rollout, advantage, mask)
    return {
        "logits": np.log(np.stack([new, 1 - new], -1)),
        "old_logits": np.log(np.stack([old, 1 - old], -1)),
        "rollout_logprobs": np.log(rollout),
        "tokens": np.zeros(new.shape, dtype=int),
        "advantages": advantage,
        "mask": mask,
        "temperature": 1.0,
    }


@pytest.fixture(scope="module")
def batch():
    """Enough drift to reach every branch, with one empty row and one that the sampler got badly wrong."""
    rng = np.random.default_rng(0)
    shape = (8, 64)
    old = 1.5 * rng.normal(size=(*shape, 4))
    result = {
        "logits": old + rng.choice([0.05, 0.4, 1.5], size=(*shape, 1)) * rng.normal(size=old.shape),
        "old_logits": old,
        "tokens": rng.integers(4, size=shape),
        "mask": (rng.random(shape) < 0.8).astype(float),
        "advantages": rng.normal(size=shape),
        "temperature": 0.8,
    }
    result["mask"][0] = 0
    noise = rng.choice([0.1, 1.2], p=[0.85, 0.15], size=shape) * rng.normal(size=shape)
    noise[1] -= 2
    result["rollout_logprobs"] = np.minimum(sampled(result, old) + noise, -0.01)
    result |= {key: 0.4 * rng.normal(size=shape) for key in ("values", "old_values", "returns")}
    return result | {key: -4 * rng.random(shape) for key in ("logprobs", "ref_logprobs")}


# Literal per-token losses of `c`, the sampled tokens' log-probabilities. What they read from the batch stays put
# while `c` is perturbed, which is how a stopped gradient is expressed.


def clipped(batch, ratio, low, high, dual):
    a = batch["advantages"]
    loss = np.maximum(-a * ratio, -a * np.clip(ratio, 1 - low, 1 + high))
    return np.where(a < 0, np.minimum(loss, -a * dual), loss) if dual else loss


def anchored(batch, anchor):
    return batch["rollout_logprobs"] if anchor == "rollout" else sampled(batch, batch["old_logits"])


def literal_ppo(batch, c, clip_low=0.2, clip_high=0.2, dual_clip=0.0, anchor="rollout"):
    return clipped(batch, np.exp(c - anchored(batch, anchor)), clip_low, clip_high, dual_clip)


def literal_dppo(batch, c, **clips):
    weight = np.clip(np.exp(anchored(batch, "old") - batch["rollout_logprobs"]), 0.5, 2)
    return weight * literal_ppo(batch, c, anchor="old", **clips)


def literal_flow_dppo(batch, c):
    a, p = batch["advantages"], anchored(batch, "old")
    new, old = (log_softmax(batch[key] / batch["temperature"]) for key in ("logits", "old_logits"))
    frozen = np.exp(sampled(batch, batch["logits"]) - p)
    outward = ((a > 0) & (frozen > 1)) | ((a < 0) & (frozen < 1))
    return -a * np.where(outward & ((np.exp(old) * (old - new)).sum(-1) > 0.01), frozen, np.exp(c - p))


def literal_dppo_tv(batch, c, delta_low=0.15, delta_high=0.15, cap=1e4, anchor="old"):
    a, p, q = batch["advantages"], np.exp(anchored(batch, anchor)), np.exp(sampled(batch, batch["logits"]))
    return -a * np.minimum(q / p, cap) * c * ~np.where(a > 0, q - p > delta_high, p - q > delta_low)


def literal_dppo_kl(batch, c, delta_low=0.05, delta_high=0.05, cap=1e4, anchor="old"):
    a, p, q = batch["advantages"], np.exp(anchored(batch, anchor)), np.exp(sampled(batch, batch["logits"]))
    k = p * np.log(p / q) + (1 - p) * np.log((1 - p + 1e-8) / (1 - q + 1e-8))
    return -a * np.minimum(q / p, cap) * c * ~np.where(a > 0, (k > delta_high) & (q > p), (k > delta_low) & (q < p))


def literal_async_grpo(batch, c, on_policy_ratio=True, dual_clip=0.0, weight_low=0.0, min_p=0.001):
    frozen, old, g = sampled(batch, batch["logits"]), anchored(batch, "old"), batch["rollout_logprobs"]
    p = frozen if on_policy_ratio else old
    keep = ~((batch["advantages"] > 0) & (np.exp(frozen) < min_p))
    errors = (np.exp(abs(old - g)) * batch["mask"]).sum(1) / np.maximum(batch["mask"].sum(1), 1)
    weight = (errors <= 2)[:, None] * keep * np.clip(np.exp(p - g), weight_low, 5)
    return weight * clipped(batch, np.exp(c - p), 0.2, 0.28, dual_clip)


LOSSES = [
    (policy.ppo, literal_ppo, {}),
    (policy.ppo, literal_ppo, {"clip_low": 0.1, "clip_high": 0.3, "dual_clip": 2.0, "anchor": "old"}),
    (policy.ppo, literal_ppo, {"clip_low": 1.0, "dual_clip": 1.1}),
    (policy.dppo, literal_dppo, {}),
    (policy.dppo, literal_dppo, {"dual_clip": 2.0}),
    (policy.flow_dppo, literal_flow_dppo, {}),
    (policy.dppo_tv, literal_dppo_tv, {}),
    (policy.dppo_tv, literal_dppo_tv, {"delta_low": 0.05, "cap": 3.0, "anchor": "rollout"}),
    (policy.dppo_kl, literal_dppo_kl, {}),
    (policy.dppo_kl, literal_dppo_kl, {"delta_high": 0.2, "cap": 3.0, "anchor": "rollout"}),
    (policy.async_grpo, literal_async_grpo, {}),
    (policy.async_grpo, literal_async_grpo, {"on_policy_ratio": False, "dual_clip": 2.0, "weight_low": 0.5}),
    (policy.async_grpo, literal_async_grpo, {"min_p": 0.0}),
]
DIVERGENCES = [
    (divergences.categorical_kl, "logits", {}),
    (divergences.categorical_kl, "logits", {"reverse": True}),
    (divergences.k1, "logprobs", {}),
    (divergences.k2, "logprobs", {}),
    (divergences.k3, "logprobs", {}),
    (divergences.k3, "logprobs", {"clamp": 2.0}),
]
VALUE_LOSS = (policy.value_loss, "values", {"factor": 0.5})


@pytest.mark.parametrize(("function", "literal", "options"), LOSSES)
def test_policy_loss_matches_its_literal_form(batch, function, literal, options):
    def total(logits):
        return (batch["mask"] * literal(batch, sampled(batch, logits), **options)).sum()

    answer = function(batch, reduction="sum", **options)
    assert answer.value.shape == ()
    assert_allclose(answer.value, total(batch["logits"]), rtol=1e-11)
    check_gradient(total, batch["logits"], answer.gradient)
    assert all(answer.branches.values()), answer.branches


@pytest.mark.parametrize(("function", "key", "options"), [*DIVERGENCES, VALUE_LOSS])
def test_gradient_matches_finite_differences(batch, function, key, options):
    answer = function(batch, **options)
    check_gradient(lambda x: function(batch | {key: x}, **options).value.sum(), batch[key], answer.gradient)
    assert all(answer.branches.values()), answer.branches


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("junk", [1e300, -np.inf, np.nan])
def test_masked_positions_have_no_effect(batch, junk):
    dirty = {key: np.copy(value) for key, value in batch.items()}
    for key in dirty.keys() - {"mask", "temperature"}:
        dirty[key][batch["mask"] == 0] = 10**9 if key == "tokens" else junk
    for function, _, options in [*LOSSES, *DIVERGENCES, VALUE_LOSS, (advantages.whiten, None, {})]:
        actual, expected = function(dirty, **options), function(batch, **options)
        assert_array_equal(actual.value, expected.value)
        assert_array_equal(actual.gradient, expected.gradient)
        assert actual.branches == expected.branches
    errors = [policy.logprob_errors(b["logprobs"], b["ref_logprobs"], b["mask"]) for b in (dirty, batch)]
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    ("reduction", "expected"), list(zip(policy.REDUCTIONS, [8 / 3, 10 / 4, 10 / 3, 4, 10 / 3, 10], strict=True))
)
def test_reductions(reduction, expected):
    case = two_tokens(0.5, advantage=[[-1.0, -3], [-6, -9], [-9, -9]], mask=[[1.0, 1], [1, 0], [0, 0]])
    answer = policy.ppo(case, reduction=reduction)
    close(answer.value, expected)
    check_gradient(
        lambda x: policy.ppo(case | {"logits": x}, reduction=reduction).value, case["logits"], answer.gradient
    )
    assert policy.ppo(case | {"mask": np.zeros((3, 2))}, reduction=reduction).value == 0


@pytest.mark.parametrize("options", [{"reduction": "mean"}, {"anchor": "new"}, {"dual_clip": 0.5}])
def test_meaningless_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        policy.ppo(two_tokens(0.5), **options)


@pytest.mark.parametrize(
    ("case", "loss", "fired"),
    [
        ((0.32, 0.3, 0.1, 1.0), -2.133333, {"A>0 free", "weight high"}),
        ((0.75, 0.8, 0.9, -1.0), 0.833333, {"A<0 free", "weight free"}),
        ((0.4, 0.8, 0.1, -1.0), 1.6, {"A<0 clipped", "weight high"}),
    ],
)
def test_decoupled_worked_values(case, loss, fired):
    answer = policy.dppo(two_tokens(*case))
    close(answer.value, loss)
    assert {name for name, number in answer.branches.items() if number} == fired
    assert answer.gradient.any() == ("A<0 clipped" not in fired)


@pytest.mark.parametrize(
    ("token", "advantage", "blocked"), [(0, 1, True), (1, -1, True), (0, -1, False), (1, 1, False)]
)
def test_gate_worked_values(token, advantage, blocked):
    case = two_tokens(0.9, advantage=advantage) | {"tokens": [[token]]}
    close(divergences.categorical_kl(case).value, 0.510826)
    answer = policy.flow_dppo(case, delta=0.05)
    close(answer.value, -advantage * (1.8, 0.2)[token])
    assert answer.gradient.any() != blocked


def test_gate_passes_identical_policies():
    case = two_tokens(0.25, 0.25) | {"tokens": [[1]]}
    assert divergences.categorical_kl(case).value == 0
    close(policy.flow_dppo(case).gradient, [[[0.25, -0.25]]])


def test_gate_against_clip():
    old = [[0.1, 0.1], [0.4, 0.2]]
    case = two_tokens([[0.9, 0.9], [0.2, 0.5]], old, old, [[1.0], [-1.0]], [[1.0, 0], [1, 1]])
    close(policy.flow_dppo(case).value, -3.75)
    close(policy.ppo(case).value, 0.225)


def test_categorical_gate_passes_at_its_threshold():
    case = two_tokens(0.9)
    assert policy.flow_dppo(case, delta=divergences.categorical_kl(case).value.item()).branches["A>0 free"] == 1


def test_proof_recipe_vector():
    trainer, rollout = np.array([[-1.1, -7.5, -2]]), np.array([[-1.0, -8, -4]])
    case = two_tokens(np.exp(trainer), np.exp(trainer), np.exp(rollout))
    close(policy.async_grpo(case, min_p=0.0, error_threshold=0.0).value, -2.517853)
    answer = policy.async_grpo(case, error_threshold=0.0)
    close(answer.value, -1.968279)
    close(answer.gradient[..., 0], -np.array([0.904837, 0, 5]) / 3 * (1 - np.exp(trainer)))
    assert policy.async_grpo(case).branches["sequence dropped"] == 3  # its error, 3.38, is over the default 2
    assert policy.logprob_errors(trainer, rollout, case["mask"]) == pytest.approx(
        {
            "token_mult_prob_error": 3.380983,
            "gen_kl_error": 1.514205,
            "policy_kl_error": 0.415679,
            "js_divergence_error": 0.155320,
            "sampling_importance_ratio": 2.517853,
            "approx_entropy": 9.379614,
        },
        abs=1e-6,
    )
    assert policy.logprob_errors([-15], [-5], [1])["js_divergence_error"] == pytest.approx(4.31, abs=0.005)


def test_dropped_sequence_leaves_the_denominator():
    close(policy.async_grpo(two_tokens(0.5, rollout=[[0.5], [0.1]])).value, -1)


def test_overflowing_weight_is_zero():
    assert policy.async_grpo(two_tokens(0.5) | {"rollout_logprobs": [[-1e4]]}, error_threshold=0.0).value == 0


def test_value_loss_matches_its_literal_form(batch):
    values, old, returns = batch["values"], batch["old_values"], batch["returns"]
    loss = np.maximum((old + np.clip(values - old, -0.2, 0.2) - returns) ** 2, (values - returns) ** 2)
    close(policy.value_loss(batch, reduction="sum").value, (loss * batch["mask"]).sum())


def test_divergence_values():
    case = {"logprobs": [[-1.0]], "ref_logprobs": [[-4.0]], "mask": [[1.0]]}
    close([k(case).value.item() for k in (divergences.k1, divergences.k2, divergences.k3)], [3, 4.5, 2 + math.exp(-3)])
    assert divergences.k3(case, clamp=1.0).value == 1
    close(divergences.categorical_kl(two_tokens(0.5, 0.9), reverse=True).value, 0.510826)


def test_gaussian_step():
    close(gaussian.sigma([1.0, 0.5], [0.75, 0.25], 0.7), [3.5, 0.35])
    close(gaussian.log_density([[[2.0, 0.0]]], [[[0.0, 0.0]]], [2.0]), [[-0.25 - math.log(8 * math.pi) / 2]])


@pytest.mark.parametrize("add_kl_coefficient", [True, False])
def test_gaussian_gradient(add_kl_coefficient):
    rng = np.random.default_rng(0)
    old, samples, drift = rng.normal(size=(3, 32, 3, 4))
    case = {"levels": [1.0, 0.7, 0.4], "next_levels": [0.7, 0.4, 0.1], "advantages": rng.normal(size=32)}
    case |= {"means": old + 0.004 * drift, "old_means": old, "samples": samples}
    case["old_logprobs"] = gaussian.log_density(samples, old, gaussian.sigma(case["levels"], case["next_levels"], 0.7))

    def answer(means):
        return gaussian.flow_dppo_gaussian(case | {"means": means}, add_kl_coefficient=add_kl_coefficient)

    check_gradient(lambda means: answer(means).value, case["means"], answer(case["means"]).gradient)
    assert all(answer(case["means"]).branches.values())


def test_gaussian_gate_blocks_at_its_threshold_and_zeroes_the_loss():
    case = {"means": [[[1.0, 0.0]]], "old_means": [[[0.0, 0.0]]], "samples": [[[1.0, 0.0]]], "advantages": [1.0]}
    case |= {"levels": [0.5], "next_levels": [0.25], "old_logprobs": [[-math.log(2 * 0.35 * math.sqrt(2 * math.pi))]]}
    assert gaussian.flow_dppo_gaussian(case, delta=0.25, add_kl_coefficient=False).value == 0
    close(gaussian.flow_dppo_gaussian(case, delta=0.26, add_kl_coefficient=False).value, -2)
    assert gaussian.flow_dppo_gaussian(case, delta=2.04).value == 0  # 0.25 / 0.35^2 = 2.0408
    close(gaussian.flow_dppo_gaussian(case, delta=2.05).value, -2)


def test_gae_and_whitening():
    case = {"rewards": [1.0], "values": np.array([[0.2, -0.1, 0.4, 1e300]]), "lengths": [3]}
    raw = advantages.gae(case).value
    close(raw, [[0.7165, 1.07, 0.6, 0]])
    close((raw + case["values"])[0, :3], [0.9165, 0.97, 1.0])
    close(advantages.gae(case, gamma=0.5, lam=1.0).value, [[0.05, 0.6, 0.6, 0]])
    close(advantages.whiten({"advantages": raw, "mask": [[1, 1, 1, 0]]}).value, [[-0.322770, 1.121523, -0.798753, 0]])
    close(advantages.whiten({"advantages": [[0, 2]], "mask": [[1, 1]]}, eps=3.0, unbiased=False).value, [[-0.5, 0.5]])
    with pytest.raises(ValueError, match="unmasked"):
        advantages.whiten({"advantages": raw, "mask": [[0, 0, 0, 0]]})


@pytest.mark.parametrize(
    ("function", "options", "rewards", "expected"),
    [
        (advantages.group, {}, [0, 0, 0, 1], [-0.499999, -0.499999, -0.499999, 1.499997]),
        (advantages.group, {}, [0, 1], [-0.707106, 0.707106]),
        (advantages.group, {"unbiased": False}, [0, 1], [-0.999998, 0.999998]),
        (advantages.group, {"normalise": False}, [0, 1], [-0.5, 0.5]),
        (advantages.leave_one_out, {}, [1, 0, 0, 0], [1, -0.577349, -0.577349, -0.577349]),
        (advantages.leave_one_out, {}, [1, 0.5, 0, 0], [2.886741, 0.288675, -0.999998, -0.999998]),
        (advantages.leave_one_out, {"normalise": False}, [1, 0.5, 0], [0.75, 0, -0.75]),
        (advantages.leave_one_out, {}, [0.5, 0], [0.5, -0.5]),
        (advantages.leave_one_out, {}, [1], [0]),
    ],
)
def test_group_worked_values(function, options, rewards, expected):
    close(function({"rewards": [rewards]}, **options).value, [expected])


def test_equal_rewards_leave_no_residue():
    for function in (advantages.group, advantages.leave_one_out):
        assert not function({"rewards": [[0.35] * 7, [0.1] * 7]}).value.any()
    assert advantages.leave_one_out({"rewards": [[0.35] * 7 + [1.0]]}).value[0, 7] == 1.0 - 0.35
