"""Which layers ran in an update, and how: in what precision, recomputed or not, and on padded rows or not."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.nn.modules import batchnorm
from torch.nn.parameter import is_lazy

from .. import tensors
from ..listener import Listener
from ..tokens import Pass

TF32_EPSILON = 2.0**-10


@dataclass
class Summary:
    called: list[int] = field(default_factory=list)
    first: list[int] = field(default_factory=list)
    """The parameters of layers that have no trainable layer before them."""
    backwards: int = 0
    recomputed: bool = False
    evaluated: bool = False
    """A model in evaluation mode was called without gradients."""
    padded: bool = False
    batch_statistics: bool = False
    precision: float = 0.0
    """The machine epsilon of the coarsest type that a layer computed in."""


def is_compiled(module: Any) -> bool:
    return "_orig_mod" in module._modules


def _uses_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    return torch.cuda.is_initialized() and bool(
        matmul.fp32_precision == "tf32" if hasattr(torch.backends, "fp32_precision") else matmul.allow_tf32
    )


def _convolves_in_tf32(module: Any) -> bool:
    """cuDNN does so by default, in convolutions and recurrent layers, whatever is set for matrix products."""
    is_recurrent, cudnn = isinstance(module, torch.nn.RNNBase), torch.backends.cudnn
    made = (weight for weight in module._parameters.values() if weight is not None and not is_lazy(weight))
    weights = (weight for weight in made if weight.is_cuda)
    if not any(weight.dtype == torch.float32 and (is_recurrent or weight.dim() > 2) for weight in weights):
        return False
    if not hasattr(torch.backends, "fp32_precision"):
        return bool(cudnn.enabled and cudnn.allow_tf32)
    operation = "rnn" if is_recurrent else "conv"
    return bool(cudnn.enabled and torch._C._get_fp32_precision_getter("cuda", operation) == "tf32")


class Layers(Listener):
    def attach(self) -> None:
        self.window_closed()

    def window_closed(self) -> None:
        self.so_far = Summary()
        self._first_modules: set[int] = set()

    def module_entered(self, module: Any, arguments: Any, depth: int) -> None:
        if self.observer.passes.in_backward:
            self.so_far.recomputed = True
        elif not torch.is_grad_enabled():
            if not depth and not module.training:
                self.so_far.evaluated = True
        else:
            if isinstance(module, batchnorm._BatchNorm) and module.training:
                self.so_far.batch_statistics = True
            if module._parameters and arguments and not any(given.requires_grad for given in tensors.within(arguments)):
                self._first_modules.add(id(module))
            if is_compiled(module):
                self._note_compiled(module)
            parts = module.modules() if is_compiled(module) else [module]
            if torch.cuda.is_initialized() and (_uses_tf32() or any(map(_convolves_in_tf32, parts))):
                self.so_far.precision = max(self.so_far.precision, TF32_EPSILON)

    def _note_compiled(self, module: Any) -> None:
        """Its layers cannot be seen, so their type is taken from its parameters and from autocast."""
        floating = [parameter for parameter in module.parameters() if parameter.is_floating_point()]
        kinds = {parameter.dtype for parameter in floating}
        for device in {parameter.device.type for parameter in floating} & {"cpu", "cuda"}:
            with torch.no_grad():
                kinds.add((torch.ones(1, 1, device=device) @ torch.ones(1, 1, device=device)).dtype)
        self.so_far.precision = max([self.so_far.precision, *(torch.finfo(kind).eps for kind in kinds)])

    def layer_computed(self, module: Any, output: Any) -> None:
        self.so_far.precision = max(self.so_far.precision, torch.finfo(output.dtype).eps)

    def tokens_trained(self, seen: Pass) -> None:
        if self.observer.settings.is_check and not self.so_far.padded:
            self.so_far.padded = seen.can_be_repeated and (seen.mask is not None or seen.is_packed)

    def describe_window(self) -> Summary:
        window = self.observer.passes.window
        owners = {number: id(slot.owner()) for number, slot in self.observer.models.live().items()}
        return replace(
            self.so_far,
            called=[number for number, owner in owners.items() if owner in window.called],
            first=[number for number, owner in owners.items() if owner in self._first_modules],
            backwards=window.backwards,
            precision=max(self.so_far.precision, TF32_EPSILON if _uses_tf32() else 0.0),
        )
