"""What every process that computes does, wherever it was started."""

import os

import torch

from qualification.reference.config import TINY
from qualification.reference.training.learner import TorchLearner
from qualification.reference.training.mixed import MixedLearner
from qualification.reference.training.rollout import Engine
from qualification.reference.training.settings import Settings
from qualification.reference.training.trainer import Trainer


def prepare(settings: Settings) -> None:
    torch.ones(1).exp()  # A Ray actor has no observer to do this for it; probes/observer/kernels.py says why.
    if settings.config_file == TINY:
        torch.set_num_threads(1)  # Its tensors are too small to share out, and phases run side by side.
    if settings.device.startswith("cuda"):
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)


def run(settings: Settings, engine: Engine | None = None) -> None:
    Trainer(settings, MixedLearner if settings.mixed_precision else TorchLearner, engine).run()
