"""Follows optimizer steps, groups them into updates, and writes one line for each step from what the listeners say."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch._compile import _disable_dynamo
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from . import tensors
from .events import Event
from .listener import Listener, guarded
from .models import Slot
from .passes import Window, quietly
from .settings import NEXT_STEP

if TYPE_CHECKING:
    from .observer import Observer


@dataclass
class Stepper:
    """One optimizer, as the model sees it. A library's optimizer may step on copies or partitions of `parameters`."""

    key: int
    parameters: list[Any]
    optimizers: list[Any]
    """The torch optimizers that do the work."""
    gradient: Callable[[Any], Any] = tensors.gradient_of
    masters: list[Any] | None = None
    skipped: Callable[[], bool] = lambda: False
    loss_scale: float = 1.0
    """What the gradient is still multiplied by, if the step itself divides by that."""
    computes_gradient: bool = False
    """The backward pass is a part of the step, so the gradient can be read only afterwards."""


@dataclass
class StepLine(Event):
    """Listeners add their fields to it."""

    event = "step"
    joins: bool
    at: float = field(default_factory=time.time)

    def add(self, fields: object) -> None:
        if fields is not None:
            vars(self).update(vars(fields))


@dataclass
class NextStepLine(StepLine):
    """The step at which the run is ended. It is never taken, so the program cannot save again."""

    event = "next_step"


@dataclass
class Step:
    """A step that is under way. Parameters are known by their numbers in `Models.slots`."""

    stepper: Stepper
    joins: bool
    """Another optimizer has already stepped on the gradients of this window."""
    numbers: dict[int, int]
    """By the id of each parameter's tensor."""
    stepped: dict[int, Slot]
    described: dict[int, Slot]
    """All parameters, or only the stepped ones if the step joins another."""
    held: set[int] = field(default_factory=set)
    """The parameters that any optimizer holds."""


def torch_optimizers(wrapper: Any) -> list[Any]:
    """Those inside a library's wrappers."""
    chained = getattr(wrapper, "chained_optimizers", None)
    if chained is not None:
        return [optimizer for part in chained for optimizer in torch_optimizers(part)]
    inner = vars(wrapper).get("optimizer")
    if inner is not None:
        return torch_optimizers(inner)
    return [wrapper] if isinstance(wrapper, torch.optim.Optimizer) else []


def parameters_of(optimizers: list[Any]) -> list[Any]:
    return [parameter for optimizer in optimizers for group in optimizer.param_groups for parameter in group["params"]]


def _plain(optimizer: Any) -> Stepper:
    inner = getattr(optimizer, "optim", None)  # ZeroRedundancyOptimizer keeps its state there.
    if not isinstance(inner, torch.optim.Optimizer):
        inner = optimizer
    overflow = getattr(optimizer, "found_inf", None)  # A fused optimizer is called even then, and does nothing.
    scale = getattr(optimizer, "grad_scale", None)  # A GradScaler leaves the unscaling to a fused optimizer.
    return Stepper(
        id(optimizer),
        parameters_of([optimizer]),
        [inner],
        skipped=lambda: overflow is not None and bool(overflow),
        loss_scale=float(scale) if isinstance(scale, torch.Tensor) else 1.0,
    )


class Updates(Listener):
    def __init__(self, observer: Observer) -> None:
        super().__init__(observer, "torch")
        self.done = 0
        self.to_skip = 0
        """Updates that come before the first that counts, and are not written down."""
        self.step: Step | None = None
        self._line = StepLine(False)
        self._is_skipping = False
        self._depth = 0
        self._steppers: set[int] = set()
        """The keys of those that have had their step in the latest update."""

    def attach(self) -> None:
        def before_step(optimizer: Any, arguments: Any, named: Any) -> Any:
            return self._enter(optimizer, arguments, named)

        def after_step(*_: Any) -> None:
            self._depth -= 1
            if not self._depth:
                self.end()

        self.observer.patches.on_undo(register_optimizer_step_pre_hook(_disable_dynamo(before_step)).remove)
        self.observer.patches.on_undo(register_optimizer_step_post_hook(_disable_dynamo(after_step)).remove)

    @contextlib.contextmanager
    def stepping(self, describe: Callable[[], Stepper]) -> Iterator[None]:
        """For a library's step, which holds any number of torch optimizers' steps."""
        outermost = not self._depth
        if outermost:
            self.begin(self._describe(describe))
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
        if outermost:
            self.end()

    @guarded
    def _describe(self, describe: Callable[[], Stepper]) -> Stepper:
        return describe()

    def _enter(self, optimizer: Any, arguments: Any, named: Any) -> Any:
        """It is called again for each subclass that calls `super().step()`. Only the outermost counts."""
        self._depth += 1
        if self._depth > 1:
            return None
        if self.observer.capture:
            return self.observer.capture.note_step(optimizer)
        closure = named.get("closure", arguments[1] if len(arguments) > 1 else None)
        if not callable(closure):
            return self.begin(_plain(optimizer))

        def watched() -> Any:
            result = closure()
            if not self.step:
                self.begin(_plain(optimizer))
            return result

        if "closure" in named:
            return arguments, {**named, "closure": watched}
        return (arguments[0], watched, *arguments[2:]), named

    @quietly
    def begin(self, stepper: Stepper) -> None:
        """The gradient is whole, and the weights have not moved yet."""
        observer = self.observer
        fresh = observer.passes.window.backwards > 0
        gradients = (gradient for gradient in map(tensors.gradient_of, stepper.parameters) if gradient is not None)
        # Checkpointers and libraries take an empty step, to make the optimizer allocate its state.
        if not fresh and all(tensors.digest(gradient) == tensors.ZERO for gradient in gradients):
            return
        joins = not fresh and bool(self._steppers) and stepper.key not in self._steppers
        if not joins:
            for listener in observer.hearing(Listener.update_due):
                listener.update_due()
        is_over = not joins and self.done >= observer.settings.updates
        if is_over and NEXT_STEP not in observer.settings.experiments:
            observer.journal.park()
        step, line = self._new_step(stepper, joins), NextStepLine(joins) if is_over else StepLine(joins)
        for listener in observer.hearing(Listener.prepare_step):
            listener.prepare_step(step)
        for listener in observer.hearing(Listener.describe_step):
            line.add(listener.describe_step(step))
        if not joins:
            for listener in observer.hearing(Listener.describe_window):
                line.add(listener.describe_window())
        if is_over:
            observer.journal.write(line)
            observer.journal.park()
        self.step, self._line = step, line

    def _new_step(self, stepper: Stepper, joins: bool) -> Step:
        models = self.observer.models
        models.discover(stepper.parameters)
        live, stepped = models.live(), models.slots_of(stepper.parameters)
        numbers = {id(slot.tensor): number for number, slot in live.items()}
        held = {*stepped, *models.slots_of(models.optimised())}
        return Step(stepper, joins, numbers, stepped, stepped if joins else live, held)

    @quietly
    def end(self) -> None:
        observer, step, self.step = self.observer, self.step, None
        for listener in observer.hearing(Listener.step_ended):
            listener.step_ended()
        if not step or step.stepper.skipped():  # After an overflow, the window stays open.
            return
        for listener in observer.hearing(Listener.step_taken):
            self._line.add(listener.step_taken(step))
        if not step.joins:
            self._close_window()
        self._steppers.add(step.stepper.key)
        if not self._is_skipping:
            observer.journal.write(self._line)

    def _close_window(self) -> None:
        self._steppers = set()
        self._is_skipping = self.to_skip > 0
        if self._is_skipping:
            self.to_skip -= 1
        else:
            self.done += 1
        self.observer.passes.window = Window()
        for listener in self.observer.hearing(Listener.window_closed):
            listener.window_closed()
