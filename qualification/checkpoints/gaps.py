"""How far apart two values are. Equality is of bits: the two zeros differ, and a NaN equals the same NaN."""

import math
import struct
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
from numpy.typing import NDArray

from qualification.checkpoints import dense
from qualification.checkpoints.dtypes import DTYPES, DType, largest_ulp_gap, numbers
from qualification.checkpoints.spans import BLOCK, Span
from qualification.checkpoints.values import Blob, Leaf, Scalar, Tensor
from qualification.io.hashing import cores

MAX_THREADS = 3
_TASK_BYTES = 32 * BLOCK
_CACHE_BYTES = BLOCK // 4
_buffers = threading.local()


class Gap(msgspec.Struct, frozen=True):
    """A size is None where there is none to give: other shapes or types, text, or a NaN against a number."""

    differing: int
    elements: int
    absolute: float | None = None
    relative: float | None = None
    """The gap over the larger of the two magnitudes."""
    ulp: int | None = None

    def __str__(self) -> str:
        sizes = [f"{self.differing:,} of {self.elements:,} differ"] if self.elements > 1 else []
        if self.absolute is not None:
            sizes.append(f"largest gap {self.absolute:.3g} (relative {self.relative:.3g})")
        return ", ".join(sizes)


def canonical(value: bool | int | float | str | None) -> bytes:
    """Equal exactly when two scalars are. 1 and 1.0 are one value, as they are in JSON."""
    if isinstance(value, float) and not (value.is_integer() and (value or math.copysign(1, value) > 0)):
        return b"nan" if math.isnan(value) else b"f" + struct.pack("<d", value)
    if isinstance(value, str):
        return b"s" + value.encode(errors="surrogatepass")
    return repr(int(value) if isinstance(value, float) else value).encode()


def between(first: Leaf, second: Leaf) -> Gap | None:
    return among({"": (first, second)}).get("")


def among(pairs: Mapping[str, tuple[Leaf, Leaf]]) -> dict[str, Gap]:
    """The pairs that differ. Memory stays at a few blocks per thread, whatever the size."""
    found: dict[str, list[Gap | None]] = {}
    tasks = []
    for key, (first, second) in pairs.items():
        one, other = _as_tensor(first), _as_tensor(second)
        if isinstance(first, Scalar) and isinstance(second, Scalar):
            found[key] = [_between_scalars(first, second)]
        elif not one or not other or (type(first), one.dtype, one.shape) != (type(second), other.dtype, other.shape):
            found[key] = [Gap(1, 1)]
        else:
            step = _TASK_BYTES // one.dtype.size
            tasks += [(key, one, other, at, min(at + step, one.elements)) for at in range(0, one.elements, step)]
    large = [task for task in tasks if task[4] - task[3] >= _CACHE_BYTES // 4]
    pool = ThreadPoolExecutor(min(cores(), MAX_THREADS))
    try:
        pending = [(task[0], pool.submit(_between_ranges, *task[1:])) for task in large]
        for key, one, other, start, stop in tasks:
            if stop - start < _CACHE_BYTES // 4:
                found.setdefault(key, []).append(_between_ranges(one, other, start, stop))
        for key, future in pending:
            found.setdefault(key, []).append(future.result())
    finally:
        pool.shutdown(cancel_futures=True)
    result = {}
    for key, (first, second) in pairs.items():
        if gap := _total(found.get(key, ()), _elements(first) if _alike(first, second) else 1):
            result[key] = Gap(gap.differing, gap.elements) if isinstance(first, Blob) else gap
    return result


def _as_tensor(leaf: Leaf) -> Tensor | None:
    if isinstance(leaf, Blob):
        return Tensor.over(leaf.span, DTYPES["uint8"], (leaf.span.length,))
    return leaf if isinstance(leaf, Tensor) else None


def _elements(leaf: Leaf) -> int:
    if isinstance(leaf, Blob):
        return leaf.span.length
    return leaf.elements if isinstance(leaf, Tensor) else 1


def _alike(first: Leaf, second: Leaf) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return (first.dtype, first.shape) == (second.dtype, second.shape)
    return type(first) is type(second) and _elements(first) == _elements(second)


def _total(parts: Iterable[Gap | None], elements: int) -> Gap | None:
    gaps = [gap for gap in parts if gap]
    if not gaps:
        return None
    columns = ([getattr(gap, name) for gap in gaps] for name in ("absolute", "relative", "ulp"))
    return Gap(sum(gap.differing for gap in gaps), elements, *(None if None in c else max(c) for c in columns))


def _between_scalars(first: Scalar, second: Scalar) -> Gap | None:
    values = (first.value, second.value)
    if canonical(first.value) == canonical(second.value):
        return None
    if not all(isinstance(v, float) or (type(v) is int and abs(v) < 1 << 53) for v in values):
        return Gap(1, 1)
    dtype = DTYPES["float64" if any(isinstance(value, float) for value in values) else "int64"]
    one, other = (Span.of(np.array([value], dtype.native).tobytes()).array() for value in values)
    return _between_blocks(dtype, one, other)


def _between_ranges(first: Tensor, second: Tensor, start: int, stop: int) -> Gap | None:
    if not hasattr(_buffers, "pair"):
        _buffers.pair = np.empty(BLOCK, np.uint8), np.empty(BLOCK, np.uint8)
    step = max(first.block_elements, second.block_elements)
    buffers = _buffers.pair if first.contiguous and second.contiguous else (None, None)
    gaps = []
    for at in range(start, stop, step):
        end = min(at + step, stop)
        one, other = first.read(at, end, buffers[0]), second.read(at, end, buffers[1])
        word = np.uint8 if len(one) % 8 else np.uint64
        if not np.array_equal(one.view(word), other.view(word)):
            for i in range(0, len(one), _CACHE_BYTES):
                gaps.append(_between_blocks(first.dtype, one[i : i + _CACHE_BYTES], other[i : i + _CACHE_BYTES]))
    return _total(gaps, stop - start)


def _between_blocks(dtype: DType, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> Gap | None:
    element = f"u{dtype.size}" if dtype.size <= 8 else f"V{dtype.size}"
    unequal = first.view(element) != second.view(element)
    if not (differing := int(np.count_nonzero(unequal))):
        return None
    if dtype.name in ("float32", "bfloat16") and (sizes := dense.sizes(first, second, dtype.size, differing)):
        return Gap(differing, len(unequal), *sizes)
    if differing < len(unequal):
        first, second = (raw.view(element)[unequal].view(np.uint8) for raw in (first, second))
    with np.errstate(all="ignore"):
        one, other = numbers(dtype, first), numbers(dtype, second)
        if one.dtype.kind in "iu":  # Subtracted as integers, or two that round to one float would have no gap.
            distance = (np.maximum(one, other) - np.minimum(one, other)).view(element).astype(np.float64)
        wide = np.complex128 if one.dtype.kind == "c" else np.float64
        integers, one, other = one.dtype.kind in "iu", one.astype(wide), other.astype(wide)
        if not integers:
            distance = np.abs(one - other)
        if not math.isfinite(absolute := float(distance.max())):
            return Gap(differing, len(unequal))
        relative = float(np.fmax.reduce(distance / np.maximum(np.abs(one), np.abs(other)), initial=0.0))
    ulp = None if dtype.mantissa is None else largest_ulp_gap(dtype, first, second)
    return Gap(differing, len(unequal), absolute, relative, ulp)
