"""What is told of each pass over a data set."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from ..events import Event


@dataclass
class Loader(Event):
    """A pass gave its first batch."""

    event = "loader"
    number: int
    share: list[int]
    kind: str
    size: int | None
    workers: int
    shuffles: bool
    replaces: bool
    subset: bool


@dataclass
class Batch(Event):
    event = "batch"
    number: int
    update: int
    indices: list[int]
    rows: list[str]
    tensors: list[str]
    at: float = field(default_factory=time.time)


@dataclass
class Epoch(Event):
    """A pass came to its end."""

    event = "epoch"
    number: int
    update: int
    at: float = field(default_factory=time.time)
