"""What the probabilities of one draw show of how the sampler changed the model's scores."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import generators

# Between the drawn distribution and the model's last scores. Below it, those are not what was drawn from.
LEAST_CORRELATION = 0.98


def measure(probabilities: Tensor, scores: Tensor, chosen: Tensor) -> list[list[float]]:
    """For each row: the token's log-probability under the scores, the slope of the logarithms over the scores (which is
    one over the temperature), what a cut such as top-k added to the token's logarithm, and what anything else did."""
    logs = (probabilities.double() / probabilities.double().sum(1, keepdim=True)).log()
    kept, scores = logs > -60, scores.double()
    sharpness, correlation = fit_line(scores, logs, kept)
    tempered = (scores * sharpness[:, None]).log_softmax(1)
    cut = -tempered.exp().mul(kept).sum(1).log()
    processing = (logs - tempered).gather(1, chosen)[:, 0] - cut
    raw = scores.log_softmax(1).gather(1, chosen)[:, 0]
    measures = [raw, sharpness, cut, processing.where(correlation >= LEAST_CORRELATION, torch.nan)]
    return torch.stack(measures, 1).float().tolist()


def fit_line(x: Tensor, y: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
    """For each row, the slope and the correlation."""

    def centred(values: Tensor) -> Tensor:
        values = values.where(counted, 0)
        return (values - values.sum(1, keepdim=True) / counted.sum(1, keepdim=True)) * counted

    x, y = centred(x), centred(y)
    return (x * y).sum(1) / (x * x).sum(1), (x * y).sum(1) / (x.norm(dim=1) * y.norm(dim=1))


def generator_state(probabilities: Tensor, given: Any) -> str:
    default = torch.default_generator
    if probabilities.is_cuda:
        default = torch.cuda.default_generators[probabilities.device.index]
    return generators.state_of(given or default)
