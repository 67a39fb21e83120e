"""Seeds the global generators that the program leaves unseeded, and reads their states without drawing."""

from __future__ import annotations

import os
import random
import sys
from collections.abc import Callable
from typing import Any

from . import journal
from .patching import after_import, before

# What tells the ranks apart under a launcher that sets no RANK.
_PLACES = ("SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "NODE_RANK", "LOCAL_RANK")
_seeders: dict[str, Callable[[int], Any]] = {}
_untouched: dict[str, str] = {}
by_program: set[str] = set()
_forks = [0]
_lineage: list[int] = []
"""Which child of its parent this process is, and so on up, for those that were forked."""


def state_of(generator: Any) -> str:
    """Of a generator of Python, NumPy or torch; empty for anything else."""
    home = type(generator).__module__
    if isinstance(generator, random.Random) and not isinstance(generator, random.SystemRandom):
        return journal.text_digest(hash(generator.getstate()[1]))
    if home.startswith("numpy.random") and hasattr(generator, "bit_generator"):
        return journal.text_digest(str(generator.bit_generator.state))
    if home.startswith("numpy.random") and hasattr(generator, "get_state"):
        state = generator.get_state(legacy=False)["state"]
        return journal.text_digest(
            [value.tobytes() if hasattr(value, "tobytes") else value for value in state.values()]
        )
    if home.startswith("torch") and type(generator).__name__ == "Generator":
        from .tensors import raw

        return journal.text_digest(raw(generator.get_state()))
    return ""


def states() -> dict[str, str]:
    found: dict[str, Any] = {"random": random._inst}
    if "numpy.random.mtrand" in sys.modules:
        found["numpy"] = getattr(sys.modules["numpy.random.mtrand"], "_rand", None)
    torch = sys.modules.get("torch")
    if torch and hasattr(torch, "cuda") and hasattr(torch, "default_generator"):
        found["torch"] = torch.default_generator
        if torch.cuda.is_initialized():
            found["cuda"] = torch.cuda.default_generators[torch.cuda.current_device()]
    return {name: state_of(generator) for name, generator in found.items()}


def _seed(name: str, rank: object = None) -> None:
    """Alike for the control, and otherwise for another rank, worker or phase."""
    worker = sys.modules["multiprocessing"].current_process().name if "multiprocessing" in sys.modules else ""
    if rank is None:
        places = [os.environ[name] for name in _PLACES if name in os.environ]
        rank = os.environ.get("RANK", "-".join(places) if set(places) - {"0"} else "0")
    # A program that was started as one process may make its data by chance, and a second rank must make the same.
    identity = (journal.settings()["seed"], name, "0" if journal.settings()["vary"]["ranks"] else str(rank), _lineage)
    _seeders[name](int(journal.text_digest((*identity, "" if worker == "MainProcess" else worker))[:8], 16))
    _untouched[name] = states().get(name, "")


def for_rank(rank: int) -> None:
    """A rank that was not known at its start, such as a Ray worker, gets its own seeds if it has not used ours."""
    for name, state in states().items() if "RANK" not in _inherited and not _lineage else ():
        if _untouched.get(name) == state and name not in by_program:
            _seed(name, rank)


def ours() -> list[str]:
    return sorted(set(_seeders) - by_program)


def _adopt(name: str, owner: Any, function: str, *aliases: Any) -> None:
    _seeders[name] = getattr(owner, function)
    _seed(name)
    before(owner, function, lambda *_, **__: by_program.add(name), *aliases)


def _after_fork() -> None:
    """Python has just seeded `random` from the system."""
    _lineage.append(_forks[0])
    _seed("random")


_inherited: set[str] = set()


def start_again() -> None:
    """In the child of a warm interpreter, which is to be seeded as a new process is."""
    for own in (_lineage, by_program, _inherited):
        own.clear()
    _forks[0] = 0
    _inherited.update(os.environ)
    for name in _seeders:
        _seed(name)


def install() -> None:
    _inherited.update(os.environ)
    if journal.settings()["seed"] is not None:
        _adopt("random", random, "seed")
        after_import("numpy.random", journal.guarded(lambda module: _adopt("numpy", module, "seed")))
        after_import("torch", journal.guarded(lambda torch: _adopt("torch", torch, "manual_seed", torch.random)))
        os.register_at_fork(after_in_parent=lambda: _forks.__setitem__(0, _forks[0] + 1), after_in_child=_after_fork)
