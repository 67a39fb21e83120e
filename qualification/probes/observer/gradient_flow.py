"""Follows what the program computes from its gradients, whichever functions it uses.

That slows each function of torch that is called meanwhile, and makes the compiler compile again. So it is on only from
the end of a backward pass until the step, and only where a listener needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.utils._device
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from . import tensors
from .listener import guarded

if TYPE_CHECKING:
    from .observer import Observer

# Their results take only a type, a shape or a device from their argument.
_COPYING_FORM = ("new_", "zeros_like", "ones_like", "empty_like", "full_like")
ASSIGNING = ("__iadd__", "__isub__", "__imul__", "__itruediv__", "__setitem__")


def place_of(tensor: Any) -> int:
    """It is the same for `.data`, `.detach()` and the local part of a sharded tensor. Zero if it has no memory."""
    tensor = getattr(tensor, "_local_tensor", tensor)
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return tensor.data_ptr() if is_plain and torch._C._has_storage(tensor) else 0


class Call(NamedTuple):
    """Of a function of torch, which has not run yet."""

    function: Any
    operands: list[Any]
    parameters: list[Any]
    """Those whose gradients are among the operands."""
    derived: list[Any]
    """The operands that were computed from gradients."""

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "")

    @property
    def is_in_place(self) -> bool:
        return self.name.endswith("_") and not self.name.endswith("__")

    @property
    def writes_gradient(self) -> bool:
        if not (self.is_in_place or self.name in ASSIGNING):
            return False
        gradients = {place_of(parameter.grad) for parameter in self.parameters}
        return any(place_of(tensor) in gradients for tensor in tensors.within(self.operands[:1]))

    @property
    def operation(self) -> str:
        """The same for all forms of it, such as `mul`, `mul_` and `_foreach_mul_`."""
        return self.name.removeprefix("_foreach_").strip("_")


class GradientFlow(TorchFunctionMode):
    def __init__(self, observer: Observer, on_call: Callable[[Call], Callable[[], None] | None]) -> None:
        """`on_call` may return what is to be done once the function has run."""
        super().__init__()
        self.observer = observer
        self._on_call = on_call
        self._is_on = False
        self._parameters: dict[int, Any] = {}
        """By the place of each one's gradient."""
        self._derived: Any = WeakIdKeyDictionary()

    def start(self, parameters: Iterable[Any]) -> None:
        self._parameters = {}
        for parameter in parameters:
            self._note_gradient(parameter, parameter.grad)
        for gradient in tensors.within(self.observer.passes.returned):
            self._derived[gradient] = True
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
        if torch.compiler.is_compiling() or self.observer.passes.in_backward or self.observer.capture:
            return function(*arguments, **named)
        call, afterwards = self._before(function, [*arguments, *named.values()])
        result = function(*arguments, **named)
        if call.name == "__get__" and getattr(function, "__self__", None) is Tensor.grad:
            self._note_gradient(arguments[0], result)  # The program may have put another tensor there.
        elif call.parameters or call.derived:
            self._note_result(call, result)
        if afterwards:
            afterwards()
        return result

    @guarded
    def _before(self, function: Any, operands: list[Any]) -> tuple[Call, Callable[[], None] | None]:
        given = [tensor for operand in operands for tensor in tensors.within(operand)]
        parameters = [parameter for parameter in map(self._parameter_of, given) if parameter is not None]
        call = Call(function, operands, parameters, [tensor for tensor in given if tensor in self._derived])
        return call, self._on_call(call)

    @guarded
    def _note_gradient(self, parameter: Any, gradient: Any) -> None:
        if gradient is not None and (place := place_of(gradient)):
            self._parameters[place] = parameter

    def _parameter_of(self, tensor: Any) -> Any:
        """None unless this tensor is a gradient."""
        place = place_of(tensor)
        parameter = self._parameters.get(place)
        if parameter is None or parameter.grad is None or place_of(parameter.grad) != place:
            return None
        return parameter

    @guarded
    def _note_result(self, call: Call, result: Any) -> None:
        if call.operation.startswith(_COPYING_FORM):
            return
        if call.operation in ("to", "type_as"):
            source = call.operands[0]
            if source not in self._derived and self._parameter_of(source) is None:
                return
        if result is None and call.is_in_place:  # As `_foreach_add_`.
            result = call.operands[0]
        for tensor in tensors.within(result):
            if self._parameter_of(tensor) is None:
                self._derived[tensor] = self._derived[getattr(tensor, "_local_tensor", tensor)] = True
