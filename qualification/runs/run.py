"""One start of a training command, as a value."""

from dataclasses import dataclass, field

from qualification.probes.observer.settings import Variation

# Python's hash seeds: of the first run and of each that saves, and of all others. They order their sets differently.
FIRST_HASHES, OTHER_HASHES = "1", "2"


@dataclass(frozen=True)
class Run:
    name: str
    """Its folder in the evidence."""
    argv: tuple[str, ...]
    updates: int
    """How many it does before it is ended."""
    parent: "Run | None" = None
    """It starts on the disk as that run left it. Without a parent, it starts on the user's files."""
    experiments: tuple[str, ...] = ()
    """The names of the changes that the observer makes to it."""
    vary: Variation | None = None
    """The settings of its framework that are changed."""
    seed: str = "first"
    """Runs with the same text get the same seeds for the generators that the program leaves unseeded."""
    hash_seed: str = OTHER_HASHES
    python: str = ""
    """Another interpreter than the subject's, as the plan names it."""
    env: dict[str, str] | None = field(default=None, hash=False)
    """In place of the entry's variables."""
    cold: bool = False
    """It must do its own imports."""
