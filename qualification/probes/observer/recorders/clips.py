"""When each step's gradients were clipped, and whether they were still scaled up then."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .. import tensors
from ..listener import Listener
from ..passes import quietly
from ..patching import Hook
from ..settings import PRINCIPLES
from ..updates import Step

# A program that wants the norm for its log clips at a limit that is never reached. Before the step, a limit may rightly
# be as large as a loss scale.
_ONLY_MEASURES, _ONLY_MEASURES_LATE = 1e6, 1e3


@dataclass
class Clip:
    """`Clip` in checks/clipping.py says what each means."""

    in_time: bool
    scale: float = 1.0
    limit: float = 0.0


@dataclass
class _Fields:
    clip: Clip | None


@dataclass
class _Clipped:
    """One parameter of those that were clipped in time."""

    parameter: Any
    size: float
    limit: float | None
    """None if the program clips by hand."""
    was_cut: bool


def size_of(parameter: Any) -> float:
    flat = None if parameter.grad is None else tensors.local(parameter.grad)
    return 0.0 if flat is None else float(flat.double().norm())


class Clips(Listener):
    def attach(self) -> None:
        self._is_in_torch = False
        self._spent: set[int] = set()
        """The ids of the parameters that have been stepped since the last backward pass."""
        self._in_time: dict[int, bool] = {}
        """By id, the parameters that were clipped since their last step."""
        self._clipped: _Clipped | None = None

    def is_wanted(self) -> bool:
        return self.observer.settings.learn or PRINCIPLES in self.observer.settings.experiments

    def check_hooks(self) -> Iterator[Hook]:
        aliases = ("torch.nn.utils.clip_grad",)
        yield Hook("torch.nn.utils:clip_grad_norm_", functools.partial(self._clip, "max_norm"), aliases)
        yield Hook("torch.nn.utils:clip_grad_value_", functools.partial(self._clip, "clip_value"), aliases)
        scaling = functools.partial(self._clip, "max_norm")
        yield Hook("torch.nn.utils:clip_grads_with_norm_", scaling, aliases, optional=True)

    def _clip(self, name: str, original: Callable[..., Any], /, parameters: Any, *arguments: Any, **named: Any) -> Any:
        parameters = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        was_in_torch, self._is_in_torch = self._is_in_torch, True
        try:
            result = original(parameters, *arguments, **named)
        finally:
            self._is_in_torch = was_in_torch
        self._note(parameters, arguments[0] if arguments else named.get(name))
        return result

    def by_hand(self, parameters: list[Any]) -> Callable[[], None] | None:
        """Their gradients are about to be clipped in place. Returns what is to be called once they have been."""
        if self._is_in_torch or not self.is_wanted():
            return None
        return functools.partial(self._note, parameters, None, size_of(min(parameters, key=torch.numel)))

    @quietly
    def _note(self, parameters: list[Any], limit: Any, size_before: float = 0.0) -> None:
        if self.observer.updates.step or (limit is not None and float(limit) >= _ONLY_MEASURES):
            return
        fresh = {
            id(weight): weight for weight in parameters if weight.grad is not None and id(weight) not in self._spent
        }
        if fresh or limit is None or float(limit) < _ONLY_MEASURES_LATE:
            self._in_time = dict.fromkeys(map(id, parameters), False) | self._in_time | dict.fromkeys(fresh, True)
        for parameter in sorted(fresh.values(), key=torch.numel)[: 1 if limit is None else 8]:
            if 0 < (size := size_of(parameter)) < math.inf:
                self._clipped = _Clipped(parameter, size, None if limit is None else float(limit), size < size_before)
                return

    def backward_started(self, losses: Any) -> None:
        self._spent, self._clipped = set(), None

    def describe_step(self, step: Step) -> _Fields:
        parameters, clipped = step.stepper.parameters, self._clipped
        times = [self._in_time.pop(id(weight)) for weight in parameters if id(weight) in self._in_time]
        self._spent |= set(map(id, parameters))
        if not times:
            return _Fields(None)
        if not (clipped and any(times) and 0 < (size := size_of(clipped.parameter)) < math.inf):
            return _Fields(Clip(any(times)))
        divided = clipped.size / size
        limit = clipped.limit
        if limit is None:
            limit = divided * math.hypot(*map(size_of, parameters)) if clipped.was_cut else math.inf
        return _Fields(Clip(True, divided * step.stepper.loss_scale, min(limit, 1e30)))
