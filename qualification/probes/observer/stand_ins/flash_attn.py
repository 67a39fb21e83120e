"""The functions of flash-attn 2 that trainers call, in plain torch. As its kernels do, they compute in float32."""

from __future__ import annotations

import importlib
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional

from ..settings import FLASH_ATTENTION
from . import telling

MAX_HEAD_WIDTH = 256


def _check(q: Tensor, k: Tensor, v: Tensor) -> None:
    """What the kernels refuse is the program's fault."""
    if q.dtype not in (torch.float16, torch.bfloat16):
        raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
    if not q.dtype == k.dtype == v.dtype:
        raise RuntimeError("query, key and value must have the same dtype")
    if q.shape[-1] > MAX_HEAD_WIDTH:
        raise RuntimeError(f"FlashAttention takes heads that are at most {MAX_HEAD_WIDTH} wide")
    if q.shape[-2] % k.shape[-2]:
        raise RuntimeError("the number of heads in key and value must divide that in query")


def _refuse_given(function: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            telling.refuse(f"flash_attn.{function}({name}=...)")


def _visible(queries: int, keys: int, causal: bool, window: tuple[int, int]) -> Tensor:
    """Where the two differ in length, their last places are aligned."""
    distance = torch.arange(keys)[None, :] - torch.arange(keys - queries, keys)[:, None]
    before, after = window[0], 0 if causal else window[1]
    visible = torch.ones_like(distance, dtype=torch.bool)
    if before >= 0:
        visible &= distance >= -before
    if after >= 0:
        visible &= distance <= after
    return visible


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
    _refuse_given("flash_attn_func", alibi_slopes=alibi_slopes, return_attn_probs=return_attn_probs)
    _check(q, k, v)
    visible = _visible(q.shape[1], k.shape[1], causal, window_size)
    sees_any = visible.any(1, keepdim=True)
    with torch.autocast("cpu", enabled=False):
        queries = q.float().transpose(1, 2)
        keys, values = (part.float().transpose(1, 2).repeat_interleave(q.shape[2] // k.shape[2], 1) for part in (k, v))
        scores = queries @ keys.transpose(2, 3) * (q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale)
        if softcap > 0:
            scores = (scores / softcap).tanh() * softcap
        # A query that sees no key gives zeros.
        weights = scores.masked_fill(~visible & sees_any, -torch.inf).softmax(-1) * sees_any
        return (functional.dropout(weights, dropout_p) @ values).transpose(1, 2).to(q.dtype).contiguous()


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
    _refuse_given("flash_attn_varlen_func", **options)
    if cu_seqlens_q.dtype != torch.int32 or cu_seqlens_k.dtype != torch.int32:
        raise RuntimeError("cu_seqlens_q and cu_seqlens_k must have dtype int32")
    of_queries, of_keys = cu_seqlens_q.tolist(), cu_seqlens_k.tolist()
    outputs = []
    for number in range(len(of_queries) - 1):
        asking, asked = slice(*of_queries[number : number + 2]), slice(*of_keys[number : number + 2])
        if asking.stop - asking.start > max_seqlen_q or asked.stop - asked.start > max_seqlen_k:
            raise RuntimeError("a sequence is longer than max_seqlen, so the kernel would leave its end uncomputed")
        sequence = q[None, asking], k[None, asked], v[None, asked]
        outputs.append(flash_attn_func(*sequence, dropout_p, softmax_scale, causal, window_size, softcap)[0])
    # Tokens past the last sequence belong to none.
    return torch.cat([*outputs, torch.zeros_like(q[of_queries[-1] :])])


def flash_attn_with_kvcache(*_: Any, **__: Any) -> NoReturn:
    telling.refuse("flash_attn.flash_attn_with_kvcache")


def rearrange(*arguments: Any, **named: Any) -> Any:
    """Callers import it from flash-attn, which has it from einops."""
    return importlib.import_module("einops").rearrange(*arguments, **named)


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    return input.index_select(0, indices)


def unpad_input(hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None) -> tuple[Any, ...]:
    """The kept tokens, their places, where each row's begin, the longest row, and how many each row uses."""
    kept = attention_mask if unused_mask is None else attention_mask + unused_mask
    lengths, places = kept.sum(-1, dtype=torch.int32), kept.flatten().nonzero()[:, 0]
    starts = functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    tokens = index_first_axis(hidden_states.flatten(0, 1), places)
    return tokens, places, starts, int(lengths.max()), attention_mask.sum(-1, dtype=torch.int32)


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    padded = hidden_states.new_zeros(batch * seqlen, *hidden_states.shape[1:]).index_copy(0, indices, hidden_states)
    return padded.view(batch, seqlen, *hidden_states.shape[1:])


def cross_entropy_loss(
    logits: Tensor,
    labels: Tensor,
    precomputed_lse: Any = None,
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    lse_square_scale: float = 0.0,
    ignore_index: int = -100,
    inplace_backward: bool = False,
    process_group: Any = None,
) -> tuple[Tensor, Tensor]:
    """For each row its loss, and the part of that which is a penalty on the normaliser."""
    telling.used(FLASH_ATTENTION)
    _refuse_given("cross_entropy_loss", precomputed_lse=precomputed_lse, process_group=process_group)
    scores = logits.float() * logit_scale
    losses = functional.cross_entropy(
        scores, labels.long(), reduction="none", ignore_index=ignore_index, label_smoothing=label_smoothing
    )
    if not lse_square_scale:
        return losses, torch.zeros_like(losses)
    penalties = lse_square_scale * scores.logsumexp(-1).square() * (labels != ignore_index)
    return losses + penalties, penalties.detach()


def all_gather(input_: Tensor, process_group: Any) -> Tensor:
    """Along the first dimension, and with a gradient."""
    return torch.cat(importlib.import_module("torch.distributed.nn").all_gather(input_, process_group))
