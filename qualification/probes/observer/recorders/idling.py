"""How often a model is run for training between two updates."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from ..events import Event
from ..listener import Listener

_FEWEST_TOLD = 4


@dataclass
class ManyPasses(Event):
    """Written at each power of two, since the process may end at any time."""

    event = "many_passes"
    after: int
    """The number of updates that had been done."""
    passes: int


class Idling(Listener):
    def attach(self) -> None:
        self._calls: Counter[int] = Counter()
        self._most = 0

    def training_pass_started(self, module: Any, arguments: Any) -> None:
        if not module.training or not any(parameter.requires_grad for parameter in module.parameters()):
            return
        self._calls[id(module)] += 1
        if self._calls[id(module)] >= max(2 * self._most, _FEWEST_TOLD):
            self._most = self._calls[id(module)]
            self.observer.journal.write(ManyPasses(self.observer.updates.done, self._most))

    def window_closed(self) -> None:
        self._calls, self._most = Counter(), 0
