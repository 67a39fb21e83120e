"""The one object that owns the observer's state. It loads listeners as the program imports what they watch."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from . import experiments, integrations, patching, recorders, stand_ins
from .events import Event, MissingHook, Unseen
from .integrations.base import Integration
from .journal import Journal
from .listener import Entry, Listener, guarded
from .settings import Settings

if TYPE_CHECKING:
    from .models import Models
    from .passes import Passes
    from .recorders.graphs import Capture
    from .updates import Updates

Kind = TypeVar("Kind", bound=Listener)
REGISTRIES = {module.__name__: module.REGISTRY for module in (integrations, recorders, experiments)}


class Observer:
    # These three exist once the program has imported torch.
    passes: Passes
    updates: Updates
    models: Models

    def __init__(self, journal: Journal, registries: Mapping[str, Sequence[Entry]] = REGISTRIES) -> None:
        self.observer = self  # For `guarded`.
        self.journal = journal
        self.patches = patching.Patches()
        self.integrations: list[Integration] = []
        self.unseen: set[str] = set()
        self.capture: Capture | None = None
        """While a CUDA graph is being captured. No listener hears anything meanwhile."""
        self.was_read_by_imports: Callable[[str], bool] = lambda variable: False
        """By those that a warm interpreter made ahead of the program."""
        self._registries = registries
        self.imports = patching.Imports()
        self._loaded: list[Listener] = []
        self._hearing: dict[Callable[..., Any], list[Listener]] = {}
        self._wanted: list[Listener] = []
        self._about_libraries: list[Event] = []

    @property
    def settings(self) -> Settings:
        return self.journal.settings

    def start(self) -> None:
        self.journal.announce()
        self.imports.after("torch", self._follow_torch)
        registries = dict(self._registries)
        if self.settings.stand_in:
            registries[stand_ins.__name__] = stand_ins.REGISTRY
        for home, entries in registries.items():
            for entry in entries:
                if entry.package:
                    self.imports.after(entry.package, functools.partial(self._load, home, entry))
                else:
                    self._load(home, entry)

    def start_warm_run(self, folder: str) -> None:
        self.journal.open(folder, warm=True)
        self.journal.announce()
        for event in self._about_libraries:
            self.journal.write(event)
        self._wanted, self._hearing = [], {}
        for listener in list(self._loaded):
            listener.warm_run_started()
            self._join_run(listener)

    def stop(self) -> None:
        """Leaves every library as it was found. Only a test has a use for this."""
        self.imports.stop()
        self.patches.undo()

    def hearing(self, method: Callable[..., Any]) -> list[Listener]:
        """The listeners of this run that override a method of `Listener`."""
        if self.capture:
            return []
        found = self._hearing.get(method)
        if found is None:
            found = [listener for listener in self._wanted if getattr(type(listener), method.__name__) is not method]
            self._hearing[method] = found
        return found

    def find(self, kind: type[Kind]) -> Kind:
        """For a listener that builds on another."""
        return next(listener for listener in self._loaded if isinstance(listener, kind))

    def cannot_see(self, what: str) -> None:
        if what not in self.unseen:
            self.unseen.add(what)
            self.journal.write(Unseen(what))

    def tell_of_library(self, event: Event) -> None:
        """It is kept, since each run that is forked from a warm interpreter has to tell it again."""
        self._about_libraries.append(event)
        self.journal.write(event)

    @guarded
    def _follow_torch(self, torch: Any) -> None:
        from .models import Models
        from .passes import Passes
        from .updates import Updates

        self.passes, self.updates, self.models = Passes(self), Updates(self), Models(self)
        for part in (self.passes, self.updates, self.models):
            part.attach()
            self._set_hooks(part, part.hooks())

    @guarded
    def _load(self, home: str, entry: Entry, package: Any = None) -> None:
        if entry.package not in ("", "torch") and not hasattr(package, "__path__"):
            return  # A script of the user's has the library's name.
        module, _, name = entry.listener.partition(":")
        listener = getattr(importlib.import_module(f"{home}.{module}"), name)(self, entry.package)
        self._loaded.append(listener)
        if isinstance(listener, Integration):
            self.integrations.append(listener)
        listener.attach()
        self._set_hooks(listener, listener.hooks())
        self._join_run(listener)

    @guarded
    def _join_run(self, listener: Listener) -> None:
        if listener.is_wanted():
            self._wanted.append(listener)
            self._hearing = {}
            if self.settings.is_check:
                self._set_hooks(listener, listener.check_hooks())

    def _set_hooks(self, listener: Listener, hooks: Iterable[patching.Hook]) -> None:
        for hook in hooks:
            package = sys.modules.get(listener.package)
            # A module that a release has moved would otherwise be waited for in vain.
            if hook.module.startswith(f"{listener.package}.") and not patching.can_import(hook.module, package):
                self._miss(listener, hook)
            else:
                self.imports.after(hook.module, functools.partial(self._set_hook, listener, hook))

    @guarded
    def _set_hook(self, listener: Listener, hook: patching.Hook, module: Any) -> None:
        if not self.patches.apply(hook, module):
            self._miss(listener, hook)

    def _miss(self, listener: Listener, hook: patching.Hook) -> None:
        if not hook.optional:
            self.tell_of_library(MissingHook(hook.module.partition(".")[0], hook.target, type(listener).__name__))
