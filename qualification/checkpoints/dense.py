"""The gaps between two blocks of float32 or bfloat16 of which many values differ, as after any training.

It works in float32 and in buffers that it keeps, since allocating float64 copies took most of a large diff's time.
"""

import threading

import numpy as np
from numpy.typing import NDArray

MAX_ELEMENTS, LEAST_DIFFERING = 1 << 17, 4096
_MAGNITUDE = np.int32(0x7FFFFFFF)
_kept = threading.local()


def sizes(
    first: NDArray[np.uint8], second: NDArray[np.uint8], width: int, differing: int
) -> tuple[float, float, int] | None:
    """The largest absolute, relative and ULP gap. None where this is not the way to find them."""
    if differing < LEAST_DIFFERING or (length := len(first) // width) > MAX_ELEMENTS:
        return None
    if not hasattr(_kept, "words"):
        _kept.words = np.empty((6, MAX_ELEMENTS), np.int32)
    a, b, left, right, gap, spare = _kept.words[:, :length]
    if width == 4:
        a, b = first.view("<i4"), second.view("<i4")
    else:
        np.left_shift(first.view("<i2"), 16, out=a, dtype=np.int32)
        np.left_shift(second.view("<i2"), 16, out=b, dtype=np.int32)
    distance = gap.view(np.float32)
    with np.errstate(all="ignore"):
        np.abs(np.subtract(a.view(np.float32), b.view(np.float32), out=distance), out=distance)
        if not np.isfinite(absolute := float(distance.max())):
            return None
        np.maximum(np.bitwise_and(a, _MAGNITUDE, out=left), np.bitwise_and(b, _MAGNITUDE, out=right), out=spare)
        np.maximum(spare, 1, out=spare)  # Two zeros have a gap of 0, and not of NaN.
        relative = float(np.divide(distance, spare.view(np.float32), out=distance).max())
    if relative >= 1:  # Only then can two signs differ.
        for value, magnitude in ((a, left), (b, right)):
            np.right_shift(value, 31, out=spare)
            np.subtract(np.bitwise_xor(magnitude, spare, out=magnitude), spare, out=magnitude)
    np.subtract(np.maximum(left, right, out=gap), np.minimum(left, right, out=spare), out=gap)
    return absolute, relative, int(gap.view(np.uint32).max()) >> 8 * (4 - width)
