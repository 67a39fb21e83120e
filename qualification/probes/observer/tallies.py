"""Lets a sampler's copy be dated, although the trainer holds the weights in float32, or in shards.

A tally is a sum over the values, each rounded to bfloat16 and replaced by a fixed random number. So the tallies of the
shards add up to that of the model, however it is cut, flattened or padded with zeros.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable
from typing import Any

import torch

from . import tensors
from .settings import TALLY_MODULUS

_PATTERNS, _BLOCK = 1 << 16, 1 << 22


@functools.cache
def _numbers() -> Any:
    """One for each pattern of bits."""
    numbers = torch.frombuffer(
        bytearray(hashlib.shake_256(b"qualify tally 1").digest(8 * _PATTERNS)), dtype=torch.int64
    )
    numbers[0] = 0
    return numbers


def tally(parameters: Iterable[Any]) -> int:
    total = 0
    for flat in map(tensors.local, parameters):
        if flat is not None and flat.is_floating_point():
            for block in flat.split(_BLOCK):
                patterns = block.bfloat16().view(torch.int16).int() & (_PATTERNS - 1)
                total += int((torch.bincount(patterns, minlength=_PATTERNS).cpu() * _numbers()).sum())
    return total % TALLY_MODULUS
