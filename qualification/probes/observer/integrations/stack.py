"""What RL stacks have in common: a driver that reads the prompts, and settings that decide all the rest."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from ..events import Event
from ..settings import DYNAMIC_BATCHING, MINIATURE
from .base import Integration, Loop

MINIATURE_TOKENS = 16
"""The longest reply of a miniature."""
MINIATURE_SAVES = "miniature"
"""Within the recipe's folder for checkpoints, whose own are of the real size."""
VALIDATION_ROWS = 4
Changes = Mapping[str, Any]


@dataclass
class Resized(Event):
    event = "resized"
    changes: list[str]


class Flip(NamedTuple):
    """A setting that users change without meaning to change what is learnt."""

    label: str
    changes: Changes


def _member(owner: Any, name: str) -> Any:
    return owner.get(name) if type(owner) is dict else getattr(owner, name, None)


class Options:
    """Nested settings, by dotted names. One that this release lacks reads as None, and is not set."""

    def __init__(self, root: Any) -> None:
        self.root = root

    def _owner(self, name: str) -> tuple[Any, str]:
        *path, last = name.split(".")
        owner = self.root
        for part in path:
            owner = _member(owner, part)
        return owner, last

    def __getitem__(self, name: str) -> Any:
        return _member(*self._owner(name))

    def update(self, changes: Changes) -> list[str]:
        """Returns those that made a difference."""
        made = []
        for name, value in changes.items():
            owner, last = self._owner(name)
            members = owner if type(owner) is dict else None
            if not (hasattr(owner, last) if members is None else last in members):
                continue
            if _member(owner, last) != value:
                made.append(f"{name}={value}")
            if members is None:
                setattr(owner, last, value)
            else:
                members[last] = value
        return made


class Batching(NamedTuple):
    """How a stack divides the rows of one update."""

    rows: int
    ranks: int
    micro_batch: int
    is_dynamic: bool


def on_or_off(what: str, is_on: bool) -> str:
    return f"{what} {'on' if is_on else 'off'}"


def largest_part(size: int) -> int:
    """The largest smaller size that divides it, or one."""
    return next((part for part in range(size // 2, 1, -1) if size % part == 0), 1)


class Stack(Integration):
    forgets: ClassVar[tuple[str, ...]] = ()
    """The links that its checkpoints are not meant to hold."""

    def on_ranks(self, options: Options, ranks: int) -> Changes:
        raise NotImplementedError

    def micro_batches(self, rows: int) -> Changes:
        raise NotImplementedError

    def miniature(self, options: Options) -> Changes:
        """A recipe that is small, and keeps the shape that faults need."""
        raise NotImplementedError

    def twin_base(self, options: Options) -> Changes:
        """One update for each rollout, since which rows share a mini-batch rightly depends on the ranks."""
        raise NotImplementedError

    def flips(self, options: Options) -> dict[str, Flip | str]:
        """By the name of each twin, what it changes, or why there is no such twin."""
        raise NotImplementedError

    def checkpointing(self, options: Options) -> Changes:
        """For a derived run: its own folder, and a save after each rollout if a later run is to resume it."""
        raise NotImplementedError

    @property
    def is_miniature(self) -> bool:
        return MINIATURE in self.observer.settings.experiments

    @property
    def needs_two_micro_batches(self) -> bool:
        """A budget of tokens has to hold the longest row that there could be, and so may hold all of a few short ones."""
        return self.is_miniature or self.observer.settings.vary.flip == DYNAMIC_BATCHING

    def regrouped(self, usual: Batching) -> Flip | str:
        if usual.is_dynamic:
            return "it makes its micro-batches by their tokens, which the twin without dynamic batching covers"
        rows = largest_part(usual.micro_batch) if usual.micro_batch > 1 else usual.rows // usual.ranks
        if rows == usual.micro_batch:
            return "a rank has one row an update"
        return Flip(f"micro-batches of {rows}", self.micro_batches(rows))

    def other_ranks(self, options: Options, usual: Batching) -> Flip | str:
        ranks = 1 if usual.ranks > 1 else 2
        if ranks == 2 and not self.observer.settings.stand_in:
            return "a second rank needs a GPU that the command did not ask for"
        if usual.rows % ranks:
            return "an update's rows cannot be halved"
        rows = math.gcd(usual.micro_batch, usual.rows // ranks)
        return Flip(
            "1 rank" if ranks == 1 else "2 ranks", {**self.on_ranks(options, ranks), **self.micro_batches(rows)}
        )

    def change(self, options: Options) -> None:
        """In the process that has read the settings, before it starts any other."""
        if self.is_miniature:
            self.observer.journal.write(Resized([*options.update(self.miniature(options)), "planted rewards"]))
        if not (vary := self.variation):
            return
        options.update(self.checkpointing(options))
        if vary.in_order:
            options.update(self.twin_base(options))
        if isinstance(flip := self.flips(options).get(vary.flip), Flip):
            options.update(flip.changes)

    def tell_loop(
        self, options: Options, prompts: int, rows: int, period: int, fixed: dict[str, str], lag: int = 0
    ) -> None:
        """In the process that reads the prompts. `prompts` are those of one rollout."""
        flips = self.flips(options)
        if lag:
            flips = dict.fromkeys(flips, "it trains while it samples, so no two runs get the same rollouts")
        loop = Loop(self.name, prompts, 1, rows, period=max(period, 1), means_batches=False, means_ranks=False)
        loop.owns_schedule, loop.forgets, loop.lag = True, list(self.forgets), lag
        loop.flips = {name: flip.label for name, flip in flips.items() if isinstance(flip, Flip)}
        loop.fixed = {**{name: why for name, why in flips.items() if isinstance(why, str)}, **fixed}
        self.observer.journal.write(loop)
