"""KL divergences and entropy per token. A value is [B,T] and 0 where `mask` is; its gradient is that of the array's sum."""

import numpy as np

from qualification.oracle.answer import Answer, Batch
from qualification.oracle.common import (
    Flags,
    Floats,
    blank,
    count,
    exp_excess,
    finite_part,
    log_distribution,
    relative_entropy,
    unmasked,
)


def categorical_kl(batch: Batch, *, reverse: bool = False) -> Answer:
    """KL(old || new), or KL(new || old) if `reverse`, from `logits` (the gradient's variable) and `old_logits`."""
    live = unmasked(batch["mask"])
    log_new = log_distribution(batch, "logits", live)  # [B,T,V]
    log_old = log_distribution(batch, "old_logits", live)
    # Both distributions are uniform at a masked position, which makes the value and the gradient 0 there.
    if reverse:
        divergence = relative_entropy(log_new, log_old)
        slope = np.exp(log_new) * (finite_part(log_new) - finite_part(log_old) - divergence[..., None])
    else:
        divergence = relative_entropy(log_old, log_new)
        slope = np.exp(log_new) - np.exp(log_old)
    return Answer(divergence, slope / float(batch["temperature"]))


def entropy(batch: Batch) -> Answer:
    """Of the distribution that `logits` (the gradient's variable) give at the batch's temperature."""
    live = unmasked(batch["mask"])
    log_p = log_distribution(batch, "logits", live)  # [B,T,V]
    value = -(np.exp(log_p) * finite_part(log_p)).sum(axis=-1)
    slope = -np.exp(log_p) * (finite_part(log_p) + value[..., None])
    return Answer(blank(value, live), blank(slope, live) / float(batch["temperature"]))


def _log_ratio(batch: Batch) -> tuple[Floats, Flags]:
    """d = `logprobs` (the gradient's variable) - `ref_logprobs`, 0 where masked, and the unmasked positions."""
    live = unmasked(batch["mask"])
    return blank(batch["logprobs"], live) - blank(batch["ref_logprobs"], live), live


def k1(batch: Batch) -> Answer:
    """The estimator d."""
    log_ratio, live = _log_ratio(batch)
    return Answer(log_ratio, live.astype(np.float64))


def k2(batch: Batch) -> Answer:
    """The estimator d^2 / 2."""
    log_ratio, _ = _log_ratio(batch)
    return Answer(log_ratio**2 / 2, log_ratio)


def k3(batch: Batch, *, clamp: float = 0.0) -> Answer:
    """The estimator e^-d - 1 + d. It is never negative, so of the bounds +-`clamp` only the upper one can act."""
    log_ratio, live = _log_ratio(batch)
    estimate = exp_excess(-log_ratio)
    slope = -np.expm1(-log_ratio)
    if not clamp:
        return Answer(estimate, slope)
    clamped = estimate > clamp
    branches = count({"clamped": clamped, "free": ~clamped}, live)
    return Answer(np.where(clamped, clamp, estimate), np.where(clamped, 0.0, slope), branches)
