"""How a stand-in tells that it was used, or that it cannot do what it was asked.

The program calls stand-ins as plain functions and classes, so they reach the observer through this module.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

from ..events import Event, NeedsGpu

if TYPE_CHECKING:
    from ..observer import Observer


@dataclass
class Used(Event):
    event = "stand_in"
    name: str


_observer: Observer | None = None
_told: set[tuple[int, str]] = set()


def report_to(observer: Observer) -> None:
    global _observer
    _observer = observer
    _told.clear()


def observer() -> Observer:
    assert _observer, "a stand-in was called in a run that has none"
    return _observer


def used(name: str) -> None:
    key = (os.getpid(), name)  # A forked child has to speak for itself.
    if key not in _told:
        _told.add(key)
        observer().journal.write(Used(name))


def refuse(call: str) -> NoReturn:
    """Ends the run. An exception might be caught, and the program would then do what it never does on a GPU."""
    observer().journal.park(NeedsGpu(call))
