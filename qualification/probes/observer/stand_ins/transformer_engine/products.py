"""A linear layer's product, whose weight's gradient may go straight into Megatron's buffer for it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


@torch.no_grad()
def wgrad_gemm_accum_fp32(inputs: Tensor, gradient: Tensor, main_grad: Tensor) -> None:
    """The product is never rounded to the type of its factors."""
    rows, slopes = (tensor.reshape(-1, tensor.shape[-1]).float() for tensor in (inputs, gradient))
    with torch.autocast("cpu", enabled=False):
        main_grad.copy_(main_grad.float() + slopes.T @ rows)


wgrad_gemm_accum_fp16 = wgrad_gemm_accum_fp32


def get_dummy_wgrad(shape: list[int], dtype: torch.dtype, zero: bool = False) -> Tensor:
    """It only makes autograd call the weight's hooks. The real one is memory that nothing has written to."""
    return torch.full(shape, 0.0 if zero else torch.nan, dtype=dtype)


class _IntoMainGrad(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        context.parameter = weight  # A saved tensor may come back without its attributes.
        return functional.linear(inputs, weight.to(inputs.dtype), bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        (inputs, weight), parameter = context.saved_tensors, context.parameter
        of_weight = of_bias = None
        if context.needs_input_grad[1]:
            wgrad_gemm_accum_fp32(inputs, gradient, parameter.main_grad)
            if hasattr(parameter, "grad_added_to_main_grad"):
                parameter.grad_added_to_main_grad = True
                of_weight = get_dummy_wgrad(weight.shape, weight.dtype, getattr(parameter, "zero_out_wgrad", False))
        if context.needs_input_grad[2]:
            of_bias = gradient.reshape(-1, gradient.shape[-1]).sum(0)
        return gradient @ weight.to(gradient.dtype), of_weight, of_bias


def product(inputs: Tensor, weight: Tensor, bias: Tensor | None, into_main_grad: bool) -> Any:
    bias = None if bias is None else bias.to(inputs.dtype)
    if into_main_grad:
        return _IntoMainGrad.apply(inputs, weight, bias)  # type: ignore[no-untyped-call]
    return functional.linear(inputs, weight.to(inputs.dtype), bias)
