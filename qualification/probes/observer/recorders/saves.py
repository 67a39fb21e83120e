"""What the program wrote between two updates, and whether it asked its objects for their state meanwhile."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..events import Event
from ..listener import Listener
from ..patching import Hook, before

_NOT_STATE = (".png", ".jpg", ".jpeg", ".gif", ".mp4", ".pdf", ".pyc", ".so", ".o", ".arrow", ".wandb", ".db", ".lock")
_NOT_SAVES = re.compile(r"__pycache__|session_\d{4}-\d\d-\d\d_[\d_-]+")
"""Folders of Python's, and of a Ray's own logs."""
_MOST_FILES = 200


@dataclass
class Wrote(Event):
    event = "wrote"
    update: int
    asked: list[str]
    files: list[str]
    text: int
    binary: int
    within: bool
    """It saved between two backward passes of one update, or before that update's step."""


@dataclass
class Loaded(Event):
    event = "loaded"
    path: str


@dataclass
class Restores(Event):
    """It loaded an optimizer's state."""

    event = "restores"


def _is_binary(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return b"\0" in file.read(4096) or path.endswith((".pkl", ".pickle"))
    return False


def _files_in(top: str) -> Iterator[tuple[str, os.stat_result]]:
    for folder, children, names in os.walk(top):
        children[:] = [name for name in children if not _NOT_SAVES.fullmatch(name)]
        for path in (os.path.join(folder, name) for name in names):
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                if stat.S_ISREG(status.st_mode):
                    yield path, status


class Saves(Listener):
    def attach(self) -> None:
        self._asked: set[str] = set()
        self._within = False
        self._stamps: dict[str, tuple[int, int]] = {}

    def hooks(self) -> Iterator[Hook]:
        yield Hook("torch:load", before(self._note_load), aliases=("torch.serialization",))
        yield Hook("torch:save", before(self._note_save), aliases=("torch.serialization",))
        yield Hook("torch.optim:Optimizer.load_state_dict", before(self._note_restore))
        yield Hook("torch.nn:Module.state_dict", before(lambda *_, **__: self._asked.add("weights")))
        yield Hook("torch.optim:Optimizer.state_dict", before(lambda *_, **__: self._asked.add("optimizer")))

    def _note_save(self, /, *_: Any, **__: Any) -> None:
        self._within |= self.observer.passes.window.backwards > 0

    def _note_load(self, /, f: Any = None, *_: Any, **__: Any) -> None:
        path = f if isinstance(f, (str, os.PathLike)) else getattr(f, "name", None)
        if isinstance(path, (str, os.PathLike)):
            self.observer.journal.write(Loaded(os.path.abspath(path)))

    def _note_restore(self, optimizer: Any, /, state_dict: Any = None, *_: Any, **__: Any) -> None:
        """A library may load a new optimizer's own state, which is empty, only to move it to the device."""
        if not isinstance(state_dict, dict) or state_dict.get("state", True):
            self.observer.journal.write(Restores())

    def update_due(self) -> None:
        """Only the watched folders can have changed, and they hold nothing but what the run wrote."""
        wrote = Wrote(self.observer.updates.done, sorted(self._asked), [], 0, 0, self._within)
        for path, status in (found for top in self.observer.settings.watch for found in _files_in(top)):
            stamp = (status.st_mtime_ns, status.st_size)
            if self._stamps.get(path) == stamp:
                continue
            self._stamps[path] = stamp
            if len(wrote.files) < _MOST_FILES:
                wrote.files.append(path)
            if path.endswith(_NOT_STATE) or "tfevents" in path:
                continue
            if _is_binary(path):
                wrote.binary += status.st_size
            else:
                wrote.text += status.st_size
        if wrote.update and (wrote.files or wrote.asked):
            self.observer.journal.write(wrote)
        self._asked, self._within = set(), False
