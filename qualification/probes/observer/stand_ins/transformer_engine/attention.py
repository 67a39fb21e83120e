"""Attention over rows (`sbhd`, `bshd`), or over sequences that lie one after another (`thd`)."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from torch import Tensor

from .. import gaps, telling
from ..flash_attn.attention import attend, sequences_of, visible_keys
from .base import TransformerEngineBaseModule

_NAME = "Transformer Engine's DotProductAttention"
_MASK_TYPES = (
    *("no_mask", "padding", "arbitrary", "causal", "padding_causal"),
    *("causal_bottom_right", "padding_causal_bottom_right"),
)


def _sequences(tokens: int, lengths: Any, places: Any, longest: int | None) -> list[slice]:
    """Both are running totals. With `places`, each sequence is followed by padding."""
    if lengths is None:
        raise ValueError(f"{_NAME} needs cu_seqlens for packed sequences")
    sequences = sequences_of(lengths, tokens, longest or tokens)
    if places is None:
        return sequences
    rooms = sequences_of(places, tokens, tokens)
    return [slice(room.start, room.start + each.stop - each.start) for room, each in zip(rooms, sequences)]


class DotProductAttention(TransformerEngineBaseModule):
    def __init__(
        self,
        num_attention_heads: int,
        kv_channels: Any,
        num_gqa_groups: int | None = None,
        attention_dropout: float = 0.0,
        qkv_format: str = "sbhd",
        attn_mask_type: str = "causal",
        window_size: tuple[int, int] | None = None,
        sequence_parallel: bool = False,
        tp_size: int = 1,
        get_rng_state_tracker: Callable[[], Any] | None = None,
        tp_group: Any = None,
        layer_number: int | None = None,
        attention_type: str = "self",
        softmax_scale: float | None = None,
        softmax_type: str = "vanilla",
        cp_comm_type: str = "p2p",
        **others: Any,
    ) -> None:
        super().__init__()
        gaps.refuse_given(_NAME, softmax_type=softmax_type != "vanilla", **others)
        self.qkv_format, self.attn_mask_type, self.window_size = qkv_format, attn_mask_type, window_size
        self.attention_dropout, self.softmax_scale, self.cp_comm_type = attention_dropout, softmax_scale, cp_comm_type
        self.tp_group, self.layer_number, self.attention_type = tp_group, layer_number, attention_type
        # Each rank has heads of its own, which must not share their masks of dropout.
        self._tracker = None if sequence_parallel else get_rng_state_tracker

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        """Megatron saves nothing for this layer, and the real one does not miss its extra state either."""
        super()._load_from_state_dict({f"{prefix}_extra_state": None, **state_dict}, prefix, *others)

    def set_context_parallel_group(self, cp_group: Any, *_: Any, **__: Any) -> None:
        if cp_group is not None and cp_group.size() > 1:
            telling.refuse("Transformer Engine's context parallelism")

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, kind: str, window: Any, hidden: Tensor | None = None) -> Tensor:
        """Each tensor is of rows, tokens, heads and a head's width."""
        if kind.endswith("causal") and q.shape[1] != k.shape[1]:
            telling.refuse(f"{_NAME} with a causal mask over queries and keys of different lengths")
        visible = visible_keys(q.shape[1], k.shape[1], "causal" in kind, window or self.window_size or (-1, -1))
        if hidden is not None:
            visible = visible & ~hidden
        dropout = self.attention_dropout if self.training else 0.0
        with self._tracker().fork() if self._tracker and dropout else contextlib.nullcontext():
            return attend(q, k, v, visible, self.softmax_scale, dropout)

    def forward(
        self,
        query_layer: Tensor,
        key_layer: Tensor,
        value_layer: Tensor,
        attention_mask: Any = None,
        qkv_format: str | None = None,
        cu_seqlens_q: Any = None,
        cu_seqlens_kv: Any = None,
        cu_seqlens_q_padded: Any = None,
        cu_seqlens_kv_padded: Any = None,
        max_seqlen_q: int | None = None,
        max_seqlen_kv: int | None = None,
        attn_mask_type: str | None = None,
        window_size: tuple[int, int] | None = None,
        num_splits: int | None = None,
        **others: Any,
    ) -> Tensor:
        gaps.refuse_given(_NAME, **others)
        q, k, v = query_layer, key_layer, value_layer
        kind, layout = attn_mask_type or self.attn_mask_type, qkv_format or self.qkv_format
        if kind not in _MASK_TYPES or not q.dtype == k.dtype == v.dtype:
            raise ValueError(f"{_NAME} takes one of the masks {_MASK_TYPES}, and queries, keys and values of one dtype")
        if layout != "thd":
            if layout == "sbhd":
                q, k, v = (part.transpose(0, 1) for part in (q, k, v))
            output = self._attend(q, k, v, kind, window_size, _hidden_by(attention_mask, kind)).flatten(2)
            return output.transpose(0, 1).contiguous() if layout == "sbhd" else output
        if "padding" not in kind:
            raise ValueError(f"{_NAME} needs a mask of padding for packed sequences, and was given {kind!r}")
        asking = _sequences(len(q), cu_seqlens_q, cu_seqlens_q_padded, max_seqlen_q)
        asked = _sequences(len(k), cu_seqlens_kv, cu_seqlens_kv_padded, max_seqlen_kv)
        output = q.new_zeros(*q.shape[:2], v.shape[2])
        for queries, keys in zip(asking, asked):
            output[queries] = self._attend(q[None, queries], k[None, keys], v[None, keys], kind, window_size)[0]
        return output.flatten(1)


def _hidden_by(mask: Any, kind: str) -> Tensor | None:
    """A mask is true where it hides. Under a plain causal type it is not looked at, as in the real one."""
    if "padding" not in kind and kind != "arbitrary":
        return None
    if not isinstance(mask, Tensor):
        telling.refuse(f"{_NAME} with a mask of padding that is not one tensor")
    return mask if kind == "arbitrary" else mask | mask.transpose(2, 3)
