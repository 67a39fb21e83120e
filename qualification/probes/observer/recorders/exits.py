"""How each process ends. A shell may hide that, as `python train.py | tee log` does."""

from __future__ import annotations

import atexit
import contextlib
import sys
from _thread import get_ident
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..events import Event
from ..listener import Listener
from ..patching import Hook, before


@dataclass
class Exited(Event):
    """A process that is killed writes none."""

    event = "exited"
    failure: str
    """Empty if it ended well. It never holds an exception's message, which may quote anything."""
    raised: bool


def _failure_of(status: Any) -> str:
    if status is None or status == 0:
        return ""
    return f"exited with status {status if isinstance(status, int) else 1}"


class Exits(Listener):
    def attach(self) -> None:
        self._asked_for = ""
        """What the latest call of `sys.exit` means, unless the program has caught that and gone on."""
        self._training_threads: set[int] = set()
        atexit.register(self._at_exit)
        self.observer.patches.on_undo(lambda: atexit.unregister(self._at_exit))

    def hooks(self) -> Iterator[Hook]:
        yield Hook("sys:exit", before(self._note_exit))
        yield Hook("os:_exit", before(lambda status: self._tell(_failure_of(status))), aliases=("posix",))
        yield Hook("threading:excepthook", before(self._note_thread))
        yield Hook("multiprocessing.process:BaseProcess._bootstrap", self._run_child)

    def backward_started(self, losses: Any) -> None:
        self._asked_for = ""
        self._training_threads.add(get_ident())

    def _note_exit(self, status: Any = None) -> None:
        self._asked_for = _failure_of(status)

    def _note_thread(self, raised: Any) -> None:
        """Other threads, such as a logger's, may die without harm."""
        if get_ident() in self._training_threads and not issubclass(raised.exc_type, SystemExit):
            self._tell(f"raised {raised.exc_type.__name__} in the thread that trained", raised=True)

    def _run_child(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        """`multiprocessing` catches a child's exception itself."""
        status = original(*arguments, **named)
        if status and not self._asked_for:
            self._tell("raised an exception", raised=True)
        else:
            self._tell(_failure_of(status))
        return status

    def _at_exit(self) -> None:
        # The interpreter keeps an uncaught exception here, whatever has become of `sys.excepthook`.
        raised = getattr(sys, "last_value", None)
        if isinstance(raised, Exception):
            self._tell(f"raised {type(raised).__name__}", raised=True)
        else:
            self._tell(self._asked_for)

    def _tell(self, failure: str, raised: bool = False) -> None:
        journal = self.observer.journal
        if failure or journal.is_announced:  # A forked child that has had nothing to say gets no file for this.
            with contextlib.suppress(OSError):  # The run's folder may be gone.
                journal.write(Exited(failure, raised))
