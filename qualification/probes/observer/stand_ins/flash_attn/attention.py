"""Attention, over rows of one length or over sequences that lie one after another."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...settings import FLASH_ATTENTION
from .. import gaps, telling

MAX_HEAD_WIDTH = 256


def _check(q: Tensor, k: Tensor, v: Tensor, dropout: float, softcap: float) -> None:
    """What the kernels refuse is the program's fault."""
    if q.dtype not in (torch.float16, torch.bfloat16):
        raise RuntimeError(f"FlashAttention takes only fp16 and bf16, and was given {q.dtype}")
    if not q.dtype == k.dtype == v.dtype:
        raise RuntimeError("FlashAttention takes queries, keys and values of one dtype")
    if not q.dim() == k.dim() == 4 or k.shape != v.shape or (len(q), q.shape[3]) != (len(k), k.shape[3]):
        shapes = ", ".join(str(tuple(part.shape)) for part in (q, k, v))
        raise RuntimeError(f"FlashAttention cannot fit together queries, keys and values of the shapes {shapes}")
    if q.shape[3] > MAX_HEAD_WIDTH:
        raise RuntimeError(f"FlashAttention takes heads that are at most {MAX_HEAD_WIDTH} wide")
    if q.shape[2] % k.shape[2]:
        raise RuntimeError("FlashAttention needs as many heads of queries for each head of keys")
    if dropout >= 1 or (dropout and softcap > 0):
        raise RuntimeError("FlashAttention takes a dropout below 1, and none together with a soft cap")


def visible_keys(queries: int, keys: int, causal: bool, window: tuple[int, int]) -> Tensor:
    """Where the two differ in length, their last places are aligned."""
    distance = torch.arange(keys)[None, :] - torch.arange(keys - queries, keys)[:, None]
    before, after = window[0], 0 if causal else window[1]
    visible = torch.ones_like(distance, dtype=torch.bool)
    if before >= 0:
        visible &= distance >= -before
    if after >= 0:
        visible &= distance <= after
    return visible


def attend(
    q: Tensor, k: Tensor, v: Tensor, visible: Tensor, scale: float | None, dropout: float, softcap: float = 0.0
) -> Tensor:
    sees_any = visible.any(-1, keepdim=True)
    with torch.autocast("cpu", enabled=False):
        queries = q.float().transpose(1, 2)
        keys, values = (part.float().transpose(1, 2).repeat_interleave(q.shape[2] // k.shape[2], 1) for part in (k, v))
        scores = queries @ keys.transpose(2, 3) * (q.shape[-1] ** -0.5 if scale is None else scale)
        if softcap > 0:
            scores = (scores / softcap).tanh() * softcap
        # A query that sees no key gives zeros.
        weights = scores.masked_fill(~visible & sees_any, -torch.inf).softmax(-1) * sees_any
        return (functional.dropout(weights, dropout) @ values).transpose(1, 2).to(q.dtype).contiguous()


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Any = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor:
    """Each tensor is of rows, tokens, heads and a head's width."""
    telling.used(FLASH_ATTENTION)
    gaps.refuse_given("flash_attn.flash_attn_func", alibi_slopes=alibi_slopes, return_attn_probs=return_attn_probs)
    _check(q, k, v, dropout_p, softcap)
    return attend(q, k, v, visible_keys(q.shape[1], k.shape[1], causal, window_size), softmax_scale, dropout_p, softcap)


def sequences_of(starts: Tensor, tokens: int, longest: int) -> list[slice]:
    """Where a kernel would silently read or leave what it should not, this raises."""
    if starts.dtype != torch.int32:
        raise RuntimeError(f"FlashAttention takes cu_seqlens of int32, and was given {starts.dtype}")
    bounds = starts.tolist()
    if len(bounds) < 2 or bounds != sorted(bounds) or bounds[0] < 0 or bounds[-1] > tokens:
        raise RuntimeError(f"cu_seqlens do not divide {tokens} tokens into sequences: {bounds}")
    sequences = [slice(start, end) for start, end in zip(bounds, bounds[1:])]
    if any(sequence.stop - sequence.start > longest for sequence in sequences):
        raise RuntimeError("a sequence is longer than max_seqlen, so the kernel would leave its end uncomputed")
    return sequences


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Any = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Any = None,
) -> Tensor:
    """Each tensor is of tokens, heads and a head's width, with one sequence after another."""
    options = {"alibi_slopes": alibi_slopes, "return_attn_probs": return_attn_probs, "block_table": block_table}
    gaps.refuse_given("flash_attn.flash_attn_varlen_func", **options)
    asking, asked = sequences_of(cu_seqlens_q, len(q), max_seqlen_q), sequences_of(cu_seqlens_k, len(k), max_seqlen_k)
    if len(asking) != len(asked):
        raise RuntimeError(f"cu_seqlens_q has {len(asking)} sequences, and cu_seqlens_k has {len(asked)}")
    outputs = []
    for queries, keys in zip(asking, asked):
        sequence = q[None, queries], k[None, keys], v[None, keys]
        outputs.append(flash_attn_func(*sequence, dropout_p, softmax_scale, causal, window_size, softcap)[0])
    # Tokens outside the sequences belong to none.
    return torch.cat([torch.zeros_like(q[: asking[0].start]), *outputs, torch.zeros_like(q[asking[-1].stop :])])


def flash_attn_qkvpacked_func(qkv: Tensor, *options: Any, **named: Any) -> Tensor:
    return flash_attn_func(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], *options, **named)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *options: Any, **named: Any) -> Tensor:
    return flash_attn_func(q, kv[:, :, 0], kv[:, :, 1], *options, **named)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *options: Any, **named: Any
) -> Tensor:
    q, k, v = qkv.unbind(1)
    return flash_attn_varlen_func(q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *options, **named)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *options: Any, **named: Any) -> Tensor:
    return flash_attn_varlen_func(q, kv[:, 0], kv[:, 1], *options, **named)


flash_attn_with_kvcache = gaps.refusal("flash_attn.flash_attn_with_kvcache")
