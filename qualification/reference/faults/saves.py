"""Saves that change the run, store the wrong moment, or do not survive a kill."""

import contextlib
import copy
import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from qualification.reference.faults.planting import Original, fault, replace
from qualification.reference.training import storage
from qualification.reference.training.learner import TorchLearner
from qualification.reference.training.trainer import Trainer


def _before_save(action: Any) -> None:
    """So that the checkpoint holds the effect, and a resume is still exact."""

    def save(original: Original, self: Trainer) -> None:
        action(self)
        original(self)

    replace(Trainer, "save", save)


@fault
def save_draws_rng() -> None:
    _before_save(lambda _: torch.rand(1))


@fault
def save_takes_step() -> None:
    def step(self: Any) -> None:
        for parameter in self.critic.model.parameters():
            parameter.grad = torch.zeros_like(parameter)
        self.critic.optimizer.step()

    _before_save(step)


@fault
def save_cached_tensors() -> None:
    first: dict[int, TorchLearner] = {}
    replace(
        TorchLearner, "save", lambda save, self, folder: save(first.setdefault(id(self), copy.deepcopy(self)), folder)
    )


def _save_in_place() -> None:
    @contextlib.contextmanager
    def in_place(_: Original, out: Path, update: int) -> Iterator[Path]:
        shutil.rmtree(folder := out / f"checkpoint-{update}", ignore_errors=True)
        folder.mkdir()
        yield folder

    replace(storage, "new_checkpoint", in_place)


@fault
def accept_torn_checkpoint() -> None:
    def load(original: Original, self: TorchLearner, folder: Path) -> None:
        with contextlib.suppress(Exception):
            original(self, folder)

    _save_in_place()
    replace(TorchLearner, "load", load)


@fault
def restart_after_torn_save() -> None:
    def run(original: Original, self: Trainer) -> None:
        try:
            original(self)
        except Exception:
            for folder in storage.checkpoints(self.settings.out):
                shutil.rmtree(folder)
            original(Trainer(dataclasses.replace(self.settings, resume=False), TorchLearner))

    _save_in_place()
    replace(Trainer, "run", run)


@fault
def prune_before_save() -> None:
    _before_save(lambda self: list(map(shutil.rmtree, storage.checkpoints(self.settings.out))))
