"""Watches an unchanged PyTorch program from inside, and writes down what each optimizer update did.

The harness copies this package onto the program's path, under another name, and probes/bootstrap.py calls
`install`. It imports no library that the program does not. Its recorders only read, so the program
computes the same bits as without them. Its experiments change tensors, seeds and settings, in the runs that ask for them.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from . import kernels
from .patching import after_import
from .settings import VARIABLE

if TYPE_CHECKING:
    from .observer import Observer

_observer: Observer | None = None
"""This process's, which holds all the state that there is."""


def install() -> None:
    """A run that is compared by its files alone is not observed, but its kernels are settled too."""
    if folder := os.environ.get(VARIABLE):
        _start_observer(folder)
    after_import("torch", kernels.settle)


def _start_observer(folder: str) -> None:
    global _observer
    # Imported here, so that a run which is not observed does not wait for them.
    from . import handover, seats
    from .events import Cold
    from .experiments import ranks
    from .journal import Journal
    from .observer import Observer

    journal = Journal(folder)
    seat = seats.take(folder) if journal.settings.seed else ""
    os.environ[seats.VARIABLE] = seats.value_for(seat)
    ranks.change(journal.settings.vary)
    os.environ[seats.VARIABLE] = seats.value_for(seat)  # It may have another rank now.
    warm = journal.settings.warm
    if warm and (variables := handover.hand_over(warm.address, warm.programs)):
        journal.write(Cold(variables))
    _observer = Observer(journal)
    _observer.start()


def start_warm_run(read: list[str], native: tuple[str, ...]) -> None:
    """In the child of a warm interpreter, once it has the environment of the run.

    Its imports have read those variables, and may have read any that begin with one of `native`.
    """
    assert _observer, "the warm interpreter was started without the observer"
    _observer.was_read_by_imports = lambda name: name in read or name.startswith(native)
    _observer.start_warm_run(os.environ[VARIABLE])
