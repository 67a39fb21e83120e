"""Watches an unchanged PyTorch program from inside, and writes down what each optimizer update did.

The harness copies this package onto the program's path, under another name, with a `sitecustomize` that calls
`install` or `steady`. It imports no library that the program does not. Its recorders only read, so the program
computes the same bits as without them. Its experiments change tensors, seeds and settings, in the runs that ask for them.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from . import kernels
from .patching import after_import

if TYPE_CHECKING:
    from .observer import Observer

_observer: Observer | None = None
"""This process's, which holds all the state that there is."""


def steady() -> None:
    """All that is done in a run which is compared without being observed."""
    after_import("torch", kernels.settle)


def _start_observer() -> None:
    global _observer
    # Imported here, so that a run which is not observed does not wait for them.
    from . import handover
    from .events import Cold
    from .experiments import ranks
    from .journal import Journal
    from .observer import Observer
    from .settings import VARIABLE

    if folder := os.environ.get(VARIABLE):
        journal = Journal(folder)
        ranks.change(journal.settings.vary)
        warm = journal.settings.warm
        if warm and (variables := handover.hand_over(warm.address, warm.programs)):
            journal.write(Cold(variables))
        _observer = Observer(journal)
        _observer.start()


def install() -> None:
    _start_observer()
    steady()


def start_warm_run() -> None:
    """In the child of a warm interpreter, once it has the environment of the run."""
    from .settings import VARIABLE

    assert _observer, "the warm interpreter was started without the observer"
    _observer.start_warm_run(os.environ[VARIABLE])
