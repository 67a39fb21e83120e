"""Knows clipping by what is done to the gradients, whichever function does it.

A gradient is clipped when it is clamped, or scaled by something that was computed from gradients. Dividing it by a count
of tokens or ranks, or by a loss scale, is no clipping. Only a twin's runs are watched so, since that slows each
function of torch that is called between a backward pass and the step, and makes the compiler compile again.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import torch
import torch.utils._device
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from .. import tensors
from ..listener import Listener, guarded
from ..observer import Observer
from ..recorders.gradients import Gradients
from ..settings import TWIN
from ..updates import Step

_SCALING = {"mul", "imul", "rmul", "multiply", "div", "idiv", "divide", "true_divide", "truediv", "itruediv"}
_CLAMPING = {"clamp", "clip", "clamp_min", "clamp_max"}
_READING = {"item", "__float__", "tolist"}
# Their results take only a type, a shape or a device from their argument.
_COPYING_FORM = ("new_", "zeros_like", "ones_like", "empty_like", "full_like")


def _place(tensor: Any) -> int:
    """It is the same for `.data`, `.detach()` and the local part of a sharded tensor. Zero if it has no memory."""
    tensor = getattr(tensor, "_local_tensor", tensor)
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return tensor.data_ptr() if is_plain and torch._C._has_storage(tensor) else 0


def _is_ratio_of_counts(number: float) -> bool:
    """A number that comes from a norm is none, except by a chance of about one in a million."""
    size = abs(number)
    if not math.isfinite(size) or size in (0, 1):
        return True
    ratio = Fraction(min(size, 1 / size)).limit_denominator(10**9)
    return ratio.numerator <= 4096 and math.isclose(ratio, min(size, 1 / size), rel_tol=1e-15)


class _Watch(TorchFunctionMode):
    """Sees every function of torch that is called from the end of a backward pass until it is stopped."""

    def __init__(self, observer: Observer, before_clipping: Callable[[list[Any]], None]) -> None:
        super().__init__()
        self.observer = observer
        self._before_clipping = before_clipping
        self._is_on = False
        self._parameters: dict[int, Any] = {}
        """By the place of each one's gradient."""
        self._derived: Any = WeakIdKeyDictionary()
        """The tensors that were computed from gradients."""
        self._has_read_number = False
        """The program has taken such a value out of torch, where it cannot be followed."""

    def start(self) -> None:
        self._has_read_number = False
        self._parameters = {}
        for parameter in self.observer.models.optimised():
            self._note_gradient(parameter, parameter.grad)
        # A default device is a mode too, and torch requires it to lie below all others.
        has_default_device = torch.utils._device.CURRENT_DEVICE is not None
        if not self._is_on and not has_default_device:
            self._is_on = True
            torch._C._push_on_torch_function_stack(self)

    def stop(self) -> None:
        if not self._is_on:
            return
        modes = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())]
        for mode in reversed(modes):
            if mode is self:
                self._is_on = False
            else:
                torch._C._push_on_torch_function_stack(mode)

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        named = named or {}
        if torch.compiler.is_compiling() or self.observer.passes.in_backward:
            return function(*arguments, **named)
        name = getattr(function, "__name__", "")
        derives = self._before(name, [*arguments, *named.values()])
        result = function(*arguments, **named)
        if name == "__get__" and getattr(function, "__self__", None) is Tensor.grad:
            self._note_gradient(arguments[0], result)  # The program may have put another tensor there.
        elif derives:
            self._note_derived(result)
        return result

    @guarded
    def _note_gradient(self, parameter: Any, gradient: Any) -> None:
        if gradient is not None and (place := _place(gradient)):
            self._parameters[place] = parameter

    def _parameter_of(self, tensor: Any) -> Any:
        """None unless this tensor is a gradient."""
        parameter = self._parameters.get(place := _place(tensor))
        return (
            parameter
            if parameter is not None and parameter.grad is not None and _place(parameter.grad) == place
            else None
        )

    @guarded
    def _note_derived(self, result: Any) -> None:
        for tensor in tensors.within(result):
            if self._parameter_of(tensor) is None:
                self._derived[tensor] = self._derived[getattr(tensor, "_local_tensor", tensor)] = True

    @guarded
    def _before(self, name: str, operands: list[Any]) -> bool:
        """Whether the result is computed from gradients."""
        given = [tensor for operand in operands for tensor in tensors.within(operand)]
        parameters = [parameter for parameter in map(self._parameter_of, given) if parameter is not None]
        derived = [tensor for tensor in given if tensor in self._derived]
        if derived and name in _READING and derived[0].is_floating_point():
            self._has_read_number = True
        name = name.removeprefix("_foreach_").strip("_")
        if parameters and (
            name in _CLAMPING or (name in _SCALING and self._is_clipping_factor(operands, derived, parameters))
        ):
            self._before_clipping(parameters)
        if name in ("to", "type_as"):
            return bool(given) and (given[0] in self._derived or self._parameter_of(given[0]) is not None)
        return bool(parameters or derived) and not name.startswith(_COPYING_FORM)

    def _is_clipping_factor(self, operands: list[Any], derived: list[Any], parameters: list[Any]) -> bool:
        # One as large as the gradient is a mask, or the gradient itself on its way to a norm.
        if any(tensor.numel() == 1 or tensor.numel() < parameters[0].numel() for tensor in derived):
            return True
        numbers = (operand for operand in operands if isinstance(operand, float))
        return self._has_read_number and not all(map(_is_ratio_of_counts, numbers))


class AnyClipping(Listener):
    def attach(self) -> None:
        self._watch = _Watch(self.observer, self.observer.find(Gradients).keep_unclipped)
        self.observer.patches.on_undo(self._watch.stop)

    def is_wanted(self) -> bool:
        return TWIN in self.observer.settings.experiments

    def backward_ended(self) -> None:
        self._watch.start()

    def training_pass_started(self, module: Any, arguments: Any) -> None:
        self._watch.stop()

    def prepare_step(self, step: Step) -> None:
        self._watch.stop()
