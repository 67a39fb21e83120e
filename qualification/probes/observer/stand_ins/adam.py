"""The arithmetic of the fused Adam kernels, which DeepSpeed and Transformer Engine have in common."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor


class Step(NamedTuple):
    rate: float
    beta1: float
    beta2: float
    epsilon: float
    number: int
    decouples_decay: bool
    corrects_bias: bool
    decay: float


@torch.no_grad()
def take(step: Step, gradient: Tensor, weight: Tensor, first_moment: Tensor, second_moment: Tensor) -> None:
    """As the kernels do, it computes in float32 whatever the tensors hold."""
    corrections = (1 - step.beta1**step.number, 1 - step.beta2**step.number) if step.corrects_bias else (1.0, 1.0)
    slope = gradient.float()
    if not step.decouples_decay:
        slope = slope + step.decay * weight.float()
    mean = step.beta1 * first_moment.float() + (1 - step.beta1) * slope
    square = step.beta2 * second_moment.float() + (1 - step.beta2) * slope.square()
    change = (mean / corrections[0]) / ((square / corrections[1]).sqrt() + step.epsilon)
    if step.decouples_decay:
        change += step.decay * weight.float()
    weight.copy_(weight.float() - step.rate * change)
    first_moment.copy_(mean)
    second_moment.copy_(square)
