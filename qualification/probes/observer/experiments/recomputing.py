"""Switches activation checkpointing on or off, where no framework has a setting for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ..listener import Listener
from ..patching import Hook

_FOR_CHECKPOINT = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")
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


def _call_directly(_: Any, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    return function(*arguments, **{name: value for name, value in named.items() if name not in _FOR_CHECKPOINT})


class Recomputing(Listener):
    def check_hooks(self) -> Iterator[Hook]:
        if self.observer.settings.vary.recompute is False:
            yield Hook("torch.utils.checkpoint:checkpoint", _call_directly)
