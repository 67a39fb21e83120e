"""Rotary positions. Transformers 4 imports this function wherever it finds flash-attn."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...settings import FLASH_ATTENTION
from .. import gaps, telling


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: Any = 0,
    cu_seqlens: Any = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """`x` is of rows, tokens, heads and a head's width. The tables have a line for each position, and a column for each pair."""
    telling.used(FLASH_ATTENTION)
    gaps.refuse_given("flash_attn.apply_rotary_emb", cu_seqlens=cu_seqlens)
    if isinstance(seqlen_offsets, Tensor):
        telling.refuse("flash_attn.apply_rotary_emb with an offset for each row")
    end, pairs = seqlen_offsets + x.shape[1], cos.shape[1]
    if cos.shape != sin.shape or end > len(cos) or 2 * pairs > x.shape[3]:
        raise AssertionError(f"rotary tables of shape {tuple(cos.shape)} do not fit a tensor of {tuple(x.shape)}")
    cos, sin = (table.detach()[seqlen_offsets:end, None].float() for table in (cos, sin))
    firsts, seconds = slice(0, pairs), slice(pairs, 2 * pairs)
    if interleaved:
        firsts, seconds = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    before = x.to(torch.float32, copy=True)
    turned = x if inplace else x.clone()
    turned[..., firsts] = before[..., firsts] * cos - before[..., seconds] * sin
    turned[..., seconds] = before[..., firsts] * sin + before[..., seconds] * cos
    return turned
