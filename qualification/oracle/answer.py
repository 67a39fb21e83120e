"""What every oracle function takes and returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Batch = Mapping[str, Any]


@dataclass(frozen=True)
class Answer:
    """A result (0-d for a loss), its gradient, and how many unmasked elements fell in each regime.

    `branches` has a key for every regime that the parameters allow, so a zero shows what a batch failed to exercise.
    """

    value: NDArray[np.float64]
    gradient: NDArray[np.float64] | None = None
    branches: dict[str, int] = field(default_factory=dict)
