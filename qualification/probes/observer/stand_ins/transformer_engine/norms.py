"""Layer norm and RMS norm. As the kernels do, they compute in float32 and round once."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import gaps
from .base import TransformerEngineBaseModule, new_parameter


def normalised(given: Tensor, weight: Tensor, bias: Tensor | None, eps: float, is_zero_centered: bool) -> Tensor:
    """Without a bias it is the RMS norm, which leaves the mean in."""
    values, scale = given.float(), weight.float() + is_zero_centered
    if bias is not None:
        values = values - values.mean(-1, keepdim=True)
    values = values * torch.rsqrt(values.square().mean(-1, keepdim=True) + eps) * scale
    return (values if bias is None else values + bias.float()).to(given.dtype)


class _Norm(TransformerEngineBaseModule):
    _has_bias: bool

    def __init__(
        self,
        normalized_shape: int | None = None,
        eps: float = 1e-5,
        sequence_parallel: bool | None = None,
        params_dtype: Any = None,
        zero_centered_gamma: bool = False,
        hidden_size: int | None = None,
        device: Any = "cuda",
        dtype: Any = None,
        **others: Any,
    ) -> None:
        super().__init__()
        gaps.refuse_given(f"Transformer Engine's {type(self).__name__}", **others)
        self.eps, self.zero_centered_gamma, self.sequence_parallel = eps, zero_centered_gamma, sequence_parallel
        shape, dtype = [normalized_shape or hidden_size], dtype or params_dtype
        self.weight = new_parameter(shape, dtype, device, 0.0 if zero_centered_gamma else 1.0)
        if self._has_bias:
            self.bias = new_parameter(shape, dtype, device)
        if sequence_parallel is not None:
            for parameter in self.parameters():
                vars(parameter).update(sequence_parallel=sequence_parallel)

    def forward(self, given: Tensor) -> Tensor:
        bias = self.bias if self._has_bias else None
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else self.weight.dtype
        return normalised(given.to(dtype), self.weight, bias, self.eps, self.zero_centered_gamma)


class LayerNorm(_Norm):
    _has_bias = True


class RMSNorm(_Norm):
    _has_bias = False
