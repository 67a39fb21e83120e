"""Data parallelism as the training loop sees it. With one rank, all of it is the identity."""

from __future__ import annotations

from typing import TypeVar

from torch import distributed

T = TypeVar("T")


def _active() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def index() -> int:
    return distributed.get_rank() if _active() else 0


def barrier() -> None:
    if _active():
        distributed.barrier()


def gather(value: T) -> list[T]:
    values = [value] * (distributed.get_world_size() if _active() else 1)
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values
