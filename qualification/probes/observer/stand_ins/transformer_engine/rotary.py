"""Rotary positions, which start anew in each sequence of a packed row."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import gaps


def _turned(given: Tensor, angles: Tensor, interleaved: bool) -> Tensor:
    """The channels beyond those of the angles stay as they are."""
    width = angles.shape[-1]
    values = given[..., :width].float()
    if interleaved:
        partners = torch.stack([-values[..., 1::2], values[..., ::2]], -1).flatten(-2)
    else:
        partners = torch.cat([-values[..., width // 2 :], values[..., : width // 2]], -1)
    turned = values * angles.cos() + partners * angles.sin()
    return torch.cat([turned.to(given.dtype), given[..., width:]], -1)


def apply_rotary_pos_emb(
    t: Tensor,
    freqs: Tensor,
    tensor_format: str = "sbhd",
    start_positions: Any = None,
    interleaved: bool = False,
    fused: bool = False,
    cu_seqlens: Any = None,
    cp_size: int = 1,
    cp_rank: int = 0,
) -> Tensor:
    """`freqs` has the angles of each position, with two dimensions of one before the channels."""
    gaps.refuse_given("Transformer Engine's apply_rotary_pos_emb", start_positions=start_positions, cp_size=cp_size > 1)
    if tensor_format == "thd":
        places = torch.arange(len(t))
        starts = cu_seqlens[:-1].long()
        positions = places - starts[torch.searchsorted(starts, places, right=True) - 1]
        positions = positions.masked_fill(places >= cu_seqlens[-1], 0)  # These belong to no sequence.
    else:
        positions = torch.arange(t.shape[tensor_format.index("s")])
    if len(positions) and positions.max() >= len(freqs):
        raise RuntimeError(f"a sequence is longer than the {len(freqs)} positions that there are angles for")
    angles = freqs.float()[positions]
    if tensor_format != "sbhd":
        angles = angles[:, 0]
    return _turned(t, angles, interleaved)
