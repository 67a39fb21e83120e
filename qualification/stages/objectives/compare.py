"""Holds one reply against the oracle's answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qualification.oracle.answer import Answer
from qualification.oracle.common import Floats
from qualification.stages.objectives.cases import Arrays, Case
from qualification.stages.objectives.collect import Reply

# Below these sizes the tolerance stops shrinking, since float32 terms of ordinary size went into the result.
_SMALLEST_VALUE, _SMALLEST_GRADIENT = 0.1, 0.02


def numbers(values: Any) -> Floats:
    return np.asarray(values, np.float64)


@dataclass(frozen=True)
class Trial:
    case: Case
    arrays: Arrays
    value: Floats
    """With zeros under the mask, where a result for each position may be anything."""
    gradient: Floats | None
    tolerance: float
    gradient_rounding: float = 0.0

    @classmethod
    def of(cls, case: Case, reply: Reply, tolerance: float, gradient_rounding: float = 0.0) -> "Trial":
        arrays, value = case.arrays, numbers(reply.value)
        if "mask" in arrays and value.ndim and value.shape == arrays["mask"].shape:
            value = np.where(arrays["mask"], value, 0.0)
        return cls(
            case,
            arrays,
            value,
            None if reply.gradient is None else numbers(reply.gradient),
            tolerance,
            gradient_rounding,
        )

    def has_shape_of(self, answer: Answer) -> bool:
        return self.value.shape == answer.value.shape or (self.value.size == 1 and not answer.value.ndim)

    def gradient_like(self, answer: Answer) -> Floats:
        """A result that does not depend on the variable has a gradient of zero."""
        return np.zeros_like(numbers(answer.gradient)) if self.gradient is None else self.gradient

    def value_agrees(self, answer: Answer, slack: float = 0.0) -> bool:
        # Terms can cancel in the value. The gradient's size says how large they were.
        terms = 0.0 if answer.gradient is None or answer.value.ndim else np.abs(answer.gradient).sum()
        scale = max(np.abs(answer.value).max(), terms, _SMALLEST_VALUE)
        return self.has_shape_of(answer) and bool(
            np.all(np.abs(self.value - answer.value) <= self.tolerance * scale + slack)
        )

    def gradient_agrees(self, answer: Answer) -> bool:
        if answer.gradient is None:
            return True
        # Where one token has nearly all the probability, the gradient is a small difference between terms of the loss's size.
        terms = 0.05 * np.abs(answer.value).max()
        scale = max(np.abs(answer.gradient).max(), terms, _SMALLEST_GRADIENT)
        return bool(
            np.all(
                np.abs(self.gradient_like(answer) - answer.gradient)
                <= (self.tolerance + self.gradient_rounding) * scale
            )
        )

    @property
    def size(self) -> int:
        return sum(np.size(value) for value in self.arrays.values())
