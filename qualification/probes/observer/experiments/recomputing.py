"""Switches activation checkpointing on or off, where no framework has a setting for it."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from ..listener import Listener
from ..patching import Hook

# The other kind gives no gradient to a block whose inputs need none, as under LoRA.
NOT_REENTRANT = {"use_reentrant": False}


def switches(model: Any) -> list[Any]:
    """The outermost of its parts that can be told to recompute."""
    if getattr(type(model), "supports_gradient_checkpointing", False):
        return [model]
    return [part for child in model.children() for part in switches(child)]


def switch(model: Any, recompute: bool | None) -> None:
    """None leaves it as it is."""
    if recompute is None:
        return
    for part in switches(model):
        if recompute:
            part.gradient_checkpointing_enable(dict(NOT_REENTRANT))
        else:
            part.gradient_checkpointing_disable()


def _options_of(checkpoint: Callable[..., Any]) -> frozenset[str]:
    """They grow from release to release. Older ones take `preserve_rng_state` out of the function's arguments."""
    return frozenset({"preserve_rng_state", *inspect.signature(checkpoint).parameters} - {"args", "kwargs"})


def _call_directly(options: frozenset[str], _: Any, /, *arguments: Any, **named: Any) -> Any:
    function, *arguments_left = arguments or [named.get("function")]
    if function is None:  # It is used as a decorator.
        return lambda decorated: decorated
    return function(*arguments_left, **{name: value for name, value in named.items() if name not in options})


class Recomputing(Listener):
    def check_hooks(self) -> Iterator[Hook]:
        if self.observer.settings.vary.recompute is False:
            options = _options_of(importlib.import_module("torch.utils.checkpoint").checkpoint)
            yield Hook("torch.utils.checkpoint:checkpoint", functools.partial(_call_directly, options))
