"""When a schedule ticks, and when it is going to reach a learning rate of zero, by asking its own formula."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..events import Event
from ..listener import Listener, guarded
from ..patching import Hook, before

_MOST_TICKS = 20_000
_ZERO, _DECAYED = 1e-12, 1e-6
"""As shares of the peak. A schedule that multiplies never reaches zero itself."""


@dataclass
class ScheduleEnds(Event):
    event = "schedule_ends"
    ticks: int
    """Those after which the rate is zero."""
    ticks_per_update: int
    rebounds: bool
    """Past its end, its formula rises again."""


@dataclass
class _Fields:
    ticks_within: int
    """Those between two backward passes of this update."""


def _rates(scheduler: Any) -> Iterator[float]:
    asked = copy.copy(scheduler)
    for asked.last_epoch in range(_MOST_TICKS):
        if type(scheduler).__name__ == "LambdaLR":
            yield max(formula(asked.last_epoch) for formula in scheduler.lr_lambdas)
        else:
            yield max(asked._get_closed_form_lr())


def _end(scheduler: Any) -> int:
    kind = type(scheduler).__name__
    if kind == "CosineAnnealingLR":
        return 0 if scheduler.eta_min else int(scheduler.T_max)
    if kind in ("LinearLR", "PolynomialLR"):
        return 0 if getattr(scheduler, "end_factor", 0) else int(scheduler.total_iters)
    if kind not in ("LambdaLR", "StepLR", "ExponentialLR"):
        return 0
    peak, least = 0.0, _ZERO if kind == "LambdaLR" else _DECAYED
    try:
        for tick, rate in enumerate(_rates(scheduler)):
            if peak and rate <= least * peak:
                return tick
            peak = max(peak, rate)
    except (ArithmeticError, AssertionError, LookupError, StopIteration, RuntimeError, ValueError):
        pass  # It is not defined past the run's own end.
    return 0


class Schedules(Listener):
    def attach(self) -> None:
        self._ticks: dict[int, tuple[Any, int]] = {}
        """By its id, each scheduler that ticked between the first update and the second, and how often."""
        self._since_backward = self._within = 0

    def is_wanted(self) -> bool:
        return self.observer.settings.learn

    def check_hooks(self) -> Iterator[Hook]:
        yield Hook("torch.optim.lr_scheduler:LRScheduler.step", before(self._tick), optional=True)

    @guarded
    def _tick(self, scheduler: Any, /, epoch: Any = None) -> None:
        if self.observer.updates.done == 1:
            self._ticks[id(scheduler)] = (scheduler, self._ticks.get(id(scheduler), (None, 0))[1] + 1)
        if self.observer.passes.window.backwards and epoch is None:
            self._since_backward += 1

    def before_backward(self) -> None:
        self._within += self._since_backward
        self._since_backward = 0

    def describe_window(self) -> _Fields:
        return _Fields(self._within)

    def window_closed(self) -> None:
        self._since_backward = self._within = 0
        # A formula may keep state, so it is asked only once nothing more is recorded. Several schedulers may take turns.
        if self.observer.updates.done == self.observer.settings.updates and len(self._ticks) == 1:
            ((scheduler, ticks),) = self._ticks.values()
            if end := _end(scheduler):
                self.observer.journal.write(ScheduleEnds(end, ticks, type(scheduler).__name__ == "CosineAnnealingLR"))
