"""Samples, and the padded tensors that the models and losses take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from qualification.reference.learner import Learner


@dataclass(frozen=True)
class Sample:
    prompt: list[int]
    tokens: list[int]
    rollout_logprobs: list[float]
    reward: float


def _padded(rows: Sequence[Sequence[float]], device: str) -> Tensor:
    width = max(map(len, rows))
    return torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], device=device)


class Rollout:
    """B samples, padded on the right, where a causal model cannot see the padding. T response positions."""

    def __init__(self, samples: Sequence[Sample], device: str) -> None:
        self.sequences = _padded([sample.prompt + sample.tokens for sample in samples], device)
        self.tokens = _padded([sample.tokens for sample in samples], device)
        self.rollout_logprobs = _padded([sample.rollout_logprobs for sample in samples], device)
        self.rewards = torch.tensor([sample.reward for sample in samples], device=device)
        self.lengths = torch.tensor([len(sample.tokens) for sample in samples], device=device)
        steps = torch.arange(self.tokens.shape[1], device=device)
        self.mask = (steps < self.lengths[:, None]).float()
        # Response token t is predicted at position P + t - 1, after a prompt of P tokens.
        starts = torch.tensor([len(sample.prompt) - 1 for sample in samples], device=device)
        self.positions = (starts[:, None] + steps).clamp(max=self.sequences.shape[1] - 1)
        self.all_rows = torch.arange(len(samples), device=device)

    def outputs(self, learner: Learner, rows: Tensor) -> Tensor:
        """The model's outputs at the response positions of these samples."""
        return learner(self.sequences[rows])[self.all_rows[: len(rows), None], self.positions[rows]]
