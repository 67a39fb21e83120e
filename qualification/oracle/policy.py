"""Token-level policy losses and the value loss.

A policy batch has `logits` and `old_logits` [B,T,V]; `rollout_logprobs`, `tokens`, `mask` and `advantages` [B,T]; and
a `temperature`. Each objective yields a loss per token and its slope, d loss / d log pi(token). `_answer` reduces the
first and carries the second back to `logits`. A token whose advantage is 0 counts in no signed branch.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qualification.oracle.answer import Answer, Batch
from qualification.oracle.common import (
    Flags,
    Floats,
    Regimes,
    blank,
    count,
    exp_excess,
    floats,
    gate,
    log_distribution,
    relative_entropy,
    unmasked,
)

REDUCTIONS = ("sample", "token", "token-mean", "nonempty-sample", "sample-sum", "sum")

_LOG_RATIO_BOUND = 20.0
_BINARY_KL_EPS = 1e-8
_METRIC_WEIGHT_CAP = 5.0
# A cap this high guards against overflow; no ordinary batch is expected to reach it.
_UNREACHED_CAP = 100.0


@dataclass(frozen=True)
class _Tokens:
    """A policy batch with harmless values at its masked positions. Shapes are [B,T] unless stated."""

    live: Flags
    advantages: Floats
    temperature: float
    chosen: Flags  # [B,T,V], one-hot
    log_new: Floats  # [B,T,V]
    log_old: Floats  # [B,T,V]
    new: Floats  # log-probability of the sampled token, as are the next two
    old: Floats
    rollout: Floats

    def anchor(self, name: str) -> Floats:
        if name not in ("rollout", "old"):
            raise ValueError(f"anchor must be 'rollout' or 'old', not {name!r}")
        return self.rollout if name == "rollout" else self.old


def _read(batch: Batch) -> _Tokens:
    live = unmasked(batch["mask"])
    log_new = log_distribution(batch, "logits", live)
    log_old = log_distribution(batch, "old_logits", live)
    index = np.where(live, batch["tokens"], 0).astype(np.int64)[..., None]  # [B,T,1]
    return _Tokens(
        live=live,
        advantages=blank(batch["advantages"], live),
        temperature=float(batch["temperature"]),
        chosen=index == np.arange(log_new.shape[-1]),
        log_new=log_new,
        log_old=log_old,
        new=np.take_along_axis(log_new, index, axis=-1)[..., 0],
        old=np.take_along_axis(log_old, index, axis=-1)[..., 0],
        rollout=blank(batch["rollout_logprobs"], live),
    )


def _shares(live: Flags, reduction: str) -> Floats:
    """Each token's coefficient [B,T] in the reduced loss. Every reduction is linear, so this serves gradients too."""
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduction must be one of {', '.join(REDUCTIONS)}, not {reduction!r}")
    rows = live.shape[0]
    lengths = live.sum(axis=1, keepdims=True)  # [B,1]
    floored = np.maximum(lengths, 1)
    denominators: dict[str, ArrayLike] = {
        "sample": rows * floored,
        "token": floored.sum(),
        "token-mean": max(int(lengths.sum()), 1),
        "nonempty-sample": max(int(np.count_nonzero(lengths)), 1) * floored,
        "sample-sum": rows,
        "sum": 1,
    }
    return floats(live) / floats(denominators[reduction])


def _answer(tokens: _Tokens, loss: Floats, slope: Floats, shares: Floats, branches: dict[str, int]) -> Answer:
    counted = shares > 0
    score = (floats(tokens.chosen) - np.exp(tokens.log_new)) / tokens.temperature  # d log pi(token) / d logits
    gradient = (shares * blank(slope, counted))[..., None] * score
    return Answer(floats((shares * blank(loss, counted)).sum()), gradient, branches)


def _clip_regimes(advantages: Floats, ratio: Floats, low: float, high: float, dual: float) -> Regimes:
    positive, negative = advantages > 0, advantages < 0
    below, above = ratio < 1 - low, ratio > 1 + high
    beyond_dual = ratio > (dual or np.inf)
    regimes = {
        "A>0 clipped": positive & above,
        "A>0 free": positive & ~below & ~above,
        "A<0 free": negative & ~below & ~above & ~beyond_dual,
    }
    if low < 1:
        regimes["A>0 far but inward"] = positive & below
        regimes["A<0 clipped"] = negative & below
    if not dual or dual > 1 + high:
        regimes["A<0 far but inward"] = negative & above & ~beyond_dual
    if dual:
        regimes["A<0 dual clipped"] = negative & beyond_dual
    return regimes


def _clipped(
    advantages: Floats, log_ratio: Floats, low: float, high: float, dual: float
) -> tuple[Floats, Floats, Regimes]:
    """Loss, slope and regimes of the clipped surrogate.

    Taking the worse of the plain and clipped terms leaves one bound per sign: a ceiling on the ratio for A > 0 and a
    floor for A < 0. The dual clip gives A < 0 a ceiling as well.
    """
    if dual and dual <= 1:
        raise ValueError(f"dual_clip must exceed 1, or be 0 for off, not {dual}")
    ratio = np.exp(log_ratio)
    floor = np.where(advantages < 0, 1 - low, 0.0)
    ceiling = np.where(advantages < 0, dual or np.inf, 1 + high)
    loss = -advantages * np.clip(ratio, floor, ceiling)
    # d ratio / d log pi is the ratio, so an unbounded token's slope is its loss.
    slope = np.where((ratio < floor) | (ratio > ceiling), 0.0, loss)
    return loss, slope, _clip_regimes(advantages, ratio, low, high, dual)


def _truncated(weight: Floats, low: float, high: float) -> tuple[Floats, Regimes]:
    if high <= 0 or low > high:
        raise ValueError(f"weight_high must be positive and at least weight_low, not {high} against {low}")
    regimes = {"weight high": weight > high, "weight free": (weight >= low) & (weight <= high)}
    if low > 0:
        regimes["weight low"] = weight < low
    return np.clip(weight, low, high), regimes


def _finite_weight(log_weight: Floats) -> Floats:
    """The proof recipe's raw importance weight, in which an overflow counts as 0 and not as the cap."""
    with np.errstate(over="ignore"):
        weight = np.exp(log_weight)
    return np.where(np.isfinite(weight), weight, 0.0)


def ppo(
    batch: Batch,
    *,
    clip_low: float = 0.2,
    clip_high: float = 0.2,
    dual_clip: float = 0.0,
    anchor: str = "rollout",
    reduction: str = "sample",
) -> Answer:
    """The clipped surrogate, which is GRPO's loss too."""
    tokens = _read(batch)
    log_ratio = tokens.new - tokens.anchor(anchor)
    loss, slope, regimes = _clipped(tokens.advantages, log_ratio, clip_low, clip_high, dual_clip)
    return _answer(tokens, loss, slope, _shares(tokens.live, reduction), count(regimes, tokens.live))


def dppo(
    batch: Batch,
    *,
    clip_low: float = 0.2,
    clip_high: float = 0.2,
    dual_clip: float = 0.0,
    weight_low: float = 0.5,
    weight_high: float = 2.0,
    reduction: str = "sample",
) -> Answer:
    """Decoupled PPO: clip around the old policy, and correct for the sampler with a bounded constant weight."""
    tokens = _read(batch)
    loss, slope, regimes = _clipped(tokens.advantages, tokens.new - tokens.old, clip_low, clip_high, dual_clip)
    weight, weight_regimes = _truncated(np.exp(tokens.old - tokens.rollout), weight_low, weight_high)
    branches = count(regimes | weight_regimes, tokens.live)
    return _answer(tokens, weight * loss, weight * slope, _shares(tokens.live, reduction), branches)


def flow_dppo(batch: Batch, *, delta: float = 0.01, reduction: str = "sample") -> Answer:
    """The unclipped surrogate behind a gate on KL(old || new). The gate stops the gradient and leaves the value."""
    tokens = _read(batch)
    log_ratio = tokens.new - tokens.old
    divergence = relative_entropy(tokens.log_old, tokens.log_new)
    blocked, regimes = gate(tokens.advantages, log_ratio, divergence > delta)
    loss = -tokens.advantages * np.exp(log_ratio)
    slope = np.where(blocked, 0.0, loss)
    return _answer(tokens, loss, slope, _shares(tokens.live, reduction), count(regimes, tokens.live))


def binary_tv(log_p: Floats, log_q: Floats) -> Floats:
    return floats(np.abs(np.exp(log_q) - np.exp(log_p)))


def binary_kl(log_p: Floats, log_q: Floats) -> Floats:
    """KL between the two-outcome distributions "the sampled token" and "any other"."""
    p, q = np.exp(log_p), np.exp(log_q)
    sampled = p * (log_p - log_q)
    others = (1 - p) * np.log((1 - p + _BINARY_KL_EPS) / (1 - q + _BINARY_KL_EPS))
    return floats(sampled + others)


def _divergence_ppo(
    tokens: _Tokens, log_anchor: Floats, distance: Floats, low: float, high: float, cap: float, reduction: str
) -> Answer:
    """A weighted log-likelihood; the weight is a constant, so it is also the slope."""
    log_ratio = np.clip(tokens.new - log_anchor, -_LOG_RATIO_BOUND, _LOG_RATIO_BOUND)
    ratio = np.exp(log_ratio)
    blocked, regimes = gate(tokens.advantages, log_ratio, distance > np.where(tokens.advantages > 0, high, low))
    slope = np.where(blocked, 0.0, -tokens.advantages * np.minimum(ratio, cap))
    if cap < _UNREACHED_CAP:
        # The cap cannot show on a token that contributes nothing.
        regimes |= {"capped": (slope != 0) & (ratio > cap), "uncapped": (slope != 0) & (ratio <= cap)}
    return _answer(tokens, slope * tokens.new, slope, _shares(tokens.live, reduction), count(regimes, tokens.live))


def dppo_tv(
    batch: Batch,
    *,
    delta_low: float = 0.15,
    delta_high: float = 0.15,
    cap: float = 10000.0,
    anchor: str = "old",
    reduction: str = "sample",
) -> Answer:
    """Divergence PPO, gated on how far the sampled token's probability has moved."""
    tokens = _read(batch)
    log_anchor = tokens.anchor(anchor)
    distance = binary_tv(log_anchor, tokens.new)
    return _divergence_ppo(tokens, log_anchor, distance, delta_low, delta_high, cap, reduction)


def dppo_kl(
    batch: Batch,
    *,
    delta_low: float = 0.05,
    delta_high: float = 0.05,
    cap: float = 10000.0,
    anchor: str = "old",
    reduction: str = "sample",
) -> Answer:
    """Divergence PPO, gated on the binary KL(anchor || new)."""
    tokens = _read(batch)
    log_anchor = tokens.anchor(anchor)
    distance = binary_kl(log_anchor, tokens.new)
    return _divergence_ppo(tokens, log_anchor, distance, delta_low, delta_high, cap, reduction)


def _sequence_mask(tokens: _Tokens, threshold: float) -> tuple[Flags, Regimes]:
    """The tokens [B,T] left once rows on which trainer and sampler disagree too much are gone."""
    if not threshold:
        return tokens.live, {}
    with np.errstate(over="ignore"):
        token_error = blank(np.exp(np.abs(tokens.old - tokens.rollout)), tokens.live)
    lengths = np.maximum(tokens.live.sum(axis=1, keepdims=True), 1)
    dropped = token_error.sum(axis=1, keepdims=True) / lengths > threshold  # [B,1]
    kept = tokens.live & ~dropped
    return kept, {"sequence dropped": tokens.live & dropped, "sequence kept": kept}


def _min_p_mask(tokens: _Tokens, min_p: float) -> tuple[Flags, Regimes]:
    """The tokens [B,T] that are too unlikely to be reinforced."""
    rare = np.exp(tokens.new) < min_p
    positive, negative = tokens.advantages > 0, tokens.advantages < 0
    regimes = {
        "A>0 below min-p": positive & rare,
        "A>0 above min-p": positive & ~rare,
        "A<0 below min-p": negative & rare,
        "A<0 above min-p": negative & ~rare,
    }
    return positive & rare, regimes if min_p > 0 else {}


def async_grpo(
    batch: Batch,
    *,
    clip_low: float = 0.2,
    clip_high: float = 0.28,
    dual_clip: float = 0.0,
    on_policy_ratio: bool = True,
    weight_low: float = 0.0,
    weight_high: float = 5.0,
    min_p: float = 0.001,
    error_threshold: float = 2.0,
    reduction: str = "nonempty-sample",
) -> Answer:
    """The proof recipe's loss with truncated importance weights and no reference KL.

    A dropped sequence leaves the denominators, and a token under the min-p mask stays in them. Each stage counts its
    branches among the tokens that the stages before it let through: sequence mask, min-p, then clip and weight.
    """
    tokens = _read(batch)
    kept, sequence_regimes = _sequence_mask(tokens, error_threshold)
    silenced, min_p_regimes = _min_p_mask(tokens, min_p)
    previous = tokens.new if on_policy_ratio else tokens.old
    loss, slope, regimes = _clipped(tokens.advantages, tokens.new - previous, clip_low, clip_high, dual_clip)
    if on_policy_ratio:  # the ratio is exactly 1, so no clip can act
        regimes = {name: regimes[name] for name in ("A>0 free", "A<0 free")}
    weight, weight_regimes = _truncated(_finite_weight(previous - tokens.rollout), weight_low, weight_high)
    weight = np.where(silenced, 0.0, weight)
    branches = count(sequence_regimes) | count(min_p_regimes, kept) | count(regimes | weight_regimes, kept & ~silenced)
    return _answer(tokens, weight * loss, weight * slope, _shares(kept, reduction), branches)


ORACLES: dict[str, Callable[..., Answer]] = {
    "ppo": ppo,
    "grpo": ppo,
    "dppo": dppo,
    "flow-dppo": flow_dppo,
    "dppo-tv": dppo_tv,
    "dppo-kl": dppo_kl,
    "async-grpo": async_grpo,
}
"""The policy losses, by the names of their definitions."""


def logprob_errors(trainer_logprobs: ArrayLike, rollout_logprobs: ArrayLike, mask: ArrayLike) -> dict[str, float]:
    """Six measures of disagreement between trainer and sampler, each a mean over unmasked tokens (0 with none)."""
    live = unmasked(mask)
    trainer, rollout = floats(trainer_logprobs)[live], floats(rollout_logprobs)[live]  # [N]
    gap = trainer - rollout
    mixture = np.logaddexp(trainer, rollout) - np.log(2.0)
    terms = {
        "token_mult_prob_error": np.exp(np.abs(gap)),
        "gen_kl_error": exp_excess(gap),
        "policy_kl_error": exp_excess(-gap),
        "js_divergence_error": (exp_excess(trainer - mixture) + exp_excess(rollout - mixture)) / 2,
        "sampling_importance_ratio": np.minimum(_finite_weight(gap), _METRIC_WEIGHT_CAP),
        "approx_entropy": -np.exp(gap) * trainer,
    }
    return {name: float(term.sum()) / max(gap.size, 1) for name, term in terms.items()}


def value_loss(batch: Batch, *, clip: float = 0.2, factor: float = 1.0, reduction: str = "sample") -> Answer:
    """The larger of the plain and clipped squared errors, times `factor`.

    The batch has `values` (the gradient's variable), `old_values`, `returns` and `mask`, all [B,T].
    """
    live = unmasked(batch["mask"])
    values, old, returns = (blank(batch[key], live) for key in ("values", "old_values", "returns"))
    above, below = values - old > clip, values - old < -clip
    error = values - returns
    clipped_error = np.clip(values, old - clip, old + clip) - returns
    clipped = (above | below) & (clipped_error**2 > error**2)
    loss = np.where(clipped, clipped_error, error) ** 2
    slope = np.where(clipped, 0.0, 2 * error)
    regimes = {
        "in range": ~above & ~below,
        "above clipped": above & clipped,
        "above free": above & ~clipped,
        "below clipped": below & clipped,
        "below free": below & ~clipped,
    }
    shares = factor * _shares(live, reduction)
    return Answer(floats((shares * loss).sum()), shares * slope, count(regimes, live))
