"""Holds the learning rate at its peak, and the optimizer's other settings at their first values.

A program works out its schedule from its own idea of the batch, which a derived twin has made wrong.
"""

from __future__ import annotations

from typing import Any

from ..listener import Listener
from ..updates import Step


class ConstantRate(Listener):
    def attach(self) -> None:
        self._held: dict[tuple[int, int], dict[str, Any]] = {}
        """By the id of the optimizer and the number of the group."""

    def is_wanted(self) -> bool:
        return self.observer.settings.vary.steady

    def prepare_step(self, step: Step) -> None:
        for optimizer in step.stepper.optimizers:
            for number, group in enumerate(optimizer.param_groups):
                first = {name: group[name] for name in ("betas", "momentum", "weight_decay") if name in group}
                if isinstance(group.get("lr"), float):
                    first["lr"] = group.get("initial_lr") or optimizer.defaults.get("lr") or group["lr"]
                group.update(self._held.setdefault((id(optimizer), number), first))
