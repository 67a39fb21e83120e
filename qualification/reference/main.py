"""Chooses the back end and runs the trainer."""

from __future__ import annotations

import torch

from qualification.reference import ranks
from qualification.reference.config import TINY
from qualification.reference.learner import TorchLearner
from qualification.reference.mixed import MixedLearner
from qualification.reference.settings import Settings
from qualification.reference.trainer import Trainer


def _run(settings: Settings) -> None:
    Trainer(settings, MixedLearner if settings.mixed_precision else TorchLearner).run()


def train(settings: Settings) -> None:
    if settings.config == TINY:
        torch.set_num_threads(1)  # Its tensors are too small to share out, and phases run side by side.
    if settings.backend == "megatron":
        from qualification.reference.megatron import launch

        launch.train(settings)
    elif settings.ranks > 1:
        ranks.run(settings.ranks, settings.device != "cpu", _run, settings)
    else:
        _run(settings)
