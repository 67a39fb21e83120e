"""Advantage estimators. Their results are constants to the losses, so they have no gradient."""

import numpy as np

from qualification.oracle.answer import Answer, Batch
from qualification.oracle.common import Floats, count, floats, unmasked


def _moments(values: Floats, unbiased: bool) -> tuple[float, float]:
    """Mean and variance of `values` [N]; the variance of one value is 0.

    Measuring from the first value makes both exact when all are equal. A residue there would be divided by an
    epsilon, or mistaken for a spread.
    """
    offsets = values - values[0]
    mean_offset = offsets.mean()
    divisor = max(values.size - 1, 1) if unbiased else values.size
    return float(values[0] + mean_offset), float(((offsets - mean_offset) ** 2).sum() / divisor)


def gae(batch: Batch, *, gamma: float = 1.0, lam: float = 0.95, skip_masked: bool = False) -> Answer:
    """Advantages [B,T] from `values` [B,T], `lengths` [B] and `rewards` [B], each paid on its row's last token."""
    values, rewards = floats(batch["values"]), floats(batch["rewards"])
    advantages = np.zeros_like(values)
    for row, length in enumerate(batch["lengths"]):
        next_value = next_advantage = 0.0  # nothing is bootstrapped past the end, even of a truncated response
        steps = [t for t in range(length) if not skip_masked or batch["mask"][row][t]]
        for t in reversed(steps):
            reward = rewards[row] if t == steps[-1] else 0.0
            residual = reward + gamma * next_value - values[row, t]
            advantages[row, t] = residual + gamma * lam * next_advantage
            next_value, next_advantage = values[row, t], advantages[row, t]
    return Answer(np.where(unmasked(batch["mask"]), advantages, 0.0) if "mask" in batch else advantages)


def whiten(batch: Batch, *, eps: float = 1e-8, unbiased: bool = True) -> Answer:
    """Standardise `advantages` [B,T] over all that `mask` [B,T] keeps. `eps` is added to the variance."""
    live = unmasked(batch["mask"])
    if not live.any():
        raise ValueError("whitening needs at least one unmasked token")
    advantages = floats(batch["advantages"])[live]  # [N]
    mean, variance = _moments(advantages, unbiased)
    whitened = np.zeros(live.shape)
    if variance > 0:
        whitened[live] = (advantages - mean) / np.sqrt(variance + eps)
    return Answer(whitened)


def group(batch: Batch, *, eps: float = 1e-6, unbiased: bool = True, normalise: bool = True) -> Answer:
    """Each of `rewards` [G,N] against its group's mean. `eps` is added to the standard deviation."""
    rewards = floats(batch["rewards"])
    advantages = np.zeros_like(rewards)
    varied = np.zeros(rewards.shape, dtype=bool)
    for row, members in enumerate(rewards):
        mean, variance = _moments(members, unbiased)
        varied[row] = variance > 0
        scale = np.sqrt(variance) + eps if normalise and variance > 0 else 1.0
        advantages[row] = (members - mean) / scale
    return Answer(advantages, branches=count({"equal rewards": ~varied, "varied rewards": varied}))


def leave_one_out(batch: Batch, *, eps: float = 1e-6, normalise: bool = True) -> Answer:
    """Each of `rewards` [G,N] against the mean and spread of the rest of its group; unscaled if the rest agree."""
    rewards = floats(batch["rewards"])
    advantages = np.zeros_like(rewards)
    scaled = np.zeros(rewards.shape, dtype=bool)
    for row, column in np.ndindex(rewards.shape):
        others = np.delete(rewards[row], column)
        if others.size == 0:
            continue
        baseline, variance = _moments(others, unbiased=True)
        scaled[row, column] = normalise and variance > 0
        scale = np.sqrt(variance) + eps if scaled[row, column] else 1.0
        advantages[row, column] = (rewards[row, column] - baseline) / scale
    return Answer(advantages, branches=count({"scaled": scaled, "unscaled": ~scaled}) if normalise else {})
