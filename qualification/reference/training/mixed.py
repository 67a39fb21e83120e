"""Mixed precision: float16 weights compute, float32 masters learn, and a moving loss scale keeps gradients in range."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from qualification.reference.training.learner import TorchLearner
from qualification.reference.training.settings import Settings

# Short, and no divisor of the steps before a split, so that a lost counter shows within three updates.
GROWTH_INTERVAL = 3


class LossScale:
    def __init__(self) -> None:
        self.scale, self.clean_steps = 256.0, 0

    def update(self, finite: bool) -> None:
        self.clean_steps = (self.clean_steps + 1) % GROWTH_INTERVAL if finite else 0
        if not self.clean_steps:
            self.scale *= 2 if finite else 0.5

    def state_dict(self) -> dict[str, Any]:
        return {"scale": self.scale, "growth_interval": GROWTH_INTERVAL, "clean_steps": self.clean_steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scale, self.clean_steps = state["scale"], state["clean_steps"]


class MixedLearner(TorchLearner):
    def __init__(self, model: nn.Module, optimizer: str, lr: float, settings: Settings) -> None:
        super().__init__(model, optimizer, lr, settings)
        self.master, self.model, self.scaler = model, copy.deepcopy(model).half(), LossScale()

    def step(self, losses: Iterable[Tensor], samples: int) -> float:
        self.accumulate(loss * self.scaler.scale for loss in losses)
        finite = True
        for master, working in zip(self.master.parameters(), self.model.parameters(), strict=True):
            assert working.grad is not None
            master.grad = working.grad.float() / self.scaler.scale
            finite = finite and bool(master.grad.isfinite().all())
        self.scaler.update(finite)
        if not finite:
            self.schedule.advance(samples)
            return 0.0
        norm = self.descend(self.master, samples)
        with torch.no_grad():
            for master, working in zip(self.master.parameters(), self.model.parameters(), strict=True):
                working.copy_(master)
        return norm

    def parts(self) -> dict[str, Any]:
        return {**super().parts(), "master.pt": self.master, "scaler.pt": self.scaler}
