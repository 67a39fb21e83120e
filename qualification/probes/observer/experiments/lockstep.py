"""Further passes of a model whose ranks gather its shards from one another, when each rank wants another number of them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

_OF_FSDP = {"FullyShardedDataParallel", "FSDPModule"}


def whole_calls(root: Any, calls: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Of nested calls, those that gather all the shards. None do where a model is split and not sharded."""
    found, size = [], len(list(root.parameters()))
    for module, inputs in calls:
        if len(list(module.parameters())) < size:
            break
        found.append((module, inputs))
        if _OF_FSDP & {kind.__name__ for kind in type(module).__mro__}:
            return found
    return found if any(hasattr(parameter, "ds_tensor") for parameter in root.parameters()) else []


def _any_rank_wants(wants: bool, device: Any) -> bool:
    flag = torch.tensor([float(wants)], device=device)
    torch.distributed.all_reduce(flag)
    return bool(flag)


def announced(module: Any, device: Any) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        _any_rank_wants(True, device)
        return module(*arguments, **named)

    return call


def serve_others(any_pass: Callable[[], Any], device: Any) -> None:
    """Once this rank has made all of its own."""
    while _any_rank_wants(False, device):
        with contextlib.suppress(Exception):
            any_pass()
