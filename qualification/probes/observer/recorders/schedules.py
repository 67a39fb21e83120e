"""When a schedule is going to reach a learning rate of zero, by asking its own formula."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..events import Event
from ..listener import Listener, guarded
from ..patching import Hook, before

_MOST_TICKS = 20_000


@dataclass
class ScheduleEnds(Event):
    event = "schedule_ends"
    ticks: int
    """Those after which the rate is zero."""
    ticks_per_update: int


def _factors(scheduler: Any) -> Iterator[float]:
    """Each of them is a function of the tick alone, so asking it changes nothing."""
    formulas = getattr(scheduler, "lr_lambdas", ())
    for tick in range(_MOST_TICKS if type(scheduler).__name__ == "LambdaLR" else 0):
        yield max(formula(tick) for formula in formulas)


def _end(scheduler: Any) -> int:
    if type(scheduler).__name__ == "CosineAnnealingLR":
        return 0 if scheduler.eta_min else int(scheduler.T_max)
    if type(scheduler).__name__ in ("LinearLR", "PolynomialLR"):
        return 0 if getattr(scheduler, "end_factor", 0) else int(scheduler.total_iters)
    peak = 0.0
    try:
        for tick, factor in enumerate(_factors(scheduler)):
            if peak and factor <= 1e-12 * peak:
                return tick
            peak = max(peak, factor)
    except (ArithmeticError, AssertionError, LookupError, ValueError):  # It is not defined past the run's own end.
        pass
    return 0


class Schedules(Listener):
    def attach(self) -> None:
        self._ticks: dict[int, tuple[Any, int]] = {}
        """By its id, each scheduler that ticked between the first update and the second, and how often."""

    def is_wanted(self) -> bool:
        return self.observer.settings.learn

    def check_hooks(self) -> Iterator[Hook]:
        yield Hook("torch.optim.lr_scheduler:LRScheduler.step", before(self._tick), optional=True)

    @guarded
    def _tick(self, scheduler: Any, /, *_: Any, **__: Any) -> None:
        if self.observer.updates.done == 1:
            self._ticks[id(scheduler)] = (scheduler, self._ticks.get(id(scheduler), (None, 0))[1] + 1)

    def window_closed(self) -> None:
        if len(self._ticks) == 1:  # Several may take turns, or be parts of one.
            ((scheduler, ticks),) = self._ticks.values()
            if end := _end(scheduler):
                self.observer.journal.write(ScheduleEnds(end, ticks))
        self._ticks = {}
