"""What the first run of a command tells the harness, so that later runs can start warm: each process's imports."""

from __future__ import annotations

import os
import runpy
import sys
import sysconfig
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .. import handover
from ..events import Event
from ..journal import text_digest
from ..listener import Listener, guarded

if TYPE_CHECKING:
    from ..updates import Step

_INSTALLED = ("site-packages", "dist-packages")
_WORTH_TELLING = 40
"""The modules that are imported between two events."""


@dataclass
class ImportsMuch(Event):
    """It imports torch or Ray, and so would gain by a warm start."""

    event = "imports"
    program: str


@dataclass
class Started(Event):
    """In the first run, it has just imported torch. A warm interpreter can begin to follow it."""

    event = "started"
    program: str
    python: str
    started: dict[str, str]
    imported: dict[str, str]


@dataclass
class Imported(Event):
    """More installed modules. They are told as they come, since a worker that takes no step is killed at its end."""

    event = "imported"
    program: str
    modules: list[str]


@dataclass
class Trains(Event):
    """What a process had imported by its first update, and its environment at its start and at torch's."""

    event = "trains"
    program: str
    python: str
    modules: list[str]
    tops: list[str]
    own_files: list[str]
    changed: dict[str, str]
    late: list[str]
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


def _own_files(modules: dict[str, Any]) -> list[str]:
    """Those that are neither installed, nor Python's own, nor qualify's."""
    others = (sysconfig.get_paths()["stdlib"], os.path.dirname(os.path.dirname(handover.__file__)))
    files = (getattr(module, "__dict__", {}).get("__file__") for module in modules.values())
    paths = {os.path.abspath(file) for file in files if isinstance(file, str) and os.path.isfile(file)}
    return sorted(path for path in paths if not path.startswith(others) and not any(top in path for top in _INSTALLED))


class Imports(Listener):
    def attach(self) -> None:
        self._at_start = dict(os.environ)
        self._at_torch: dict[str, str] = {}
        self._has_told = False
        self._seen: set[str] = set()
        if self.observer.settings.scouts and self.observer.settings.scouts == handover.program():
            self._tell_start()
        self.observer.imports.after("torch", self._note_torch)
        self.observer.imports.after("ray", self._note_ray)

    def warm_run_started(self) -> None:
        self._at_start = dict(os.environ)

    def _tell_start(self) -> None:
        if os.environ.get("RANK", "0") == "0":
            self.observer.journal.write(Started(handover.program(), sys.executable, self._at_start, self._at_start))
            self.observer.journal.park()

    @guarded
    def _note_ray(self, ray: Any) -> None:
        self.observer.journal.write(ImportsMuch(handover.program()))

    @guarded
    def _note_torch(self, torch: Any) -> None:
        self._at_torch = dict(os.environ)
        self.observer.journal.write(ImportsMuch(handover.program()))
        if self.observer.settings.learn:
            if "ray" not in sys.modules:  # All of Ray's workers are one program, and few of them train.
                self.observer.journal.write(Started(handover.program(), sys.executable, self._at_start, self._at_torch))
            self._tell_imports()
            sys.meta_path.insert(0, self)
            self.observer.patches.on_undo(lambda: sys.meta_path.remove(self))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """It finds nothing, and only hears of each import."""
        # Whatever a trainer imports after its first step, or a forked child does, may count on what it has set up.
        is_early = "ray" in sys.modules or (self.observer.journal.is_announced and not self._has_told)
        if is_early and len(sys.modules) >= len(self._seen) + _WORTH_TELLING:
            self._tell_imports()

    def _tell_imports(self) -> None:
        new = {name: module for name, module in dict(sys.modules).items() if name not in self._seen}
        self._seen.update(new)
        installed = [name for name, module in new.items() if _is_installed(name, module)]
        self.observer.journal.write(Imported(handover.program(), installed))

    def prepare_step(self, step: Step) -> None:
        if not self.observer.settings.learn or self._has_told:
            return
        self._has_told = True
        journal, modules = self.observer.journal, dict(sys.modules)
        installed = [name for name, module in modules.items() if _is_installed(name, module)]
        names = {name for name, _ in self._at_start.items() ^ os.environ.items()}
        changed = {name: text_digest(os.environ.get(name)) for name in names}
        late = [name for name in changed if self.observer.was_read_by_imports(name)]
        tops = [name for name in modules if "." not in name]
        journal.write(
            Trains(
                handover.program(),
                sys.executable,
                installed,
                tops,
                _own_files(modules),
                changed,
                late,
                self._at_start,
                self._at_torch,
            )
        )
        if witness := os.environ.get("QUALIFY_WITNESS"):
            journal.write(Witness(runpy.run_path(witness)["describe"]("trainer")))
