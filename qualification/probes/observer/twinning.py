"""Changes that only the runs of a twin comparison get: no dropout, and for some a steady rate or a nudge to each layer."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from . import journal
from .patching import around

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
_PERIOD = 1021
_nudged: set[int] = set()
_held: dict[tuple[int, int], dict[str, Any]] = {}


@functools.cache
def _factors(device: Any, dtype: Any) -> Any:
    signs = torch.tensor(
        [1.0 if byte & 1 else -1.0 for byte in hashlib.shake_256(b"nudge").digest(_PERIOD)], dtype=torch.float64
    )
    return (1 + signs * torch.finfo(dtype).eps).to(device, dtype)


def nudged(output: Any) -> Any:
    """Each value moves by about one unit in its last place, as it might under another kernel or order of summation."""
    factors = _factors(output.device, output.dtype).repeat(output.numel() // _PERIOD + 1)
    # A product with a gradient would save a tensor, which a recomputed block does not expect.
    return output + (output.detach() * factors[: output.numel()].view(output.shape) - output.detach()).nan_to_num()


def nudge_weights(parameters: list[Any], precision: float) -> None:
    """Once, in place of the outputs of layers that cannot be seen."""
    for own in parameters:
        if type(own) is torch.nn.Parameter and id(own) not in _nudged:
            _nudged.add(id(own))
            signs = (_factors(own.device, torch.float32) - 1).sign().repeat(own.numel() // _PERIOD + 1)
            own.data.mul_((1 + precision * signs[: own.numel()].view(own.shape)).to(own.dtype))


def hold_settings(optimizers: list[Any]) -> None:
    """A program works out its schedule from its own idea of the batch, which a derived twin has made wrong."""
    for optimizer in optimizers:
        for number, group in enumerate(optimizer.param_groups):
            first = {name: group[name] for name in ("betas", "momentum", "weight_decay") if name in group}
            if isinstance(group.get("lr"), float):
                first["lr"] = group.get("initial_lr") or optimizer.defaults.get("lr") or group["lr"]
            group.update(_held.setdefault((id(optimizer), number), first))


def _without_rate(place: int, name: str) -> Callable[..., Any]:
    def call(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        if len(arguments) > place:
            return original(*arguments[:place], 0.0, *arguments[place + 1 :], **named)
        return original(*arguments, **{**named, name: 0.0})

    return call


def attach(_: Any) -> None:
    if "twin" in journal.settings()["experiments"]:
        for name in _DROPOUTS:
            around(functional, name, _without_rate(1, "p"))
        around(functional, "scaled_dot_product_attention", _without_rate(4, "dropout_p"))
