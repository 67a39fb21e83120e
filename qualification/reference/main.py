"""Chooses the back end and runs the trainer."""

from __future__ import annotations

import os

import torch

from qualification.reference import ranks
from qualification.reference.config import TINY
from qualification.reference.learner import TorchLearner
from qualification.reference.mixed import MixedLearner
from qualification.reference.rollout import Engine
from qualification.reference.settings import Settings
from qualification.reference.trainer import Trainer


def prepare(settings: Settings) -> None:
    """In every process that computes."""
    if settings.config_file == TINY:
        torch.set_num_threads(1)  # Its tensors are too small to share out, and phases run side by side.
    if settings.device.startswith("cuda"):
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)


def run(settings: Settings, engine: Engine | None = None) -> None:
    Trainer(settings, MixedLearner if settings.mixed_precision else TorchLearner, engine).run()


def train(settings: Settings) -> None:
    if settings.ray:
        from qualification.reference import cluster

        return cluster.train(settings)
    prepare(settings)
    if settings.backend == "megatron":
        from qualification.reference.megatron import launch

        launch.train(settings)
    elif settings.ranks > 1:
        ranks.run(settings.ranks, settings.device != "cpu", run, settings)
    else:
        run(settings)
