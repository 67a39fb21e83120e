"""The losses, one function each. docs/objectives.md has the formulas.

A batch holds `logits` and `old_logits` [B,T,V]; `rollout_logprobs`, `tokens`, `mask` and `advantages` [B,T]; and the
float `temperature`. pi is the policy being trained, pi_0 the same before this rollout's first step, and mu the engine's.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from qualification.reference.trainable import SYNCHRONOUS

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


def _clipped(ratio: Tensor, advantages: Tensor, low: float, high: float) -> tuple[Tensor, dict[str, Tensor]]:
    terms = torch.maximum(-ratio * advantages, -ratio.clamp(1 - low, 1 + high) * advantages)
    return terms, {"clip_high": (advantages > 0) & (ratio > 1 + high), "clip_low": (advantages < 0) & (ratio < 1 - low)}


def _outward(ratio: Tensor, advantages: Tensor) -> tuple[Tensor, Tensor]:
    """Whether a token has already moved up, or down, the way that its advantage pushes."""
    return (advantages > 0) & (ratio > 1), (advantages < 0) & (ratio < 1)


def ppo(batch: Batch, clip: float = 0.2) -> Loss:
    ratio = _ratio(_logprobs(batch, "logits"), batch["rollout_logprobs"], batch["mask"])
    terms, branches = _clipped(ratio, batch["advantages"], clip, clip)
    return _reduce(terms, batch["mask"], **branches)


def grpo(batch: Batch, clip: float = 0.2) -> Loss:
    """PPO's loss. What differs is the advantage, which comes from the sample's group."""
    return ppo(batch, clip)


def dppo(batch: Batch, clip: float = 0.2, low: float = 0.5, high: float = 2.0) -> Loss:
    """Decoupled PPO: clip around pi_0, and weigh by a clamped, constant pi_0 / mu."""
    old = _logprobs(batch, "old_logits").detach()
    ratio = _ratio(_logprobs(batch, "logits"), old, batch["mask"])
    weight = _ratio(old, batch["rollout_logprobs"], batch["mask"])
    terms, branches = _clipped(ratio, batch["advantages"], clip, clip)
    weighted = weight.clamp(low, high) * terms
    return _reduce(weighted, batch["mask"], **branches, weight_low=weight < low, weight_high=weight > high)


def categorical_kl(batch: Batch) -> Tensor:
    """[B,T] KL(pi_0 || pi), over the whole vocabulary."""
    new = log_distribution(batch["logits"], batch["temperature"])
    old = log_distribution(batch["old_logits"], batch["temperature"]).detach()
    return torch.where(old.exp() > 0, old.exp() * (old - new), 0.0).sum(-1)


def k3(logprobs: Tensor, ref_logprobs: Tensor) -> Tensor:
    """An unbiased estimate of KL(pi || pi_ref) that is never negative."""
    return torch.expm1(ref_logprobs - logprobs) + logprobs - ref_logprobs


def flow_dppo(batch: Batch, delta: float = 0.01) -> Loss:
    """No clip. A token that moves outward while KL(pi_0 || pi) exceeds delta keeps its value and loses its gradient."""
    ratio = _ratio(_logprobs(batch, "logits"), _logprobs(batch, "old_logits").detach(), batch["mask"])
    advantages, far = batch["advantages"], categorical_kl(batch).detach() > delta
    up, down = _outward(ratio, advantages)
    terms = -advantages * torch.where((up | down) & far, ratio.detach(), ratio)
    return _reduce(terms, batch["mask"], gate_up=up & far, gate_down=down & far, gate_inward=far & ~(up | down))


def _divergence_ppo(batch: Batch, distance: Callable[[Tensor, Tensor], Tensor], delta: float, cap: float) -> Loss:
    """A weighted log-likelihood. A token that moved outward by more than delta is dropped, and still counted."""
    new, old = _logprobs(batch, "logits"), _logprobs(batch, "old_logits").detach()
    ratio = _ratio(new.detach(), old, batch["mask"])
    up, down = _outward(ratio, batch["advantages"])
    dropped = (up | down) & (distance(old.exp(), new.detach().exp()) > delta)
    terms = torch.where(dropped, 0.0, -batch["advantages"] * ratio.clamp(max=cap) * new)
    return _reduce(terms, batch["mask"], gate_up=up & dropped, gate_down=down & dropped)


def dppo_tv(batch: Batch, delta: float = 0.15, cap: float = 1e4) -> Loss:
    return _divergence_ppo(batch, lambda p, q: (q - p).abs(), delta, cap)


def dppo_kl(batch: Batch, delta: float = 0.05, cap: float = 1e4) -> Loss:
    def binary_kl(p: Tensor, q: Tensor) -> Tensor:
        return torch.xlogy(p, p / q) + (1 - p) * torch.log((1 - p + 1e-8) / (1 - q + 1e-8))

    return _divergence_ppo(batch, binary_kl, delta, cap)


def flow_dppo_gaussian(batch: Batch, delta: float = 1e-5, eta: float = 0.7) -> Loss:
    """For flow matching: `means`, `old_means` and `samples` are [B,S,D], over S denoising steps from `levels` [S]."""
    levels = batch["levels"]
    sigma = eta * (levels / (1 - levels.clamp(max=0.99)) * (levels - batch["next_levels"])).sqrt()
    logprobs = torch.distributions.Normal(batch["means"], sigma[:, None]).log_prob(batch["samples"]).mean(-1)
    ratio, advantages = (logprobs - batch["old_logprobs"]).exp(), batch["advantages"][:, None]
    far = (batch["means"].detach() - batch["old_means"]).square().mean(-1) / (2 * sigma**2) >= delta
    up, down = _outward(ratio, advantages)
    terms = torch.where((up | down) & far, 0.0, -advantages * ratio)
    return _reduce(terms, torch.ones_like(terms), gate_up=up & far, gate_down=down & far)


def async_grpo(
    batch: Batch,
    min_p: float = 0.001,
    on_policy_ratio: bool = True,
    error_threshold: float = 2.0,
    clip: tuple[float, float] = (0.2, 0.28),
    cap: float = 5.0,
) -> Loss:
    """GRPO on stale samples: weigh by a truncated pi_0 / mu, and reinforce no token that is rarer than `min_p`.

    A sequence on which trainer and engine disagree too much leaves the batch. A token under the min-p mask stays in it.
    """
    new, old, behaviour = _logprobs(batch, "logits"), _logprobs(batch, "old_logits").detach(), batch["rollout_logprobs"]
    lengths = batch["mask"].sum(1, keepdim=True)
    error = torch.where(batch["mask"] > 0, (old - behaviour).abs().exp(), 0.0).sum(1, keepdim=True) / lengths.clamp(
        min=1
    )
    mask = batch["mask"] * (error <= error_threshold)
    previous = new.detach() if on_policy_ratio else old
    terms, branches = _clipped(_ratio(new, previous, mask), batch["advantages"], *clip)
    weight = _ratio(previous, behaviour, mask).nan_to_num(0.0, 0.0)
    rare = (batch["advantages"] > 0) & (new.detach().exp() < min_p)
    loss = _reduce(
        torch.where(rare, 0.0, weight.clamp(max=cap) * terms), mask, **branches, weight_high=weight > cap, min_p=rare
    )
    kept = int(mask.any(1).sum())
    return Loss(
        loss.value * (len(mask) / max(kept, 1)), loss.branches | {"sequence_mask": int((lengths > 0).sum()) - kept}
    )


def kl_penalty(logprobs: Tensor, ref_logprobs: Tensor, mask: Tensor) -> Tensor:
    return _reduce(k3(logprobs * mask, ref_logprobs * mask), mask).value


def value_loss(values: Tensor, old_values: Tensor, returns: Tensor, mask: Tensor, clip: float = 0.2) -> Loss:
    """The larger of the plain and the clipped squared error, with no factor of a half."""
    plain = (values - returns).square()
    clipped = (old_values + (values - old_values).clamp(-clip, clip) - returns).square()
    binding = ((values - old_values).abs() > clip) & (clipped > plain)
    return _reduce(torch.maximum(clipped, plain), mask, value_clip=binding)


OBJECTIVES: dict[str, Callable[[Batch], Loss]] = {name: globals()[name.replace("-", "_")] for name in SYNCHRONOUS}
