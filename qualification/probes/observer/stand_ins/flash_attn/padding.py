"""Takes the tokens out of padded rows, gathers them from other ranks, and puts them back."""

from __future__ import annotations

import importlib
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def rearrange(*arguments: Any, **named: Any) -> Any:
    """Callers import it from flash-attn, which has it from einops."""
    return importlib.import_module("einops").rearrange(*arguments, **named)


def _check(tokens: Tensor) -> None:
    if tokens.dim() < 2:
        raise AssertionError("flash-attn moves only tokens that have a dimension of their own; add one of size 1")


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    _check(input)
    return input.index_select(0, indices)


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    _check(values)
    return values.new_zeros(first_axis_dim, *values.shape[1:]).index_copy(0, indices.long(), values)


def unpad_input(hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None) -> tuple[Any, ...]:
    """The kept tokens, their places, where each row's begin, the longest row, and how many each row uses."""
    kept = attention_mask if unused_mask is None else attention_mask + unused_mask
    lengths, places = kept.sum(-1, dtype=torch.int32), kept.flatten().nonzero()[:, 0]
    starts = functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    tokens = index_first_axis(hidden_states.flatten(0, 1), places)
    return tokens, places, starts, int(lengths.max()), attention_mask.sum(-1, dtype=torch.int32)


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    return index_put_first_axis(hidden_states, indices, batch * seqlen).view(batch, seqlen, *hidden_states.shape[1:])


def all_gather(input_: Tensor, process_group: Any) -> Tensor:
    """Along the first dimension, and with a gradient."""
    return torch.cat(importlib.import_module("torch.distributed.nn").all_gather(input_.contiguous(), process_group))
