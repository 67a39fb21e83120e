"""Moves each layer's output by about one unit in its last place, as another kernel or order of summation might.

How far that moves the gradient is how far two healthy twins may lie apart.
"""

from __future__ import annotations

import functools
import hashlib
from typing import Any

import torch

from ..listener import Listener
from ..recorders.layers import Layers, is_compiled
from ..settings import NUDGE

_PERIOD = 1021


@functools.cache
def _factors(device: Any, dtype: Any) -> Any:
    signs = [1.0 if byte & 1 else -1.0 for byte in hashlib.shake_256(b"nudge").digest(_PERIOD)]
    return (1 + torch.tensor(signs, dtype=torch.float64) * torch.finfo(dtype).eps).to(device, dtype)


def _tiled(pattern: Any, like: Any) -> Any:
    return pattern.repeat(like.numel() // _PERIOD + 1)[: like.numel()].view(like.shape)


class Nudge(Listener):
    def attach(self) -> None:
        self._nudged_weights: set[int] = set()

    def is_wanted(self) -> bool:
        return NUDGE in self.observer.settings.experiments

    def change_output(self, output: Any) -> Any:
        if type(output) is not torch.Tensor:
            return output
        values = output.detach()
        # A product with a gradient would save a tensor, which a recomputed block does not expect.
        return output + (values * _tiled(_factors(output.device, output.dtype), output) - values).nan_to_num()

    def module_entered(self, module: Any, arguments: Any, depth: int) -> None:
        """A compiled module's layers cannot be seen, so its weights are nudged once in their place."""
        if not is_compiled(module) or self.observer.passes.in_backward or not torch.is_grad_enabled():
            return
        precision = self.observer.find(Layers).so_far.precision
        for weight in module.parameters():
            is_plain = type(weight) is torch.nn.Parameter and weight.is_floating_point()
            if is_plain and id(weight) not in self._nudged_weights:
                self._nudged_weights.add(id(weight))
                signs = _tiled((_factors(weight.device, torch.float32) - 1).sign(), weight)
                weight.data.mul_((1 + precision * signs).to(weight.dtype))
