"""The losses, one function each. docs/reference-stack.md has the formulas.

A batch holds `logits` and `old_logits` [B,T,V]; `rollout_logprobs`, `tokens`, `mask` and `advantages` [B,T]; and the
float `temperature`. pi is the policy being trained, pi_0 the same before this rollout's first step, and mu the engine's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Batch = Mapping[str, Any]


@dataclass(frozen=True)
class Loss:
    value: Tensor
    branches: dict[str, int]
    """How many tokens each clip, clamp or gate acted on."""


def log_distribution(logits: Tensor, temperature: float) -> Tensor:
    return torch.log_softmax(logits.to(torch.promote_types(logits.dtype, torch.float32)) / temperature, -1)


def token_logprobs(logits: Tensor, tokens: Tensor, temperature: float) -> Tensor:
    return log_distribution(logits, temperature).gather(-1, tokens[..., None]).squeeze(-1)


def _logprobs(batch: Batch, key: str) -> Tensor:
    return token_logprobs(batch[key], batch["tokens"], batch["temperature"])


def _ratio(numerator: Tensor, denominator: Tensor, mask: Tensor) -> Tensor:
    """1 at masked positions, where an overflow would otherwise reach the gradient as NaN."""
    return torch.where(mask > 0, numerator - denominator, 0.0).exp()


def _reduce(terms: Tensor, mask: Tensor, **branches: Tensor) -> Loss:
    """The mean over each sample's tokens, then over the samples."""
    value = (torch.where(mask > 0, terms, 0.0).sum(1) / mask.sum(1).clamp(min=1)).mean()
    return Loss(value, {name: int((taken & (mask > 0)).sum()) for name, taken in branches.items()})


def _clipped(ratio: Tensor, advantages: Tensor, clip: float) -> tuple[Tensor, dict[str, Tensor]]:
    terms = torch.maximum(-ratio * advantages, -ratio.clamp(1 - clip, 1 + clip) * advantages)
    return terms, {
        "clip_high": (advantages > 0) & (ratio > 1 + clip),
        "clip_low": (advantages < 0) & (ratio < 1 - clip),
    }


def ppo(batch: Batch, clip: float = 0.2) -> Loss:
    ratio = _ratio(_logprobs(batch, "logits"), batch["rollout_logprobs"], batch["mask"])
    terms, branches = _clipped(ratio, batch["advantages"], clip)
    return _reduce(terms, batch["mask"], **branches)


def grpo(batch: Batch, clip: float = 0.2) -> Loss:
    """PPO's loss. What differs is the advantage, which comes from the sample's group."""
    return ppo(batch, clip)


def dppo(batch: Batch, clip: float = 0.2, low: float = 0.5, high: float = 2.0) -> Loss:
    """Decoupled PPO: clip around pi_0, and weigh by a clamped, constant pi_0 / mu."""
    old = _logprobs(batch, "old_logits").detach()
    ratio = _ratio(_logprobs(batch, "logits"), old, batch["mask"])
    weight = _ratio(old, batch["rollout_logprobs"], batch["mask"])
    terms, branches = _clipped(ratio, batch["advantages"], clip)
    weighted = weight.clamp(low, high) * terms
    return _reduce(weighted, batch["mask"], **branches, weight_low=weight < low, weight_high=weight > high)


def flow_dppo(batch: Batch, delta: float = 0.01) -> Loss:
    """No clip. A token that moves outward while KL(pi_0 || pi) exceeds delta keeps its value and loses its gradient."""
    new = log_distribution(batch["logits"], batch["temperature"])
    old = log_distribution(batch["old_logits"], batch["temperature"]).detach()
    divergence = torch.where(old.exp() > 0, old.exp() * (old - new.detach()), 0.0).sum(-1).clamp(min=0)
    ratio = _ratio(_logprobs(batch, "logits"), _logprobs(batch, "old_logits").detach(), batch["mask"])
    advantages, far = batch["advantages"], divergence > delta
    up, down = (advantages > 0) & (ratio > 1), (advantages < 0) & (ratio < 1)
    terms = -advantages * torch.where((up | down) & far, ratio.detach(), ratio)
    return _reduce(terms, batch["mask"], gate_up=up & far, gate_down=down & far, gate_inward=far & ~(up | down))


def value_loss(values: Tensor, old_values: Tensor, returns: Tensor, mask: Tensor, clip: float = 0.2) -> Loss:
    """The larger of the plain and the clipped squared error, with no factor of a half."""
    plain = (values - returns).square()
    clipped = (old_values + (values - old_values).clamp(-clip, clip) - returns).square()
    binding = ((values - old_values).abs() > clip) & (clipped > plain)
    return _reduce(torch.maximum(clipped, plain), mask, value_clip=binding)


OBJECTIVES: dict[str, Callable[[Batch], Loss]] = {"ppo": ppo, "grpo": grpo, "dppo": dppo, "flow-dppo": flow_dppo}
