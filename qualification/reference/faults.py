"""Known faults, planted in the reference trainer from outside. The trainer knows nothing of them.

Usage: python -m qualification.reference.faults FAULT [TRAINER ARGUMENT]...
"""

from __future__ import annotations

import dataclasses
import os
import shutil
import sys
from collections.abc import Callable
from typing import Any

import torch

from qualification.reference import main, settings, task
from qualification.reference.learner import Schedule, TorchLearner
from qualification.reference.rollout import RolloutEngine
from qualification.reference.trainer import Trainer

FAULTS: dict[str, Callable[[], None]] = {}


def fault(plant: Callable[[], None]) -> Callable[[], None]:
    FAULTS[plant.__name__.replace("_", "-")] = plant
    return plant


def replace(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """The replacement is called with the original, then the original's arguments."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **named: replacement(original, *arguments, **named))


def skip(owner: Any, name: str) -> None:
    setattr(owner, name, lambda *_: None)


@fault
def drop_optimizer() -> None:
    replace(torch.optim.Optimizer, "load_state_dict", lambda _, self, state: self.state.clear())


@fault
def drop_scheduler() -> None:
    skip(Schedule, "load_state_dict")


@fault
def drop_cursor() -> None:
    skip(task.Cursor, "load_state_dict")


@fault
def drop_critic() -> None:
    replace(TorchLearner, "load", lambda load, self, folder: folder.name == "critic" or load(self, folder))


@fault
def lose_rng() -> None:
    skip(Trainer, "load_rng_state")


@fault
def stale_weights() -> None:
    """The first publication after a resume carries the weights from before the load."""

    def load(original: Callable[..., None], self: Trainer, folder: Any) -> None:
        initial = self.publication()
        initial = dataclasses.replace(initial, weights={name: w.clone() for name, w in initial.weights.items()})
        original(self, folder)
        waiting = [dataclasses.replace(initial, version=self.version)]
        replace(self, "publication", lambda current: waiting.pop() if waiting else current())

    replace(Trainer, "load", load)


@fault
def frozen_engine() -> None:
    """The engine takes each version's number and keeps the first weights that it was given."""

    def receive(original: Callable[..., None], self: RolloutEngine, publication: Any) -> None:
        if self.version == 0:
            original(self, publication)
        self.version = publication.version

    replace(RolloutEngine, "receive", receive)


@fault
def restart() -> None:
    """A resume starts again from zero, and being seeded, ends where the continuous run ends."""

    def run(original: Callable[..., None], self: Trainer) -> None:
        for folder in self.settings.out.glob("checkpoint-*"):
            shutil.rmtree(folder)
        self.settings = dataclasses.replace(self.settings, resume=False)
        original(self)

    replace(Trainer, "run", run)


@fault
def no_learning() -> None:
    replace(TorchLearner, "step", lambda step, self, loss, samples: step(self, loss * 0, samples))


@fault
def unseeded() -> None:
    replace(torch, "manual_seed", lambda seed, _: seed(int.from_bytes(os.urandom(4), "little")))


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in FAULTS:
        sys.exit(f"name a fault: {', '.join(FAULTS)}")
    FAULTS[sys.argv[1]]()
    main.train(settings.parse(sys.argv[2:]))
