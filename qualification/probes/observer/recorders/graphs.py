"""CUDA graphs. Nothing may be read while one is captured, and no Python runs when it is replayed.

So the observer only notes what a capture holds, and takes each replay for those backward passes and steps.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .. import tensors
from ..listener import Listener
from ..patching import Hook
from ..updates import Stepper, parameters_of
from .gradients import Gradients

_GRAPH = "torch.cuda.graphs:CUDAGraph"


@dataclass
class Capture:
    backwards: int = 0
    optimizers: list[Any] = field(default_factory=list)
    gradients: dict[int, Any] = field(default_factory=dict)
    """By the id of the parameter, a copy that each replay fills, since the graph may go on to clip or clear the gradient."""
    overflow: Any = None
    loss_scale: Any = None
    """The two tensors that a GradScaler gives a fused optimizer."""

    def keep_gradients(self, parameters: list[Any]) -> None:
        for parameter in parameters:
            gradient = tensors.gradient_of(parameter)
            if self.backwards and gradient is not None and id(parameter) not in self.gradients:
                self.gradients[id(parameter)] = gradient.detach().clone()

    def note_step(self, optimizer: Any) -> None:
        self.optimizers.append(optimizer)
        self.overflow, scale = getattr(optimizer, "found_inf", None), getattr(optimizer, "grad_scale", None)
        # The graph may go on to update the scale.
        self.loss_scale = scale.clone() if scale is not None and self.backwards else scale
        self.keep_gradients(parameters_of([optimizer]))

    def _gradient(self, parameter: Any) -> Any:
        gradient = self.gradients.get(id(parameter))
        return gradient if gradient is None or self.loss_scale is None else gradient / self.loss_scale

    def stepper(self) -> Stepper:
        stepper = Stepper(id(self.optimizers[0]), parameters_of(self.optimizers), self.optimizers)
        stepper.skipped = lambda: self.overflow is not None and bool(self.overflow)
        if self.backwards:
            stepper.gradient, stepper.computes_gradient = self._gradient, True
        elif self.loss_scale is not None:
            stepper.loss_scale = float(self.loss_scale)
        return stepper


class Graphs(Listener):
    def attach(self) -> None:
        self._captures: weakref.WeakKeyDictionary[Any, Capture] = weakref.WeakKeyDictionary()

    def hooks(self) -> Iterator[Hook]:
        yield Hook(f"{_GRAPH}.capture_begin", self._begin)
        yield Hook(f"{_GRAPH}.capture_end", self._end)
        yield Hook(f"{_GRAPH}.replay", self._replay)

    def _begin(self, original: Callable[..., Any], graph: Any, /, *arguments: Any, **named: Any) -> None:
        original(graph, *arguments, **named)
        self.observer.capture = self._captures[graph] = Capture()

    def _end(self, original: Callable[..., Any], graph: Any) -> None:
        self.observer.capture = None
        original(graph)

    def _replay(self, original: Callable[..., Any], graph: Any) -> None:
        capture = self._captures.get(graph, Capture())
        if capture.backwards:
            self.observer.cannot_see(
                "the passes in a CUDA graph, so no check of rows, tokens or stale gradients covers them"
            )
            self.observer.passes.window.backwards += capture.backwards
            self.observer.find(Gradients).forget_unclipped()
        if capture.optimizers:
            with self.observer.updates.stepping(capture.stepper):
                original(graph)
        else:
            original(graph)
            self.observer.find(Gradients).take_unclipped(capture.gradients)
