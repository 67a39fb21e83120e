"""Losses that are NaN or infinite when they are back-propagated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .. import tensors
from ..events import Event
from ..listener import Listener


@dataclass
class BadLoss(Event):
    event = "loss"
    update: int


@dataclass
class _Fields:
    losses_unseen: bool


class Losses(Listener):
    _has_seen = False

    def backward_started(self, losses: Any) -> None:
        scalars = (tensors.local(loss) for loss in tensors.within(losses) if loss.numel() == 1)
        values = [value for value in scalars if value is not None]
        self._has_seen |= bool(values)
        if not all(value.isfinite().all() for value in values):
            self.observer.journal.write(BadLoss(self.observer.updates.done + 1))

    def describe_window(self) -> _Fields:
        return _Fields(not self._has_seen)

    def window_closed(self) -> None:
        self._has_seen = False
