"""Arrays of numbers as a history stores them, and the distance that two sketches of a tensor show."""

import base64
import functools
import math
import struct
from collections.abc import Iterable

Measure = tuple[str, str]
"""A digest and a sketch."""


def pack(values: Iterable[float]) -> str:
    numbers = list(values)
    return base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()


@functools.lru_cache(maxsize=1 << 12)
def values_of(sketch: str) -> tuple[float, ...]:
    data = base64.b64decode(sketch)
    return struct.unpack(f"<{len(data) // 4}f", data)


def is_finite(measure: Measure) -> bool:
    return all(map(math.isfinite, values_of(measure[1])))


def gap(pairs: Iterable[tuple[Measure, Measure]]) -> float:
    """An estimate of the distance between two sets of tensors, relative to the size of the first."""
    distance = size = 0.0
    for ours, theirs in pairs:
        one, other = values_of(ours[1]), values_of(theirs[1])
        one, other = one or (0.0,) * len(other), other or (0.0,) * len(one)
        distance += sum((a - b) ** 2 for a, b in zip(one, other, strict=True))
        size += sum(a * a for a in one)
    return math.sqrt(distance / size) if size else math.inf if distance else 0.0
