"""What the ranks of a tensor-parallel layer exchange. Sequences are divided along the first dimension."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Exchange = Callable[[Tensor, Any], Tensor]


def keep(tensor: Tensor, group: Any) -> Tensor:
    return tensor.view_as(tensor)


def add_up(tensor: Tensor, group: Any) -> Tensor:
    total = tensor.clone(memory_format=torch.contiguous_format)
    torch.distributed.all_reduce(total, group=group)
    return total


def gather(tensor: Tensor, group: Any) -> Tensor:
    parts = [tensor.new_empty(tensor.shape) for _ in range(group.size())]
    torch.distributed.all_gather(parts, tensor.contiguous(), group=group)
    return torch.cat(parts)


def add_up_and_scatter(tensor: Tensor, group: Any) -> Tensor:
    if len(tensor) % group.size():
        raise RuntimeError(f"a sequence of {len(tensor)} tokens cannot be divided among {group.size()} ranks")
    own: Tensor = add_up(tensor, group).chunk(group.size())[group.rank()]
    return own.clone()


class _Exchanged(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, group: Any, of_values: Exchange, of_gradient: Exchange) -> Tensor:
        context.group, context.of_gradient = group, of_gradient
        return of_values(tensor, group)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return context.of_gradient(gradient, context.group), None, None, None


def exchanged(tensor: Tensor, group: Any, of_values: Exchange, of_gradient: Exchange) -> Any:
    return _Exchanged.apply(tensor, group, of_values, of_gradient)  # type: ignore[no-untyped-call]
