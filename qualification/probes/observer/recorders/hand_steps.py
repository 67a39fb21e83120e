"""Steps that are written by hand, in a process that has no torch optimizer.

One begins when something that was computed from gradients is first written to a weight, and ends when all have been.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import tensors
from ..gradient_flow import ASSIGNING, Call, GradientFlow, place_of
from ..listener import Listener
from ..updates import Stepper


def _leaves(losses: Any) -> Iterator[Any]:
    """The tensors that the backward pass will give a gradient."""
    waiting = [loss.grad_fn for loss in tensors.within(losses)]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if hasattr(node, "variable"):
            yield node.variable
        waiting += [following for following, _ in node.next_functions]


def _targets(call: Call) -> list[Any]:
    """The tensors that it writes to."""
    sets_data = call.name == "__set__" and call.function.__self__ is torch._C.TensorBase.data
    if call.is_in_place or sets_data or call.name in ASSIGNING:
        return list(tensors.within(call.operands[:1]))
    return []


class HandSteps(Listener):
    def attach(self) -> None:
        self._flow = GradientFlow(self.observer, self._on_call)
        self._models: list[Any] = []
        """The outermost modules that were called lately."""
        self._leaves: dict[int, Any] = {}
        """By id, the tensors that have been given a gradient since then."""
        self._by_place: dict[int, Any] = {}
        self._unwritten: set[int] | None = None
        """The ids of the weights that the step under way has yet to write. None between steps."""
        self.observer.patches.on_undo(self._flow.stop)

    def before_pass(self) -> None:
        self.before_backward()

    def before_backward(self) -> None:
        self._flow.stop()
        self._finish()

    def training_pass_started(self, module: Any, arguments: Any) -> None:
        if not self.observer.models.has_optimizer and module not in self._models:
            self._models = [*self._models[-15:], module]

    def backward_started(self, losses: Any) -> None:
        if self.observer.models.has_optimizer:
            self._models, self._leaves = [], {}
            return
        # Of a process that never steps, keep only what still has a gradient for a step to use.
        kept = [
            leaf for leaf in self._leaves.values() if isinstance(leaf, torch.nn.Parameter) and leaf.grad is not None
        ]
        of_models = [weight for model in self._models for weight in model.parameters() if weight.requires_grad]
        # Beside a model, any other tensor that is optimised is an input, as in an attack or a calibration.
        has_model = any(next(model.parameters(), None) is not None for model in self._models)
        others = () if has_model else _leaves(losses)
        self._leaves = {id(leaf): leaf for leaf in (*kept, *of_models, *others)}

    def backward_ended(self) -> None:
        if self._leaves:
            self._by_place = {place_of(leaf): leaf for leaf in self._leaves.values() if place_of(leaf)}
            self._flow.start(self._leaves.values())

    def _on_call(self, call: Call) -> Callable[[], None] | None:
        if not (call.parameters or call.derived) or self.observer.models.has_optimizer:
            return None
        written = [self._by_place[place] for place in map(place_of, _targets(call)) if place in self._by_place]
        if not written:
            return None
        if self._unwritten is None:
            self._unwritten = self._begin(written[0])
        self._unwritten -= set(map(id, written))
        return None if self._unwritten else self._finish

    def _begin(self, first: Any) -> set[int]:
        """Returns the ids of the weights that the step has to write."""
        weights = self._stepped_with(first)
        self.observer.cannot_see("the state and the learning rate of steps that are written by hand")
        gradient_of = self.observer.passes.gradient_of
        self.observer.updates.begin(Stepper(id(first), weights, [], gradient_of))
        return {id(weight) for weight in weights if gradient_of(weight) is not None}

    def _stepped_with(self, first: Any) -> list[Any]:
        """Another model may have gradients that nothing uses, and so may an input."""
        for model in self._models:
            if any(weight is first for weight in model.parameters()):
                return list(model.parameters())
        return [leaf for leaf in self._leaves.values() if type(leaf) is type(first)]

    def _finish(self) -> None:
        if self._unwritten is None:
            return
        stepped = self.observer.updates.step
        done = set(map(id, stepped.stepper.parameters if stepped else self._leaves.values()))
        self._by_place = {place: leaf for place, leaf in self._by_place.items() if id(leaf) not in done}
        self._leaves = {key: leaf for key, leaf in self._leaves.items() if key not in done}
        self._unwritten = None
        self.observer.updates.end()
