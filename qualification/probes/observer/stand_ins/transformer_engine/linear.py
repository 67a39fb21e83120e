"""Linear layers, whole or divided among ranks by their outputs (column) or by their inputs (row)."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import gaps
from .base import TransformerEngineBaseModule, activation_type, new_parameter
from .collectives import add_up, add_up_and_scatter, exchanged, gather, keep
from .norms import normalised
from .products import product

# They decide only speed and memory, as do all that begin with `ub_`.
_WITHOUT_EFFECT = ("name", "save_original_input", "symmetric_ar_type")
_USUAL_START = functools.partial(torch.nn.init.normal_, std=0.023)


def _share(size: int, ranks: int) -> int:
    if size % ranks:
        raise ValueError(f"a layer's {size} features cannot be divided among {ranks} ranks")
    return size // ranks


def _mark_divided(parameter: Tensor, dimension: int) -> None:
    vars(parameter).update(tensor_model_parallel=True, partition_dim=dimension, partition_stride=1)


class Linear(TransformerEngineBaseModule):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        sequence_parallel: bool = False,
        fuse_wgrad_accumulation: bool = False,
        tp_group: Any = None,
        tp_size: int = 1,
        get_rng_state_tracker: Callable[[], Any] | None = None,
        rng_tracker_name: str | None = None,
        init_method: Callable[[Tensor], Any] | None = None,
        bias: bool = True,
        return_bias: bool = False,
        params_dtype: Any = None,
        parallel_mode: str | None = None,
        device: Any = "cuda",
        **others: Any,
    ) -> None:
        super().__init__()
        unknown = {name: value for name, value in others.items() if not name.startswith(("ub_", *_WITHOUT_EFFECT))}
        gaps.refuse_given("Transformer Engine's Linear", **unknown)
        self.tp_group, self.tp_size = tp_group, tp_size if tp_group is None else tp_group.size()
        self.parallel_mode, self.sequence_parallel = parallel_mode, sequence_parallel and self.tp_size > 1
        self.in_features = _share(in_features, self.tp_size if parallel_mode == "row" else 1)
        self.out_features = _share(out_features, self.tp_size if parallel_mode == "column" else 1)
        self.use_bias, self.return_bias, self.fuse_wgrad_accumulation = bias, return_bias, fuse_wgrad_accumulation
        self._add_norm(params_dtype, device)

        self.weight = new_parameter([self.out_features, self.in_features], params_dtype, device)
        # The real one marks even a weight that no rank shares.
        _mark_divided(self.weight, 1 if parallel_mode == "row" else 0)
        names = [rng_tracker_name] if rng_tracker_name else []
        with get_rng_state_tracker().fork(*names) if get_rng_state_tracker else contextlib.nullcontext():
            (init_method or _USUAL_START)(self.weight)

        self.bias = new_parameter([self.out_features], params_dtype, device) if bias else self.weight.new_empty(0)
        if bias and parallel_mode == "column":
            _mark_divided(self.bias, 0)
        if bias and parallel_mode == "row":
            vars(self.bias).update(sequence_parallel=self.sequence_parallel)

    def _add_norm(self, dtype: Any, device: Any) -> None:
        """A norm's parameters come first, and their order decides the layout of an optimizer's checkpoint."""

    def _normalised(self, given: Tensor) -> Tensor:
        return given

    def set_tensor_parallel_group(self, tp_group: Any) -> None:
        self.tp_group = tp_group

    def forward(self, inp: Tensor, is_first_microbatch: bool | None = None) -> Any:
        """`is_first_microbatch` only keeps a weight's FP8 copy."""
        given = self._normalised(inp.to(activation_type(self, inp)))
        bias = self.bias if self.use_bias and not self.return_bias else None
        mode = self.parallel_mode if self.tp_size > 1 else None
        if mode == "column":
            ways = (gather, add_up_and_scatter) if self.sequence_parallel else (keep, add_up)
            given = exchanged(given, self.tp_group, *ways)
        output = product(given, self.weight, None if mode == "row" else bias, self.fuse_wgrad_accumulation)
        if mode == "row":
            ways = (add_up_and_scatter, gather) if self.sequence_parallel else (add_up, keep)
            output = exchanged(output, self.tp_group, *ways)
            if bias is not None:
                output = output + bias.to(output.dtype)
        return (output, self.bias.to(output.dtype)) if self.return_bias else output


class LayerNormLinear(Linear):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        eps: float = 1e-5,
        *,
        normalization: str = "LayerNorm",
        zero_centered_gamma: bool = False,
        **options: Any,
    ) -> None:
        if normalization not in ("LayerNorm", "RMSNorm"):
            raise ValueError(f"Transformer Engine has no normalization {normalization!r}")
        self.eps, self.normalization, self.zero_centered_gamma = eps, normalization, zero_centered_gamma
        super().__init__(in_features, out_features, **options)

    def _add_norm(self, dtype: Any, device: Any) -> None:
        shape = [self.in_features]
        self.layer_norm_weight = new_parameter(shape, dtype, device, 0.0 if self.zero_centered_gamma else 1.0)
        self.layer_norm_bias = new_parameter(shape, dtype, device) if self.normalization == "LayerNorm" else None
        for parameter in self.parameters():
            vars(parameter).update(sequence_parallel=self.sequence_parallel)

    def _normalised(self, given: Tensor) -> Tensor:
        return normalised(given, self.layer_norm_weight, self.layer_norm_bias, self.eps, self.zero_centered_gamma)
