"""Switches activation checkpointing on or off, where no framework has a setting for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import variation
from .patching import around

_OWN_ARGUMENTS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")
# The other kind gives no gradient to a block whose inputs need none, as under LoRA.
NOT_REENTRANT = {"use_reentrant": False}


def switches(model: Any) -> list[Any]:
    """The outermost of its parts that are Transformers models and can recompute."""
    if getattr(type(model), "supports_gradient_checkpointing", False):
        return [model]
    return [switch for child in model.children() for switch in switches(child)]


def switch(model: Any) -> None:
    wanted = variation.wanted().recompute
    for own in switches(model) if wanted is not None else ():
        own.gradient_checkpointing_enable(dict(NOT_REENTRANT)) if wanted else own.gradient_checkpointing_disable()


def attach(module: Any) -> None:
    def directly(_: Any, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        return function(*arguments, **{name: value for name, value in named.items() if name not in _OWN_ARGUMENTS})

    if variation.wanted().recompute is False:
        around(module, "checkpoint", directly)
