"""The leaves of a checkpoint. A tensor is its values in row-major order, however they are laid out on disk."""

import math
import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from qualification.checkpoints.dtypes import DType
from qualification.checkpoints.spans import BLOCK, Malformed, Span

MAX_DIMENSIONS = 30
MAX_PIECES = 20_000
# A strided tensor is gathered in large blocks, because each block may touch all of its storage.
GATHER_BLOCK = 16 * BLOCK
GATHER_WINDOW = 16 * BLOCK

Shape = tuple[int, ...]


def dimensions(value: Any) -> Shape:
    if not isinstance(value, list | tuple) or len(value) > MAX_DIMENSIONS:
        raise Malformed(f"a shape is not a list of at most {MAX_DIMENSIONS} sizes")
    if not all(type(size) is int and 0 <= size < 1 << 62 for size in value):
        raise Malformed("a size, stride or offset is not a natural number")
    return tuple(value)


def row_major(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


@dataclass(frozen=True, slots=True)
class Piece:
    """A box of a tensor, at `corner`. Strides count elements from the start of `span`."""

    span: Span
    shape: Shape
    strides: Shape
    corner: Shape


@dataclass(frozen=True, slots=True)
class Tensor:
    dtype: DType
    shape: Shape
    pieces: tuple[Piece, ...]
    big_endian: bool = False

    @classmethod
    def over(
        cls, storage: Span, dtype: DType, shape: Shape, strides: Shape | None = None, big_endian: bool = False
    ) -> "Tensor":
        if strides is None:
            strides = row_major(shape)
        if len(strides) != len(shape):
            raise Malformed("a tensor's strides do not match its shape")
        span = storage.part(0, _extent(shape, strides) * dtype.size)
        return cls(dtype, shape, (Piece(span, shape, strides, (0,) * len(shape)),), big_endian)

    @classmethod
    def assemble(cls, shape: Shape, parts: Sequence[tuple[Shape, "Tensor"]]) -> "Tensor":
        """From parts and their corners, which must fill the shape exactly once."""
        if not parts or len(parts) > MAX_PIECES or len({(part.dtype, part.big_endian) for _, part in parts}) != 1:
            raise Malformed(f"its shards are missing, more than {MAX_PIECES:,}, or of different types")
        filled = [(corner, part) for corner, part in parts if part.elements]
        if any(not len(corner) == len(part.shape) == len(shape) for corner, part in filled):
            raise Malformed("a shard has another number of dimensions than the whole")
        if (held := sum(part.elements for _, part in filled)) != math.prod(shape):
            raise Malformed(f"its shards hold {held:,} of {math.prod(shape):,} elements")
        low = np.array([corner for corner, _ in filled], np.int64).reshape(len(filled), len(shape))
        high = low + np.array([part.shape for _, part in filled], np.int64).reshape(low.shape)
        if (high > shape).any() or any(
            ((low[:i] < high[i]) & (low[i] < high[:i])).all(1).any() for i in range(len(low))
        ):
            raise Malformed("its shards overlap or lie outside it")
        pieces = [Piece(part.pieces[0].span, part.shape, part.pieces[0].strides, corner) for corner, part in filled]
        return cls(parts[0][1].dtype, shape, tuple(pieces), parts[0][1].big_endian)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def contiguous(self) -> bool:
        if len(self.pieces) != 1:
            return False
        steps = zip(self.shape, self.pieces[0].strides, row_major(self.shape), strict=True)
        return all(size == 1 or stride == plain for size, stride, plain in steps)

    @property
    def block_elements(self) -> int:
        return (BLOCK if self.contiguous else GATHER_BLOCK) // self.dtype.size

    def blocks(self) -> Iterator[NDArray[np.uint8]]:
        step = self.block_elements
        return (self.read(start, min(start + step, self.elements)) for start in range(0, self.elements, step))

    def read(self, start: int, stop: int, buffer: NDArray[np.uint8] | None = None) -> NDArray[np.uint8]:
        """The little-endian bytes of these elements."""
        size = self.dtype.size
        if self.contiguous:
            raw = self.pieces[0].span.part(start * size, (stop - start) * size).array(buffer)
        else:
            raw, done = np.empty((stop - start) * size, np.uint8), 0
            for corner, shape in _boxes(self.shape, start, stop):
                length = math.prod(shape) * size
                box = raw[done : done + length].view(f"u{size}" if size <= 8 else f"V{size}").reshape(shape)
                for piece in self.pieces:
                    _copy_overlap(piece, corner, box)
                done += length
        word = size // 2 if self.dtype.name.startswith("complex") else size
        return raw.view(f"u{word}").byteswap().view(np.uint8) if self.big_endian else raw


@dataclass(frozen=True, slots=True)
class Scalar:
    value: bool | int | float | str | None
    holder: Any = field(default=None, compare=False)
    """The container and the key under which a document holds it."""


@dataclass(frozen=True, slots=True)
class Blob:
    span: Span


Leaf = Tensor | Scalar | Blob


def _boxes(shape: Shape, start: int, stop: int) -> Iterator[tuple[Shape, Shape]]:
    """Cuts a row-major range into boxes, as corners and shapes, in order."""
    if not shape:
        yield (), ()
        return
    row = math.prod(shape[1:])
    while start < stop:
        index, within = divmod(start, row)
        if within == 0 and (rows := (stop - start) // row):
            yield (index, *[0] * len(shape[1:])), (rows, *shape[1:])
            start += rows * row
        else:
            end = min(stop, (index + 1) * row)
            for corner, inner in _boxes(shape[1:], within, end - index * row):
                yield (index, *corner), (1, *inner)
            start = end


def _copy_overlap(piece: Piece, corner: Shape, box: NDArray[Any]) -> None:
    region, first = [], 0
    for at, size, piece_at, piece_size, stride in zip(
        corner, box.shape, piece.corner, piece.shape, piece.strides, strict=True
    ):
        low, high = max(at, piece_at), min(at + size, piece_at + piece_size)
        if low >= high:
            return
        region.append(slice(low - at, high - at))
        first += (low - piece_at) * stride
    _gather(piece, first, box[tuple(region)] if region else box)


def _gather(piece: Piece, first: int, target: NDArray[Any]) -> None:
    """Halves the box until the storage under it fits a window, which bounds memory for any strides."""
    size = target.itemsize
    span = piece.span.part(first * size, _extent(target.shape, piece.strides) * size)
    if span.length > GATHER_WINDOW:
        axis = max(range(target.ndim), key=lambda i: (target.shape[i] - 1) * piece.strides[i])
        half = target.shape[axis] // 2
        before, after = np.split(target, [half], axis)
        _gather(piece, first, before)
        _gather(piece, first + half * piece.strides[axis], after)
        return
    steps = [stride * size if length > 1 else 0 for length, stride in zip(target.shape, piece.strides, strict=True)]
    if isinstance(span.source, bytes) or span.length <= 2 * target.nbytes:
        target[...] = as_strided(span.array().view(target.dtype), target.shape, steps)
        return
    slack = span.offset % mmap.ALLOCATIONGRANULARITY
    with open(span.source, "rb") as file:
        window = mmap.mmap(file.fileno(), span.length + slack, access=mmap.ACCESS_READ, offset=span.offset - slack)
    target[...] = as_strided(np.frombuffer(window, target.dtype, offset=slack), target.shape, steps)
