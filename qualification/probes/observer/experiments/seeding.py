"""Seeds the global generators that the program leaves unseeded: alike in a control, and apart in each process."""

from __future__ import annotations

import functools
import os
import random
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .. import generators, seats
from ..events import Event
from ..journal import text_digest
from ..listener import Listener, guarded
from ..patching import Hook, before


@dataclass
class Seeded(Event):
    """The program gave a global generator a seed of its own."""

    event = "seeded"
    generator: str
    is_late: bool
    """It had drawn from it already."""


def _is_loader_worker() -> bool:
    """torch seeds those itself."""
    homes = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe()))
    return "torch.utils.data._utils.worker" in homes


def _worker_name() -> str:
    name = sys.modules["multiprocessing"].current_process().name if "multiprocessing" in sys.modules else ""
    return "" if name == "MainProcess" else name


class Seeding(Listener):
    def attach(self) -> None:
        self._seeders: dict[str, Callable[[int], Any]] = {}
        self._seeded_states: dict[str, str] = {}
        self.warm_run_started()
        if self.observer.settings.seed is not None:
            self._adopt("random", "seed", random)
            self.observer.imports.after("numpy.random", functools.partial(self._adopt, "numpy", "seed"))
            self.observer.imports.after("torch", functools.partial(self._adopt, "torch", "manual_seed"))
            os.register_at_fork(after_in_parent=self._count_fork, after_in_child=self._seed_child)
            self.observer.patches.on_undo(self._seeders.clear)  # Python cannot take back the two functions above.

    def hooks(self) -> Iterator[Hook]:
        aliases = ("torch.distributed.distributed_c10d",)
        # A build of torch without its distributed package has neither this function nor ranks.
        yield Hook("torch.distributed:init_process_group", self._join_group, aliases, optional=True)

    def warm_run_started(self) -> None:
        self._seeded_by_program: set[str] = set()
        self._knew_rank = "RANK" in os.environ
        self.seat, swapped = seats.current(), self.observer.settings.swapped_seats
        if self.seat in swapped:
            self.seat = swapped[1 - swapped.index(self.seat)]
        self._forks = 0
        self._lineage: list[int] = []
        """Which child of its parent this process is, and so on up, for those that were forked."""
        for name in self._seeders:
            self._seed(name)

    def left_to_us(self) -> list[str]:
        return sorted(set(self._seeders) - self._seeded_by_program)

    def seed_anew(self) -> None:
        """Also the generators that the program has seeded. Ranks that drew alike go on doing so."""
        states = generators.states()
        for name, seed in self._seeders.items():
            seed(int(text_digest(states.get(name))[:8], 16))

    @guarded
    def _note_seeding(self, name: str, /, *_: Any, **__: Any) -> None:
        if name not in self._seeded_by_program and not _is_loader_worker():
            self.observer.journal.write(Seeded(name, generators.states().get(name) != self._seeded_states[name]))
        self._seeded_by_program.add(name)

    @guarded
    def _adopt(self, name: str, function: str, module: Any) -> None:
        self._seeders[name] = getattr(module, function)
        self._seed(name)
        note = before(functools.partial(self._note_seeding, name))
        self.observer.patches.apply(Hook(f"{module.__name__}:{function}", note, aliases=("torch.random",)), module)

    def _seed(self, name: str, rank: str | None = None) -> None:
        settings = self.observer.settings
        seat = self.seat if rank is None else ""
        # A program that was started as one process may make its data by chance, and a second rank must make the same.
        if settings.vary.ranks:
            rank = "0"
        elif rank is None:
            rank = seats.rank_in(os.environ) or "0"
        identity = (settings.seed, name, rank, self._lineage, _worker_name())
        self._seeders[name](int(text_digest((*identity, seat) if seat else identity)[:8], 16))
        self._seeded_states[name] = generators.states().get(name, "")

    def _join_group(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        """A rank that was not known at its start, as a cluster's worker is not, gets new seeds if it has not used ours."""
        result = original(*arguments, **named)
        if not self._knew_rank and not self._lineage:
            for name, state in generators.states().items():
                if self._seeded_states.get(name) == state and name not in self._seeded_by_program:
                    self._seed(name, str(sys.modules["torch.distributed"].get_rank()))
        return result

    def _count_fork(self) -> None:
        self._forks += 1

    def _seed_child(self) -> None:
        """Python has just seeded `random` from the system."""
        self._lineage.append(self._forks)
        if "random" in self._seeders:
            self._seed("random")
