"""What a process does with models, whether or not it ever steps an optimizer. The judge tells its role from this."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import torch

from ..events import Event
from ..listener import Listener


@dataclass
class Ran(Event):
    """The first outermost call of a class of model, with gradients or without."""

    event = "ran"
    model: str
    gradients: bool


@dataclass
class Backward(Event):
    """The process's first backward pass."""

    event = "backward"


class Activity(Listener):
    def attach(self) -> None:
        self._told: set[tuple[Any, ...]] = set()

    def _tell_once(self, event: Event) -> None:
        key = (os.getpid(), *vars(event).values())  # A forked child has to speak for itself.
        if key not in self._told:
            self._told.add(key)
            self.observer.journal.write(event)

    def module_entered(self, module: Any, arguments: Any, depth: int) -> None:
        if not depth and not self.observer.passes.in_backward and next(module.parameters(), None) is not None:
            self._tell_once(Ran(type(module).__name__, torch.is_grad_enabled()))

    def backward_started(self, losses: Any) -> None:
        self._tell_once(Backward())
