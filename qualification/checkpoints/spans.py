"""A range of bytes in a file or in memory, read only when asked for."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qualification.io.messages import InputError

BLOCK = 1 << 20


class Malformed(Exception):
    """The bytes are not what their format says. The reader adds the file's name."""


@dataclass(frozen=True, slots=True)
class Span:
    source: str | bytes
    """A file's path, or the bytes themselves."""
    offset: int
    length: int
    origin: Any = field(default=None, compare=False)
    """What bytes outside the checkpoint's files were made from."""

    @classmethod
    def of(cls, data: bytes, origin: Any = None) -> "Span":
        return cls(data, 0, len(data), origin)

    def part(self, offset: int, length: int | None = None) -> "Span":
        if length is None:
            length = self.length - offset
        if offset < 0 or length < 0 or offset + length > self.length:
            raise Malformed(f"truncated: it refers to bytes {offset:,} to {offset + length:,} of {self.length:,}")
        return Span(self.source, self.offset + offset, length, self.origin)

    def head(self, length: int) -> bytes:
        return self.part(0, min(length, self.length)).read()

    def read(self) -> bytes:
        return self.array().tobytes()

    def array(self, buffer: NDArray[np.uint8] | None = None) -> NDArray[np.uint8]:
        """The bytes, which may or may not lie in `buffer`."""
        if isinstance(self.source, bytes):
            return np.frombuffer(self.source, np.uint8, self.length, self.offset)
        target = np.empty(self.length, np.uint8) if buffer is None else buffer[: self.length]
        descriptor = os.open(self.source, os.O_RDONLY | os.O_NONBLOCK)
        try:
            done = 0
            while done < self.length:
                if not (got := os.preadv(descriptor, [target[done:].data], self.offset + done)):
                    raise InputError(f"{self.source}: it became shorter while it was being read")
                done += got
        finally:
            os.close(descriptor)
        return target

    def blocks(self) -> Iterator["Span"]:
        return (self.part(start, min(BLOCK, self.length - start)) for start in range(0, self.length, BLOCK))

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_Window(self))


class _Window(io.RawIOBase):
    def __init__(self, span: Span) -> None:
        self._span, self._position = span, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._span.length)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        start = min(self._position, self._span.length)
        data = self._span.part(start, min(len(buffer), self._span.length - start)).read()
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
