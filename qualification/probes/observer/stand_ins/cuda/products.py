"""Large products of matrices in half precision are summed in float32 and then rounded, as on a GPU.

A CPU without instructions for bfloat16 is otherwise about 25 times slower at the gradient of a real vocabulary's head.
"""

from __future__ import annotations

import warnings
from typing import Any

import torch

from ...listener import Listener

_HALVES = (torch.bfloat16, torch.float16)
_MANY_TERMS = 1 << 22


def _product(left: Any, right: Any) -> Any:
    dtype = left.dtype
    # For a single row, the conversion would cost more than the product.
    if dtype in _HALVES and dtype == right.dtype and len(left) > 1 and len(left) * right.numel() >= _MANY_TERMS:
        left, right = left.float(), right.float()
    unpatched = torch._C.TensorBase
    return unpatched.to(torch.ops.aten.mm.out(left, right, out=unpatched.new_empty(left, 0)), dtype)


class Products(Listener):
    def attach(self) -> None:
        self._library = torch.library.Library("aten", "IMPL")
        self.observer.patches.on_undo(self._library._destroy)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns that one of its kernels is replaced.
            self._library.impl("mm", _product, "CPU")
