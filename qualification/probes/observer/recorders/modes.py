"""Models that are trained while they are in evaluation mode."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules import batchnorm, dropout

from ..listener import Listener
from ..passes import on_gradient
from ..updates import Step


@dataclass
class _Fields:
    switched_off: list[str]
    """The kinds of layer that did not act as in training."""


def _switched_off(module: Any) -> str:
    if module.training:
        return ""
    if isinstance(module, batchnorm._BatchNorm) and module.track_running_stats:
        return "batch normalisation"
    if isinstance(module, dropout._DropoutNd) and module.p:
        return "dropout"
    return "dropout" if isinstance(module, (torch.nn.RNNBase, torch.nn.MultiheadAttention)) and module.dropout else ""


class Modes(Listener):
    def attach(self) -> None:
        self._outermost: Any = None
        """The call in evaluation mode that is under way."""
        self.window_closed()

    def window_closed(self) -> None:
        self._evaluating: dict[int, Any] = {}
        """By id, the modules in evaluation mode that a gradient went through."""
        self._training: set[int] = set()

    def is_wanted(self) -> bool:
        return self.observer.settings.learn

    def module_entered(self, module: Any, arguments: Any, depth: int) -> None:
        if not torch.is_grad_enabled() or self.observer.passes.in_backward:
            return
        if module.training:
            self._training.add(id(module))
        elif self._outermost is None:
            self._outermost = module

    def module_left(self, module: Any, inputs: Any, output: Any, depth: int) -> None:
        if module is self._outermost:
            self._outermost = None
            on_gradient(output, lambda _: self._evaluating.update({id(module): module}))

    def describe_step(self, step: Step) -> _Fields:
        stepped = {id(slot.tensor) for slot in step.stepped.values() if slot.tensor.requires_grad}
        kinds: set[str] = set()
        for module in self._evaluating.values():
            # A normalisation that is switched by itself is frozen on purpose, and so is a part that does not learn.
            if id(module) in self._training or isinstance(module, batchnorm._BatchNorm):
                continue
            if any(id(weight) in stepped for weight in module.parameters()):
                kinds.update(map(_switched_off, module.modules()))
        return _Fields(sorted(kinds - {""}))
