"""What the observer saw of one command, as a bundle stores it: digests and sketches, but no weights and no text."""

import base64
import math
import struct
from collections.abc import Iterable
from typing import Literal

import msgspec

OBSERVED_FILE = "observed.json"
ZERO = "0"
"""The digest of a tensor of zeros. That of a tensor which could not be read is empty."""
Measure = tuple[str, str]
"""A digest and a sketch."""


class Parameter(msgspec.Struct, frozen=True, array_like=True):
    name: str
    model: int
    """Which of the process's models holds it, or -1."""
    shape: list[int]
    dtype: str
    bytes: int
    kin: str
    """Shared by the parameters at one place in each member of a list of modules, such as experts."""
    sharded: bool
    uniform: bool
    whole_gradient: bool


class Update(msgspec.Struct, omit_defaults=True):
    """Parameters are known by their places in `Rank.parameters`."""

    weights: dict[int, str] = {}
    buffers: dict[str, str] = {}
    optimizer: dict[str, str] = {}
    schedule: list[dict[str, float]] = []
    batch: list[str] = []
    rng: dict[str, str] = {}
    drawn: list[str] = []
    gradient: dict[int, Measure] = {}
    after: dict[int, Measure] = {}
    rates: dict[int, float] = {}
    frozen: list[int] = []
    unheld: list[int] = []
    stale: list[int] = []
    called: list[int] = []
    first: list[int] = []
    """Called, with no trainable layer before them."""
    anew: list[int] = []
    masters: bool = False
    batch_statistics: bool = False
    noisy: bool = False
    """Something other than a loader's shuffling drew from a global generator."""
    precision: float = 0.0
    """The machine epsilon of the coarsest type that a layer computed in."""

    @property
    def moves(self) -> bool:
        return any(digest != self.weights.get(number) for number, (digest, _) in self.after.items())


class Batch(msgspec.Struct, frozen=True, array_like=True):
    update: int
    """How many had been done when the loader gave it."""
    indices: list[int]
    rows: list[str]
    tensors: list[str]


class Epoch(msgspec.Struct):
    """One pass of a DataLoader."""

    kind: str
    size: int | None
    workers: int
    shuffles: bool
    replaces: bool
    subset: bool
    batches: list[Batch] = []
    ended: int | None = None

    @property
    def trains(self) -> bool:
        """An evaluation has no update between its batches."""
        return bool(self.batches) and max(self.batches[-1].update, self.ended or 0) > self.batches[0].update

    @property
    def indices(self) -> list[int]:
        return [index for batch in self.batches for index in batch.indices]


class Write(msgspec.Struct, frozen=True):
    """The bytes that were written after an update, and the objects that were asked for their state meanwhile."""

    update: int
    asked: list[str]
    text: int
    binary: int


class Worker(msgspec.Struct, frozen=True):
    worker: int
    drawn: dict[str, str]
    """By generator, its states before and after the worker's first batch."""


class Rank(msgspec.Struct, omit_defaults=True):
    """A process that trained."""

    rank: int | None = None
    world: int = 1
    part: str | None = None
    """Equal among data-parallel peers. None if no live object says who those are."""
    pipelined: bool = False
    device: str = ""
    seeded: list[str] = []
    unseen: list[str] = []
    parameters: list[Parameter] = []
    left_out: int = 0
    """The first updates, where only the last are kept."""
    updates: list[Update] = []
    epochs: list[Epoch] = []
    writes: list[Write] = []
    workers: list[Worker] = []

    @property
    def done(self) -> int:
        return self.left_out + len(self.updates)

    @property
    def label(self) -> str:
        return f" on rank {self.rank}" if self.world > 1 else ""

    @property
    def training_epochs(self) -> list[Epoch]:
        return [epoch for epoch in self.epochs if epoch.trains]

    def named(self, values: dict[int, Measure]) -> dict[str, Measure]:
        return {self.parameters[number].name: value for number, value in values.items()}

    def weights(self, update: Update) -> dict[str, str]:
        return {self.parameters[number].name: digest for number, digest in update.weights.items()}


class Observed(msgspec.Struct):
    format: Literal[1]
    ranks: list[Rank] = []
    processes: int = 0
    """The Python processes that the observer got into."""
    stopped: bool = False
    """It had done the updates that were asked for, and was ended."""
    bad_losses: list[int] = []
    blocked: list[str] = []
    withheld: list[str] = []
    broken: list[str] = []

    @property
    def done(self) -> int:
        return min((rank.done for rank in self.ranks), default=0)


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
