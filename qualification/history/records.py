"""What the observer saw of one command, as a bundle stores it: digests and sketches, but no weights and no text."""

import base64
import math
import struct
from collections.abc import Iterable
from typing import Any, Literal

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


class Sampled(msgspec.Struct, frozen=True):
    """The rows of tokens that were sampled since the last update."""

    rows: int
    digest: str
    stream: str
    """The state of the generator before the first draw."""


class Scored(msgspec.Struct, frozen=True, omit_defaults=True):
    """How the trainer scored sampled tokens. Counts are of tokens that got a gradient, and gaps of log-probabilities."""

    precision: float
    matched: int = 0
    unmatched: int = 0
    """In sequences that start with no prompt that was sampled from."""
    foreign: int = 0
    after_seen_stop: int = 0
    after_declared_stop: int = 0
    discouraged: int = 0
    """Made less likely, which plain fine-tuning on samples never does."""
    compared: int = 0
    """Sampled since the model's last step."""
    gap: float = 0.0
    """The mean, at the sampler's temperature and without its cut."""
    largest_gap: float = 0.0
    raw_gap: float = 0.0
    cut: float = 0.0
    sampler_temperature: float = 0.0
    trainer_temperature: float = 0.0
    """Zero if the gradient does not show it."""
    temperature_gap: float = 0.0
    by_copy: bool = False
    sampler_weights: list[str] = []
    """The digests of that copy's parameters, if it has sampled since the model's last step."""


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
    backwards: int = 0
    recomputed: bool = False
    evaluated: bool = False
    padded: bool = False
    directions: str = ""
    """For some rows or tokens, eight projections of their gradient's direction at an early layer, and its size."""
    sampled: Sampled | None = None
    scored: Scored | None = None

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
    share: list[int] = []
    """Which of how many shares its sampler gives, if it divides the rows."""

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


class Loop(msgspec.Struct, frozen=True, omit_defaults=True):
    """The settings of a framework whose loop can be varied. Zero is for a size that is not known."""

    kind: str
    batch: int
    """The rows of one micro-batch on one rank."""
    accumulation: int
    rows: int = 0
    repeats: int = 1
    """How often an epoch gives each row."""
    period: int = 1
    """The updates that share one rollout."""
    drops_rows: bool = False
    """An epoch's short end is not an update of its own."""
    halves: bool = False
    """Its micro-batches can be cut, but not joined."""
    can_recompute: bool = False
    means_batches: bool = True
    """It promises no more than the mean of the micro-batches' losses."""
    means_ranks: bool = True
    owns_schedule: bool = False
    replays: bool = False
    """The program runs the loop, so a resumed process has to go through the first updates again."""
    forgets: list[str] = []
    """The links that its checkpoints are not meant to hold."""
    saves_within_epochs: bool = True
    saves_within_rollouts: bool = False
    fixed: dict[str, str] = {}
    """By what cannot be varied, or `all`, the reason."""


class Padding(msgspec.Struct, frozen=True):
    """How much one row's scores changed without its padding, or beside another neighbour."""

    kind: Literal["left", "right", "packed"]
    gap: float
    masked: bool
    precision: float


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
    loop: Loop | None = None
    padding: list[Padding] = []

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
    miniatures: list[str] = []
    frameworks: list[str] | None = None
    """The top-level modules of known frameworks that its trainers had imported."""
    witnesses: list[dict[str, Any]] = []
    """In a campaign, where each process that trained was."""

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
