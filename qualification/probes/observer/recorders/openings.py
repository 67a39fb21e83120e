"""Which files a run reads before its first update, in a run that may or may not be resuming."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..events import Event
from ..listener import Listener
from ..patching import Hook, before
from ..settings import SEEKS_RESUME


@dataclass
class Opened(Event):
    """A file is known by these two, since the sandbox shows it under another path than the harness sees."""

    event = "opened"
    size: int
    changed: int


@functools.cache
def _audited() -> list[Callable[[Any], None]]:
    """Those who are told of each file that is opened to be read. An audit hook cannot be taken back, so there is one."""
    told: list[Callable[[Any], None]] = []

    def hear(event: str, arguments: Any) -> None:
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            for tell in told:
                tell(arguments[0])

    sys.addaudithook(hear)
    return told


class Openings(Listener):
    def is_wanted(self) -> bool:
        return SEEKS_RESUME in self.observer.settings.experiments

    def check_hooks(self) -> Iterator[Hook]:
        _audited().append(self._note)
        self.observer.patches.on_undo(self.window_closed)
        # It opens its files outside Python, where no audit event is raised.
        for function in ("safetensors.torch:load_file", "safetensors.torch:load_model"):
            yield Hook(function, before(self._note), optional=True)

    def window_closed(self) -> None:
        _audited().clear()

    def _note(self, /, *arguments: Any, **named: Any) -> None:
        for path in (*arguments, *named.values()):
            if isinstance(path, (str, os.PathLike)) and not str(path).endswith((".py", ".pyc")):
                with contextlib.suppress(OSError, ValueError):
                    status = os.stat(path)
                    self.observer.journal.write(Opened(status.st_size, status.st_mtime_ns))
