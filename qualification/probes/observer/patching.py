"""The ways in, where a library has no hook of its own."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

_waiting: dict[str, list[Callable[[Any], None]]] = {}


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not _Finder and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        loader: Any = spec and spec.loader
        if hasattr(loader, "exec_module") and not isinstance(loader, type):
            execute = loader.exec_module

            def exec_module(module: Any) -> None:
                execute(module)
                for action in _waiting.pop(name, ()) if module.__name__ == name else ():
                    action(module)

            loader.exec_module = exec_module
        return spec


def after_import(name: str, action: Callable[[Any], None]) -> None:
    if name in sys.modules:
        return action(sys.modules[name])
    _waiting.setdefault(name, []).append(action)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def around(owner: Any, name: str, wrapper: Callable[..., Any], *aliases: Any) -> None:
    """The wrapper is called with the original, then its arguments. `aliases` are other owners of the same function."""
    found = inspect.getattr_static(owner, name, None)
    original: Any = getattr(found, "__func__", found) if isinstance(found, classmethod) else found
    if original is None:
        return

    @functools.wraps(original)
    def replacement(*arguments: Any, **named: Any) -> Any:
        return wrapper(original, *arguments, **named)

    for each in (owner, *(alias for alias in aliases if getattr(alias, name, None) is original)):
        setattr(each, name, classmethod(replacement) if isinstance(found, classmethod) else replacement)


def before(owner: Any, name: str, action: Callable[..., Any], *aliases: Any) -> None:
    def wrapper(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        action(*arguments, **named)
        return original(*arguments, **named)

    around(owner, name, wrapper, *aliases)
