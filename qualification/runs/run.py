"""One start of a training command, as a value. runs/executor.py carries it out."""

from dataclasses import dataclass, field

from qualification.probes.observer.settings import Trial, Variation

# Python's hash seeds, which order sets differently. Two runs that are compared should not have the same.
FIRST_HASHES, OTHER_HASHES = "1", "2"
OTHER_SEEDS = "other"
"""A value of `Run.seed`."""


@dataclass(frozen=True)
class Run:
    name: str
    """Its folder in the evidence."""
    argv: tuple[str, ...]
    """With `{python}` and `{out}` still to be filled in."""
    updates: int
    """How many it does itself."""
    parent: "Run | None" = None
    """It starts on the disk as that run left it. Without a parent, it starts on the user's files."""
    experiments: tuple[str, ...] = ()
    """The names of the changes that the observer makes to it."""
    vary: Variation | None = None
    """The settings of its framework that are changed."""
    trial: Trial | None = None
    """What is changed in a run of the ledger."""
    seed: str = "first"
    """Runs with the same text get the same seeds for the generators that the program leaves unseeded."""
    swapped_seats: tuple[str, ...] = ()
    """Two of its processes, by their seats, of which each gets the other's seeds."""
    hash_seed: str = OTHER_HASHES
    python: str = ""
    """Another interpreter than the subject's."""
    env: dict[str, str] | None = field(default=None, hash=False)
    """In place of the entry's variables."""
    cold: bool = False
    """It must do its own imports."""
    is_first: bool = False
    """Its history is kept whole, and it tells what it has imported, for the warm starts of the others."""
    scouts: str = ""
    """It is ended as soon as this program starts."""
    only_rates: bool = False
    """Its history keeps nothing but the optimizer's settings."""
    may_hang: bool = False
    """qualify's changes may keep it from ending, so it gets a few times as long as the first run took."""
    timeout: float | None = None
    """If it has less time than its entry gives."""

    @property
    def start(self) -> int:
        """The updates that were done before it."""
        return self.parent.stop if self.parent else 0

    @property
    def stop(self) -> int:
        return self.start + self.updates
