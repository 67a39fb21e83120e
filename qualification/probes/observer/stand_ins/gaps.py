"""What a stand-in for a library does when it is asked for more than it has. That is never the program's fault."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from . import telling


def missing(owner: str, name: str) -> AttributeError:
    """Programs probe for attributes, so this ends no run. If it is not caught, the harness knows it by its words."""
    return AttributeError(f"qualify's stand-in for {owner} has no {name}")


def refusal(call: str) -> Callable[..., NoReturn]:
    """In place of a function that the library has, and that a program may import or probe for without calling it."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        telling.refuse(call)

    return refuse


class _Absent(type):
    def __getattr__(cls, name: str) -> Any:
        """Programs keep a class's methods, so as to wrap them."""
        if name.startswith("__"):
            raise AttributeError(name)
        return refusal(f"{cls.__name__}.{name}")


@functools.cache
def absent(name: str) -> type:
    """In place of a class or a function that a program may import, subclass and compare with, but not call."""
    return _Absent(name.rpartition(".")[2], (), {"__init__": refusal(name)})


def refused(*names: str) -> dict[str, str]:
    """For a table of a package's modules: the names that are `absent`."""
    return dict.fromkeys(names, "")


def refuse_given(function: str, **options: Any) -> None:
    """For options that are off unless they are given."""
    for name, value in options.items():
        if value is not None and value is not False:
            telling.refuse(f"{function}({name}=...)")


class Partial:
    """It has only some of the attributes of the library's class of the same name."""

    _refused: tuple[str, ...] = ()
    """Methods of that class which are not implemented."""

    def __getattr__(self, name: str) -> Any:
        if name in self._refused:
            return refusal(f"{type(self).__name__}.{name}")
        raise missing(type(self).__name__, name)


class Parts:
    """For an object of the library's from which programs only read."""

    def __init__(self, kind: str, /, **parts: Any) -> None:
        vars(self).update(parts, _kind=kind)

    def __getattr__(self, name: str) -> Any:
        raise missing(vars(self).get("_kind", "this"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        """It is spelled out for type checkers."""
        super().__setattr__(name, value)
