"""Chooses the back end and runs the trainer."""

from __future__ import annotations

import torch

from qualification.reference.config import TINY
from qualification.reference.learner import TorchLearner
from qualification.reference.settings import Settings
from qualification.reference.trainer import Trainer


def train(settings: Settings) -> None:
    if settings.config == TINY:
        torch.set_num_threads(1)  # Its tensors are too small to share out, and phases run side by side.
    if settings.backend == "megatron":
        from qualification.reference.megatron import launch

        launch.train(settings)
    else:
        Trainer(settings, TorchLearner).run()
