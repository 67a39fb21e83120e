"""What the first run of a command tells the harness, so that later runs can start warm: each process's imports."""

from __future__ import annotations

import os
import runpy
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .. import handover
from ..events import Event
from ..listener import Listener, guarded

if TYPE_CHECKING:
    from ..updates import Step

_INSTALLED = ("site-packages", "dist-packages")


@dataclass
class ImportsTorch(Event):
    event = "imports"
    program: str


@dataclass
class Trains(Event):
    """What a process had imported by its first update, and its environment at its start and at torch's."""

    event = "trains"
    program: str
    python: str
    modules: list[str]
    tops: list[str]
    started: dict[str, str]
    imported: dict[str, str]


@dataclass
class Witness(Event):
    """In a campaign. A process that is ended from outside could not say at its exit where it ran."""

    event = "witness"
    worker: dict[str, Any]


def _is_installed(name: str, module: Any) -> bool:
    """Only these may be imported ahead, since importing the user's code may do anything."""
    if name.startswith("__") or name.endswith("__main__"):
        return False
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and any(folder in file for folder in _INSTALLED)


class Imports(Listener):
    def attach(self) -> None:
        self._at_start = dict(os.environ)
        self._at_torch: dict[str, str] = {}
        self._has_told = False
        self.observer.imports.after("torch", self._note_torch)

    @guarded
    def _note_torch(self, torch: Any) -> None:
        self._at_torch = dict(os.environ)
        self.observer.journal.write(ImportsTorch(handover.program()))

    def prepare_step(self, step: Step) -> None:
        if not self.observer.settings.learn or self._has_told:
            return
        self._has_told = True
        journal, modules = self.observer.journal, dict(sys.modules)
        installed = [name for name, module in modules.items() if _is_installed(name, module)]
        tops = [name for name in modules if "." not in name]
        journal.write(Trains(handover.program(), sys.executable, installed, tops, self._at_start, self._at_torch))
        if witness := os.environ.get("QUALIFY_WITNESS"):
            journal.write(Witness(runpy.run_path(witness)["describe"]("trainer")))
