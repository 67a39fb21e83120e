"""One model with its optimizer and schedule: what the training loop needs of a back end, and the plain torch one."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from qualification.reference.training import ranks
from qualification.reference.training.settings import Settings


class Learner(Protocol):
    def __call__(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        """The actor's [B,S,V] logits or the critic's [B,S] values. `positions` are for packed rows."""

    def step(self, losses: Iterable[Tensor], samples: int) -> float:
        """One optimizer step on the sum of this rank's losses, averaged over the ranks, which had `samples` in all.

        Returns the gradient's norm before clipping.
        """

    def weights(self) -> dict[str, Tensor]:
        """Under Hugging Face's names, each shared tensor once."""

    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path) -> None: ...


def lr_floor(settings: Settings) -> float:
    """The rate starts and ends at this share of its peak, so that no step is idle."""
    return 1.0 if settings.constant_lr else 0.5


def read(path: Path) -> Any:
    return torch.load(path, map_location="cpu", weights_only=True)


class Schedule:
    """Linear warm-up, then linear decay. It advances by samples consumed, not by steps."""

    def __init__(self, optimizer: torch.optim.Optimizer, peak: float, settings: Settings) -> None:
        self.optimizer, self.peak, self.floor = optimizer, peak, lr_floor(settings)
        self.warmup, self.total = settings.warmup_samples, settings.total_samples
        self.samples = 0
        self.advance(0)

    def advance(self, samples: int) -> None:
        self.samples += samples
        if self.samples < self.warmup:
            height = self.samples / self.warmup
        else:
            height = max(self.total - self.samples, 0) / max(self.total - self.warmup, 1)
        for group in self.optimizer.param_groups:
            group["lr"] = self.peak * (self.floor + (1 - self.floor) * height)

    def state_dict(self) -> dict[str, int]:
        return {"samples": self.samples}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.samples = state["samples"]
        self.advance(0)


class TorchLearner:
    def __init__(self, model: nn.Module, optimizer: str, lr: float, settings: Settings) -> None:
        self.model, self.max_grad_norm = model, settings.max_grad_norm
        self.optimizer: torch.optim.Optimizer
        if optimizer == "adam":
            self.optimizer = torch.optim.AdamW(model.parameters(), lr, weight_decay=settings.weight_decay)
        else:
            self.optimizer = torch.optim.SGD(
                model.parameters(), lr, settings.momentum, weight_decay=settings.weight_decay
            )
        self.schedule = Schedule(self.optimizer, lr, settings)

    def __call__(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        output: Tensor = self.model(tokens, positions=positions)
        return output

    def accumulate(self, losses: Iterable[Tensor]) -> None:
        self.model.zero_grad()
        for loss in losses:
            loss.backward()
        ranks.average([parameter.grad for parameter in self.model.parameters() if parameter.grad is not None])

    def step(self, losses: Iterable[Tensor], samples: int) -> float:
        self.accumulate(losses)
        return self.descend(self.model, samples)

    def descend(self, model: nn.Module, samples: int) -> float:
        norm = nn.utils.clip_grad_norm_(model.parameters(), self.max_grad_norm)
        self.optimizer.step()
        model.zero_grad()  # Actor and critic take turns with this memory.
        self.schedule.advance(samples)
        return float(norm)

    def weights(self) -> dict[str, Tensor]:
        return {name: parameter.detach() for name, parameter in self.model.named_parameters()}

    def parts(self) -> dict[str, Any]:
        return {"model.pt": self.model, "optimizer.pt": self.optimizer, "scheduler.pt": self.schedule}

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        if ranks.index() == 0:  # Every rank holds the same.
            for name, part in self.parts().items():
                torch.save(part.state_dict(), folder / name)

    def load(self, folder: Path) -> None:
        for name, part in self.parts().items():
            part.load_state_dict(read(folder / name))
