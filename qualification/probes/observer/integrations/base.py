"""What an integration declares, and what the rest of the observer may ask it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from ..events import Event, Library
from ..listener import Listener
from ..settings import RANKED_VARIABLE, Variation

NO_SWITCH = "the program has a loop of its own, with no switch for it"


@dataclass
class Loop(Event):
    """The settings of a framework's loop. `Loop` in history/records.py says what each means."""

    event = "loop"
    kind: str
    batch: int
    accumulation: int
    rows: int = 0
    repeats: int = 1
    period: int = 1
    drops_rows: bool = False
    halves: bool = False
    can_recompute: bool = False
    means_batches: bool = True
    means_ranks: bool = True
    owns_schedule: bool = False
    replays: bool = False
    forgets: list[str] = field(default_factory=list)
    saves_within_epochs: bool = True
    saves_within_rollouts: bool = False
    fixed: dict[str, str] = field(default_factory=dict)
    lag: int = 0
    flips: dict[str, str] = field(default_factory=dict)


@dataclass
class Intends(Event):
    """What a framework's own settings say that it optimises. The keys are those of a plan's `[training.objective]`."""

    event = "intends"
    source: str
    settings: dict[str, Any]


class Shard(NamedTuple):
    values: Any
    """The tensor that this process holds."""
    whole_shape: Sequence[int]


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


class Integration(Listener):
    name: ClassVar[str]
    versions: ClassVar[tuple[str, str]]
    """The oldest and the newest minor release that it was written for. Any other is hooked all the same."""
    wrappers: ClassVar[tuple[str, ...]] = ()
    """The names of the library's module classes that wrap a model, and that the observer must not call by itself."""

    def attach(self) -> None:
        version = self.version()
        oldest, newest = map(_release, self.versions)
        library = self.package.partition(".")[0]
        self.observer.tell_of_library(Library(library, version, known=oldest <= _release(version) <= newest))

    def version(self) -> str:
        return str(getattr(sys.modules[self.package], "__version__", ""))

    @property
    def variation(self) -> Variation | None:
        """None unless this is a derived run, and this library is to make its changes."""
        vary = self.observer.settings.vary
        # A launcher may read the settings too, and would check those of the new ranks against its single process.
        if vary.ranks and RANKED_VARIABLE not in os.environ:
            return None
        return vary if vary.kind == self.name else None

    def claim_loop(self, describe: Callable[[], Loop]) -> None:
        """The program trains in this library's loop. `describe` is called at the first update."""
        from ..recorders.loops import Loops  # It imports torch, which the program may not have when we are loaded.

        self.observer.find(Loops).claim(self.name, describe)

    def shard_of(self, parameter: Any) -> Shard | None:
        """For a parameter whose values the library keeps outside it."""
        return None

    def is_whole(self, parameter: Any) -> bool:
        """For a parameter that the library has marked as divided among ranks, and that may not be."""
        return False

    def repeats_shards(self) -> bool:
        """Whether a lower rank holds the same shards of the weights as this one."""
        return False

    def model_part(self, modules: dict[str, Any]) -> str | None:
        """A text that is equal among data-parallel peers. `modules` has the trained modules by their classes' names."""
        return None
