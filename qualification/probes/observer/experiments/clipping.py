"""Knows clipping by what is done to the gradients, whichever function does it. Only a twin's runs are watched so.

A gradient is clipped when it is clamped, or scaled by something that was computed from gradients. Dividing it by a count
of tokens or ranks, or by a loss scale, is no clipping.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from ..gradient_flow import Call, GradientFlow
from ..listener import Listener
from ..recorders.clips import Clips
from ..recorders.gradients import Gradients
from ..settings import PRINCIPLES, TWIN
from ..updates import Step

_SCALING = {"mul", "imul", "rmul", "multiply", "div", "idiv", "divide", "true_divide", "truediv", "itruediv"}
_CLAMPING = {"clamp", "clip", "clamp_min", "clamp_max"}
_READING = {"item", "__float__", "tolist"}


def _is_ratio_of_counts(number: float) -> bool:
    """A number that comes from a norm is none, except by a chance of about one in a million."""
    size = abs(number)
    if not math.isfinite(size) or size in (0, 1):
        return True
    ratio = Fraction(min(size, 1 / size)).limit_denominator(10**9)
    return ratio.numerator <= 4096 and math.isclose(ratio, min(size, 1 / size), rel_tol=1e-15)


class AnyClipping(Listener):
    def attach(self) -> None:
        self._flow = GradientFlow(self.observer, self._on_call)
        self._has_read_number = False
        """The program has taken a value that comes from gradients out of torch, where it cannot be followed."""
        self.observer.patches.on_undo(self._flow.stop)

    def is_wanted(self) -> bool:
        return TWIN in self.observer.settings.experiments

    def backward_ended(self) -> None:
        self._has_read_number = False
        self._flow.start(self.observer.models.optimised())

    def training_pass_started(self, module: Any, arguments: Any) -> None:
        self._flow.stop()

    def prepare_step(self, step: Step) -> None:
        self._flow.stop()

    def window_closed(self) -> None:
        """Clipping that comes after the step is to be seen too."""
        if PRINCIPLES in self.observer.settings.experiments and self.observer.models.has_optimizer:
            self._flow.start(self.observer.models.optimised())

    def _on_call(self, call: Call) -> Callable[[], None] | None:
        if call.derived and call.name in _READING and call.derived[0].is_floating_point():
            self._has_read_number = True
        if not call.parameters:
            return None
        if call.operation in _CLAMPING or (call.operation in _SCALING and self._has_clipping_factor(call)):
            self.observer.find(Gradients).keep_unclipped(call.parameters)
            if call.writes_gradient:
                return self.observer.find(Clips).by_hand(call.parameters)
        return None

    def _has_clipping_factor(self, call: Call) -> bool:
        # One as large as the gradient is a mask, or the gradient itself on its way to a norm.
        if any(tensor.numel() == 1 or tensor.numel() < call.parameters[0].numel() for tensor in call.derived):
            return True
        numbers = (operand for operand in call.operands if isinstance(operand, float))
        return self._has_read_number and not all(map(_is_ratio_of_counts, numbers))
