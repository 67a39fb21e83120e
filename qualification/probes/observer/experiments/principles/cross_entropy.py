"""Reads a cross entropy back from its gradient, whichever code computed it.

At the scores that gradient is `weight * (probabilities - target)`. Label smoothing adds a constant to it, and a penalty
on the normaliser adds more of the probabilities, so both are fitted too.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

FEWEST_CLASSES = 5
"""With fewer, any gradient would fit."""
_MISFIT, _ROUNDING, _LEAST_COSINE = 0.1, 1e-5, 0.98


class Fit(NamedTuple):
    """Each has one value for each position."""

    targets: Tensor
    weights: Tensor
    """Negative where the target's probability is lowered."""
    losses: Tensor
    fits: Tensor
    """Whether it is the gradient of a cross entropy with a single target."""


def _fit_to(targets: Tensor, gradient: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """The weights, and what is left unexplained as a share of what may be."""
    places = targets[:, None]
    others = torch.ones_like(gradient).scatter_(1, places, 0.0)

    def centred(values: Tensor) -> Tensor:
        return values - (values * others).sum(1, keepdim=True) / (values.shape[1] - 1)

    rises, expected = centred(gradient), centred(probabilities)
    variance = (expected * others).square().sum(1, keepdim=True).clamp(min=1e-30)
    slope = (rises * expected * others).sum(1, keepdim=True) / variance
    rest = rises - slope * expected
    weights = -rest.gather(1, places)[:, 0]
    allowed = _MISFIT * (gradient * others).norm(dim=1) + _ROUNDING * weights.abs()
    return weights, (rest * others).norm(dim=1) / allowed.clamp(min=1e-300)


def of_scores(scores: Tensor, gradient: Tensor) -> Fit:
    logarithms, gradient = scores.double().log_softmax(1), gradient.double()
    probabilities, lowest, highest = logarithms.exp(), gradient.argmin(1), gradient.argmax(1)
    falling, falling_misfit = _fit_to(lowest, gradient, probabilities)
    rising, rising_misfit = _fit_to(highest, gradient, probabilities)
    rises = (rising_misfit < falling_misfit) & (falling_misfit > 0.1)
    targets, weights = torch.where(rises, highest, lowest), torch.where(rises, rising, falling)
    # A cross entropy moves probability from some classes to others, and adds none.
    balances = gradient.sum(1).abs() < 0.5 * gradient.abs().sum(1)
    fits = (torch.where(rises, rising_misfit, falling_misfit) <= 1) & balances
    return Fit(targets, weights, -logarithms.gather(1, targets[:, None])[:, 0], fits)


def of_hidden_states(states: Tensor, gradient: Tensor, head: Any) -> Fit:
    """For scores that no module gives, as those of a fused loss or of a product with the table of words."""
    rows, bias, gradient = head.weight.float(), getattr(head, "bias", None), gradient.float()
    logarithms = torch.nn.functional.linear(states.float(), rows, None if bias is None else bias.float()).log_softmax(1)
    mean = logarithms.exp() @ rows
    # For each word, the gradient would point from its row to the mean.
    products = (gradient * mean).sum(1, keepdim=True) - gradient @ rows.T
    squares = mean.square().sum(1, keepdim=True) - 2 * mean @ rows.T + rows.square().sum(1)
    squares = squares.clamp(min=1e-4 * float(rows.square().sum(1).mean()))
    cosines, targets = (products.abs() / squares.sqrt() / gradient.norm(dim=1, keepdim=True)).max(1)
    weights = (products / squares).gather(1, targets[:, None])[:, 0]
    return Fit(targets, weights, -logarithms.gather(1, targets[:, None])[:, 0], cosines > _LEAST_COSINE)
