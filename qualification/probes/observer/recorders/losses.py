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


class Losses(Listener):
    def backward_started(self, losses: Any) -> None:
        values = (tensors.local(loss) for loss in tensors.within(losses) if loss.numel() == 1)
        if any(value is not None and not value.isfinite().all() for value in values):
            self.observer.journal.write(BadLoss(self.observer.updates.done + 1))
