"""What the observer saw of one command, as a bundle stores it: digests and sketches, but no weights and no text."""

from enum import StrEnum
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from qualification.history.samples import Echoes, Rollout, Sampled, Scored, Slopes, TrainedBatch
from qualification.history.sketches import Measure
from qualification.history.weighings import Stamp, Weighings

T = TypeVar("T")
FORMAT = 2
OBSERVED_FILE = "observed.json"
ZERO = "0"
"""The digest of a tensor of zeros. That of a tensor which could not be read is empty."""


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
    """Parameters are known by their places in `Process.parameters`."""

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
    follows_draws: bool = False
    """Some process of the run had drawn before it."""
    slopes: Slopes | None = None
    scored: Scored | None = None
    """Only in a history that was stored in format 1, whose observer joined draws to training itself."""
    waiting: dict[str, str] = {}
    """The state of the optimizers that took no part in its first step, in a run that asks for it."""
    tallies: tuple[int, int] | None = None
    """Of the stepped model's weights before it, in a run that draws: of this rank's shards, and of its whole tensors."""
    losses_unseen: bool = False
    leftovers_unseen: bool = False
    """What its gradients held before its backward passes could not be read, so `stale` says nothing."""
    more: dict[str, Any] = {}
    """What further recorders add to a step."""

    @property
    def steps(self) -> list[dict[str, Any]]:
        """What those recorders added to each of its steps, where several optimizers took one."""
        return [self.more, *self.more.get("joined", ())]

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
    reaches_model: bool = False
    """It was read to its end with no update between, as by `list(loader)`, and its batches were trained on later."""

    @property
    def trains(self) -> bool:
        """An evaluation has no update between its batches."""
        if self.reaches_model:
            return True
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
    within: bool = False
    """Some of it was saved while the next update's gradient was being added up."""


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
    lag: int = 0
    """In an RL stack that trains while it samples, by how many rollouts its settings let the sampler fall behind."""
    flips: dict[str, str] = {}
    """In an RL stack, by the name of each twin that it can make, that twin's label. `batch` is then a rollout's prompts."""


class Sync(msgspec.Struct, frozen=True):
    """A stand-in's engine was sent weights, and then sampled."""

    seed: int
    left_out: list[str]
    """The parameters that were not among them, and did not change."""


class Padding(msgspec.Struct, frozen=True):
    """How much one row's scores changed without its padding, or beside another neighbour."""

    kind: Literal["left", "right", "packed"]
    gap: float
    masked: bool
    precision: float


class Role(StrEnum):
    ACTOR = "actor"
    """It trains on tokens that were drawn in the run."""
    CRITIC = "critic"
    """It trains a model that gives one number for a token, in a run that draws tokens."""
    TRAINER = "trainer"
    """It trains in any other way."""
    SAMPLER = "sampler"
    GRADIENTS = "gradient worker"
    """It computes gradients and takes no step."""
    REFERENCE = "reference"
    """It scores tokens over a sampler's vocabulary, and neither trains nor draws."""
    SCORER = "scorer"
    """It only runs some other model, as a reward model's or an evaluator's process does."""
    LOADER = "loader worker"
    DRIVER = "driver"
    """It does none of these, and started or steers a process that does."""
    OTHER = "other"


class MissingHook(msgspec.Struct, frozen=True):
    library: str
    version: str
    hook: str
    needed_by: str


class Process(msgspec.Struct, omit_defaults=True):
    """One that the observer got into, whatever it did."""

    roles: list[Role] = []
    parent: int | None = None
    """Its place among the run's processes."""
    team: str = ""
    """Names the ranks that train together, if the run has several such groups."""
    rank: int | None = None
    world: int = 1
    part: str | None = None
    """Equal among data-parallel peers. None if no live object says who those are."""
    pipelined: bool = False
    device: str = ""
    devices: int = 0
    """How many GPUs it could use, if it trains on one."""
    seeded: list[str] = []
    seat: str = ""
    """Beside its rank, this decided the seeds that qualify gave it."""
    unseen: list[str] = []
    parameters: list[Parameter] = []
    left_out: int = 0
    """The first updates, where only the last are kept."""
    updates: list[Update] = []
    next_update: Update | None = None
    """The one at whose step it was ended, in a run that asks for it. It has no new weights."""
    epochs: list[Epoch] = []
    writes: list[Write] = []
    workers: list[Worker] = []
    loop: Loop | None = None
    padding: list[Padding] = []
    rollouts: list[Rollout] = []
    sampler_weights: list[list[str]] = []
    """The digests of the parameters, for each state that one of its samplers was in."""
    sampler_names: dict[int, list[str]] = {}
    """By sampler, the names of those parameters."""
    syncs: list[Sync] = []
    batches: list[TrainedBatch] = []
    drawn_widths: list[int] = []
    """The sizes of the vocabularies that it drew from."""
    stray_widths: list[int] = []
    """The same for draws that followed no pass of a model over tokens, as far as the observer saw."""
    scored_widths: list[int] = []
    """The same for passes without gradients."""
    failure: str = ""
    """How it ended, if badly and before the harness began to end the run."""
    raised: bool = False
    """That was by an exception that nothing caught."""
    vanished: bool = False
    """It trained, and was gone without a word while no other process was left to have ended it."""
    loaded_batches: int = 0
    ran_model: bool = False
    backward: bool = False
    loads_for_parent: bool = False
    drives: bool = False
    """It started a Ray job."""
    more: dict[str, list[dict[str, Any]]] = {}
    """By kind, the events of further recorders."""

    def events(self, kind: str, shape: type[T]) -> list[T]:
        return [msgspec.convert(event, shape) for event in self.more.get(kind, ())]

    @property
    def done(self) -> int:
        return self.left_out + len(self.updates)

    @property
    def label(self) -> str:
        """Says in a message whose update it is, where that is not plain."""
        if self.world > 1:
            return f" on rank {self.rank}" + (f" of {self.team}" if self.team else "")
        return f" in {self.team}" if self.team else ""

    @property
    def training_epochs(self) -> list[Epoch]:
        return [epoch for epoch in self.epochs if epoch.trains]

    def named(self, values: dict[int, Measure]) -> dict[str, Measure]:
        return {self.parameters[number].name: value for number, value in values.items()}

    def weights(self, update: Update) -> dict[str, str]:
        return {self.parameters[number].name: digest for number, digest in update.weights.items()}


class Observed(msgspec.Struct, kw_only=True):
    """The history of one run."""

    format: Literal[2] = 2
    migrated_from: int | None = None
    """The format that it was stored in, if that is an older one. Later checks do not apply to it."""
    processes: list[Process] = []
    """In the order of their start."""
    stopped: bool = False
    """It had done the updates that were asked for, and was ended."""
    bad_losses: list[int] = []
    blocked: list[str] = []
    withheld: list[str] = []
    broken: list[str] = []
    missing_hooks: list[MissingHook] = []
    miniatures: list[str] = []
    resized: list[str] = []
    """The settings of an RL stack that a miniature changed, with their new values."""
    lacks_gpu: bool = False
    """It was a check on a host without one."""
    stand_ins: list[str] | None = None
    """Those that were used, if the run had any on offer."""
    needs_gpu: list[str] = []
    """What it was ended for asking."""
    unsent: list[str] = []
    """The parameters that a stand-in's engine lacked, when it was asked to sample and the run was ended."""
    stride: Annotated[int, msgspec.Meta(ge=1)] = 1
    """Log-probabilities are stored for one token in so many."""
    echoes: Echoes = Echoes()
    stamps: list[Stamp] = []
    """In the order of their times."""
    weighings: Weighings | None = None
    """In a run of the ledger."""
    frameworks: list[str] | None = None
    """The top-level modules of known frameworks that its trainers had imported."""
    witnesses: list[dict[str, Any]] = []
    """In a campaign, where each process that trained was."""
    read_checkpoint: bool = False
    restored_optimizer: bool = False
    """These two are measured in a run that tries a guess at how the command resumes."""

    @property
    def ranks(self) -> list[Process]:
        """The processes that trained, in an order that is the same in each run of a command."""
        trainers = [process for process in self.processes if process.updates]
        return sorted(trainers, key=lambda process: (process.team.removeprefix("the "), process.rank or 0))

    @property
    def driver(self) -> Process | None:
        """The process of an RL stack that reads the prompts, and takes no step itself."""
        return next((process for process in self.processes if process.loop and not process.updates), None)

    @property
    def readers(self) -> list[Process]:
        """Those whose loaders go through the data set."""
        return [self.driver] if self.driver else self.ranks

    @property
    def loop(self) -> Loop | None:
        return self.readers[0].loop if self.ranks else None

    @property
    def done(self) -> int:
        return min((rank.done for rank in self.ranks), default=0)

    @property
    def has_samples(self) -> bool:
        return any(process.rollouts or any(update.sampled for update in process.updates) for process in self.processes)

    def drop_samples(self) -> None:
        """For a run whose draws no check reads."""
        for process in self.processes:
            process.rollouts, process.sampler_weights, process.batches = [], [], []

    def keep_rates(self) -> None:
        """For a long run that is only there to show its schedule."""
        for rank in self.ranks:
            rank.updates, rank.epochs = [Update(schedule=update.schedule) for update in rank.updates], []

    def keep_last_update(self) -> None:
        """For a run that is only there to save."""
        for rank in self.ranks:
            rank.left_out, rank.updates, rank.epochs = len(rank.updates) - 1, rank.updates[-1:], []
