"""A run's settings, this process's file of events, and the end of its part in the run."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import signal
import sys
import time
from typing import Any, NoReturn

from . import settings
from .events import Event, Parked, Process


def text_digest(value: Any) -> str:
    return hashlib.sha256(value if isinstance(value, bytes) else repr(value).encode()).hexdigest()[:10]


def _line(event: Event) -> str:
    return json.dumps({"event": event.event, **vars(event)}, default=vars) + "\n"


class Journal:
    def __init__(self, folder: str) -> None:
        self.open(folder, warm=False)

    def open(self, folder: str, warm: bool) -> None:
        """Called again in the child of a warm interpreter, which belongs to another run than its parent."""
        self.folder = folder
        self.settings = settings.read(folder)
        self._warm = warm
        self._pid = 0
        self._path = ""

    @property
    def is_announced(self) -> bool:
        return self._pid == os.getpid()

    def announce(self) -> None:
        """Starts this process's file, unless it has one. A forked child has its parent's journal, but not its file."""
        if not self.is_announced:
            self._path = os.path.join(self.folder, f"{time.time_ns()}-{os.getpid()}.jsonl")
            self._pid = os.getpid()
            rank = os.environ.get("RANK", "")
            self._append(Process(self._warm, self._pid, os.getppid(), int(rank) if rank.isdecimal() else None))

    def write(self, event: Event) -> None:
        self.announce()
        self._append(event)

    def _append(self, event: Event) -> None:
        # Nothing is buffered, since a worker may be killed, or skip `atexit`.
        with open(self._path, "a", encoding="utf-8") as file:
            file.write(_line(event))

    def park(self, why: Event | None = None) -> NoReturn:
        """Waits to be ended with the other ranks. An exit would run the program's last save, or its script's next line."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        with contextlib.suppress(ValueError):  # Off the main thread, a handler stays until the kill that follows.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self.write(why or Parked())
        if not self.settings.is_check:  # Nobody is waiting to end a run that was meant to end by itself.
            os._exit(1)
        # A worker of a running cluster is no descendant of the command, and has to leave by itself.
        while time.time() < self.settings.deadline and os.path.isdir(self.folder):
            if os.path.exists(os.path.join(self.folder, settings.END_FILE)):
                break
            time.sleep(0.05)
        os._exit(0)
