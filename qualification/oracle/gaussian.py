"""Flow-DPPO for flow-matching models, whose policy is one Gaussian per denoising step."""

import numpy as np
from numpy.typing import ArrayLike

from qualification.oracle.answer import Answer, Batch
from qualification.oracle.common import Floats, count, floats, gate

# Sampling starts at level 1, where the uncapped noise scale would divide by zero.
_LEVEL_CAP = 0.99


def sigma(levels: ArrayLike, next_levels: ArrayLike, eta: float) -> Floats:
    """Standard deviation [S] of the steps from `levels` [S] down to `next_levels` [S]."""
    start, end = floats(levels), floats(next_levels)
    noise_scale = eta * np.sqrt(start / (1 - np.minimum(start, _LEVEL_CAP)))
    return floats(noise_scale * np.sqrt(start - end))


def log_density(samples: ArrayLike, means: ArrayLike, sigma: ArrayLike) -> Floats:
    """Gaussian log-density [B,S] of `samples` around `means` [B,S,D] with `sigma` [S], averaged over D."""
    deviation = floats(sigma)[..., None]
    standardised = (floats(samples) - floats(means)) / deviation
    per_element = -(standardised**2) / 2 - np.log(deviation) - np.log(2 * np.pi) / 2
    return floats(per_element.mean(axis=-1))


def flow_dppo_gaussian(
    batch: Batch, *, delta: float = 1e-5, eta: float = 0.7, add_kl_coefficient: bool = True
) -> Answer:
    """The unclipped surrogate, averaged over samples and steps, with blocked steps contributing 0.

    The batch has `means` (the gradient's variable), `old_means` and `samples` [B,S,D]; `old_logprobs` [B,S];
    `advantages` [B]; and `levels` and `next_levels` [S]. Branches count (sample, step) pairs.
    """
    means, old_means, samples = (floats(batch[key]) for key in ("means", "old_means", "samples"))
    deviation = sigma(batch["levels"], batch["next_levels"], eta)  # [S]
    log_ratio = log_density(samples, means, deviation) - floats(batch["old_logprobs"])  # [B,S]
    advantages = np.broadcast_to(floats(batch["advantages"])[:, None], log_ratio.shape)

    gate_variance = deviation**2 if add_kl_coefficient else 1.0
    divergence = ((means - old_means) ** 2).mean(axis=-1) / (2 * gate_variance)  # [B,S]
    blocked, regimes = gate(advantages, log_ratio, divergence >= delta)
    capped = np.broadcast_to(floats(batch["levels"]) > _LEVEL_CAP, log_ratio.shape)
    regimes |= {"level capped": capped, "level free": ~capped}

    # The loss is proportional to the ratio, so it is its own derivative with respect to the log-density.
    loss = np.where(blocked, 0.0, -advantages * np.exp(log_ratio))
    score = (samples - means) / (deviation[:, None] ** 2 * means.shape[-1])  # d log-density / d means
    return Answer(floats(loss.mean()), loss[..., None] * score / loss.size, count(regimes))
