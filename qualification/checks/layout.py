"""The layout of an entry's evidence: a folder for each command that ran, and one file for how they were set up."""

import msgspec

from qualification.core.chains import Chain, arm_name
from qualification.probes.observer.settings import Variation

SETUP_FILE = "setup.json"
DEADLINE_FILE = "deadline.json"
"""It is there if the entry ran out of time."""
CONTINUOUS, CONTROL, OTHER_SEED, PADDING = "continuous", "control", "other-seed", "padding"
OTHER_FILLED_SEEDS = "other-filled-seeds"
TWIN_BASE, NUDGED, REDRAWN = "twin-base", "twin-base-nudged", "twin-base-redrawn"
DERIVED = "derived-"
"""Before the name of each arm whose settings were changed in its processes."""
FOUND = "found-"
"""Before the name of each arm that has arguments which qualify guessed."""
PRINCIPLES, SCHEDULE = "principles", "schedule"
UNBROKEN = "unbroken"
RESUME = "resume"
"""Beside the twins, this can be derived."""


class DerivedTwin(msgspec.Struct, frozen=True):
    name: str
    label: str
    vary: Variation
    updates: int
    """Fewer than its base's where an epoch's end would differ rightly."""


class Derivation(msgspec.Struct, frozen=True):
    updates: int = 0
    twin_base: Variation = Variation()
    twins: list[DerivedTwin] = []
    unbroken: Variation | None = None
    """What the resumes are compared with, if any are derived."""
    left_out: dict[str, str] = {}
    """By name, the reason."""
    twin_updates: int = 0
    """If twins do fewer than `updates`."""


class Saving(msgspec.Struct, frozen=True):
    """A guess at what makes the command save within a run."""

    arguments: tuple[str, ...]
    updates: int
    may_count_micro_batches: bool = False
    counts_micro_batches: bool = False
    """It is tried only if the guess before it has shown that the command's interval does."""


class Resuming(msgspec.Struct, frozen=True):
    """A guess at what makes the command resume. With no arguments, it does so by itself."""

    arguments: tuple[str, ...]
    is_named_so: bool = False
    """The option's name speaks of resuming, and not just of loading."""


class Search(msgspec.Struct, frozen=True):
    savings: list[Saving]
    resumings: list[Resuming]


class Setup(msgspec.Struct, frozen=True):
    layered: bool
    hidden: list[str] = []
    """What an earlier run had left, and no arm saw."""
    chains: list[Chain] = []
    other_seed: bool = False
    derived: Derivation = Derivation()
    allows_noise: bool = False
    """Twins and resumes were made even if the control differs. An older release made none then."""
    deterministic: bool = False
    """Every run asked torch for deterministic algorithms."""
    tries_other_seeds: bool = False
    """The program has a seed, so those that qualify fills in should change nothing."""
    control_has_other_seeds: bool = False
    started_cold: bool = False
    """Warm starts were given up, since a warm control differed."""
    has_ledger: bool = False
    """An RL run's objective was measured. An older release made no runs for that."""
    has_principles: bool = False
    """The same for the run of first principles."""
    first_was_warm: bool = False
    """An earlier check of the same code and environment had shown that this changes nothing."""
    affordable: int = 0
    """The most updates that a run may be given, going by how long the first run's took."""
    is_exposed: bool = False
    """A host is open or nothing is shielded, so a save that qualify brought about could replace a real one."""
    search: Search | None = None
    """What is tried, where the command's own resume is to be found."""


def phase_name(chain: Chain, start: int, prefix: str = "") -> str:
    return f"{prefix}{arm_name(chain)}/from-{start}"
