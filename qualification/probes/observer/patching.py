"""The ways into a library that has no hook to offer: waiting for its import, and wrapping its functions."""

from __future__ import annotations

import functools
import importlib.machinery
import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class Imports:
    """A finder that finds nothing itself, but acts on a module as soon as the program has imported it."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[Callable[[Any], None]]] = {}

    def after(self, name: str, action: Callable[[Any], None]) -> None:
        if sys.modules.get(name) is not None:
            action(sys.modules[name])
            return
        self._waiting.setdefault(name, []).append(action)
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def stop(self) -> None:
        self._waiting.clear()
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._waiting or self not in sys.meta_path:
            return None
        later = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        loader: Any = spec and spec.loader
        if hasattr(loader, "exec_module") and not isinstance(loader, type):
            execute = loader.exec_module

            def exec_module(module: Any) -> None:
                execute(module)
                if module.__name__ == name:  # One loader may serve many modules.
                    for action in self._waiting.pop(name, ()):
                        action(module)

            loader.exec_module = exec_module
        return spec


def after_import(name: str, action: Callable[[Any], None]) -> None:
    Imports().after(name, action)


def can_import(name: str, package: Any) -> bool:
    """Whether an imported package has a module of this name. Nothing is imported to find out."""
    if name in sys.modules:
        return True
    reached, folders = package.__name__, list(package.__path__)
    for part in name[len(reached) + 1 :].split("."):
        spec = importlib.machinery.PathFinder.find_spec(part, folders)
        if spec is None:
            return False
        folders = list(spec.submodule_search_locations or ())
    return True


class Hook(NamedTuple):
    """One function to wrap. The wrapper is called with the original, and then with the call's arguments."""

    target: str
    """As `module:function` or `module:Class.method`."""
    wrapper: Callable[..., Any]
    aliases: tuple[str, ...] = ()
    """Other modules that hold the same function."""
    optional: bool = False
    """Only some releases have it, and nothing goes unseen in the others."""
    subclasses: bool = False
    """Each subclass that defines the method is wrapped, in place of the class."""

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]


def before(action: Callable[..., Any]) -> Callable[..., Any]:
    """A wrapper that shows the arguments to `action`, and then calls the original."""

    def wrapper(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        action(*arguments, **named)
        return original(*arguments, **named)

    return wrapper


def _subclasses(kind: Any) -> set[type]:
    return {found for child in kind.__subclasses__() for found in (child, *_subclasses(child))}


def _unbound(owner: Any, name: str) -> Any:
    """As it was defined, so that a class method is still known as one."""
    for holder in owner.__mro__ if isinstance(owner, type) else [owner]:
        if name in vars(holder):
            return vars(holder)[name]
    return None


class Patches:
    """What has been changed in other people's modules, and how to put it back."""

    def __init__(self) -> None:
        self._undoing: list[Callable[[], Any]] = []

    def apply(self, hook: Hook, module: Any) -> bool:
        """Whether the target was there."""
        *path, name = hook.target.partition(":")[2].split(".")
        owner = module
        for part in path:
            owner = getattr(owner, part, None)
        if owner is None:
            return False
        owners = [kind for kind in _subclasses(owner) if name in vars(kind)] if hook.subclasses else [owner]
        owners = [found for found in owners if _unbound(found, name) is not None]
        for found in owners:
            self._wrap(found, name, hook)
        return bool(owners)

    def _wrap(self, owner: Any, name: str, hook: Hook) -> None:
        found, wrapper = _unbound(owner, name), hook.wrapper
        original: Any = found.__func__ if isinstance(found, (classmethod, staticmethod)) else found

        @functools.wraps(original)
        def replacement(*arguments: Any, **named: Any) -> Any:
            return wrapper(original, *arguments, **named)

        self.set(owner, name, replacement if found is original else type(found)(replacement))
        for alias in map(sys.modules.get, hook.aliases):
            if getattr(alias, name, None) is original:
                self.set(alias, name, replacement)

    def set(self, owner: Any, name: str, value: Any) -> None:
        if name in vars(owner):
            self.on_undo(functools.partial(setattr, owner, name, vars(owner)[name]))
        else:
            self.on_undo(functools.partial(delattr, owner, name))
        setattr(owner, name, value)

    def on_undo(self, action: Callable[[], Any]) -> None:
        self._undoing.append(action)

    def undo(self) -> None:
        while self._undoing:
            self._undoing.pop()()
