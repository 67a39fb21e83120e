"""Holds the weights still, so that every update of a run sees the same model."""

from __future__ import annotations

from typing import Any

from ...listener import Listener
from ...updates import Step


class Stillness(Listener):
    def attach(self) -> None:
        self._rates: list[tuple[dict[str, Any], Any]] = []
        self._saved: list[tuple[Any, Any]] = []

    def is_wanted(self) -> bool:
        return self.observer.settings.trial is not None

    def prepare_step(self, step: Step) -> None:
        groups = [group for optimizer in step.stepper.optimizers for group in optimizer.param_groups]
        self._rates += [(group, group["lr"]) for group in groups if group.get("lr")]
        for group, rate in self._rates:
            group["lr"] = rate * 0
        if not groups or any(group.get("lr") is None for group in groups):  # The step has no rate that could be zero.
            self._saved = [(parameter, parameter.detach().clone()) for parameter in step.stepper.parameters]

    def step_ended(self) -> None:
        for group, rate in self._rates:
            group["lr"] = rate
        for parameter, values in self._saved:
            parameter.data.copy_(values)
        self._rates, self._saved = [], []
