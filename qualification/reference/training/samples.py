"""Samples, and the padded or packed tensors that the models and losses take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from qualification.reference.model import packing

Model = Callable[..., Tensor]


@dataclass
class Sample:
    """Its fields are those of the trace's `sample` event. `version` and `digest` are the engine's at its first token."""

    epoch: int
    prompt_id: int
    prompt: list[int]
    seed: int
    version: int
    digest: str
    tokens: list[int] = field(default_factory=list)
    rollout_logprobs: list[float] = field(default_factory=list)
    trainer_logprobs: list[float] = field(default_factory=list)
    reward: float = 0.0


def _padded(rows: Sequence[Sequence[float]], device: str | torch.device) -> Tensor:
    width = max(map(len, rows))
    return torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], device=device)


def last_outputs(model: Model, sequences: Sequence[list[int]], device: str) -> Tensor:
    return model(_padded(sequences, device))[range(len(sequences)), [len(sequence) - 1 for sequence in sequences]]


def packed_outputs(model: Model, sequences: Sequence[list[int]], capacity: int, device: str | torch.device) -> Tensor:
    """What the model gives for the padded sequences, computed on packed rows. Past a sequence's end it is arbitrary."""
    bins = packing.pack([len(sequence) for sequence in sequences], capacity)
    tokens = _padded([[token for index in items for token in sequences[index]] for items in bins], device)
    positions = _padded([[at for index in items for at in range(len(sequences[index]))] for items in bins], device)
    starts = {
        index: row * tokens.shape[1] + sum(len(sequences[earlier]) for earlier in items[:number])
        for row, items in enumerate(bins)
        for number, index in enumerate(items)
    }
    places = _padded([range(starts[index], starts[index] + len(row)) for index, row in enumerate(sequences)], device)
    return model(tokens, positions=positions).flatten(0, 1)[places]


class Rollout:
    """B samples, padded on the right, where a causal model cannot see the padding. T response positions."""

    def __init__(self, samples: Sequence[Sample], device: str, pack: int = 0) -> None:
        self.sequences, self.pack = [sample.prompt + sample.tokens for sample in samples], pack
        self.tokens = _padded([sample.tokens for sample in samples], device)
        self.rollout_logprobs = _padded([sample.rollout_logprobs for sample in samples], device)
        self.rewards = torch.tensor([sample.reward for sample in samples], device=device)
        self.lengths = torch.tensor([len(sample.tokens) for sample in samples], device=device)
        steps = torch.arange(self.tokens.shape[1], device=device)
        self.mask = (steps < self.lengths[:, None]).float()
        # Response token t is predicted at position P + t - 1, after a prompt of P tokens.
        self.positions = torch.tensor([len(sample.prompt) - 1 for sample in samples], device=device)[:, None] + steps
        self.all_rows = torch.arange(len(samples), device=device)

    def outputs(self, model: Model, rows: Tensor) -> Tensor:
        """The model's outputs at the response positions of these samples."""
        sequences, device = [self.sequences[row] for row in rows.tolist()], rows.device
        whole = packed_outputs(model, sequences, self.pack, device) if self.pack else model(_padded(sequences, device))
        return whole[self.all_rows[: len(rows), None], self.positions[rows].clamp(max=whole.shape[1] - 1)]
