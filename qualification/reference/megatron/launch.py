"""Sets up Megatron's parallel state in each rank, and runs the trainer there."""

import contextlib
import dataclasses
from collections.abc import Iterator

import torch
from megatron.core import parallel_state, tensor_parallel

from qualification.reference.megatron.learner import MegatronLearner
from qualification.reference.megatron.shim import cpu_shim
from qualification.reference.training import ranks
from qualification.reference.training.settings import Settings
from qualification.reference.training.trainer import Trainer


@contextlib.contextmanager
def parallelism() -> Iterator[str]:
    """Inside a process group. Yields the device, since Megatron takes a GPU wherever there is one."""
    with cpu_shim():
        parallel_state.initialize_model_parallel()
        if torch.cuda.is_available():
            tensor_parallel.model_parallel_cuda_manual_seed(0)
        yield "cuda" if torch.cuda.is_available() else "cpu"
        ranks.barrier()
        parallel_state.destroy_model_parallel()


def _run(settings: Settings) -> None:
    with parallelism() as device:
        Trainer(dataclasses.replace(settings, device=device), MegatronLearner).run()


def train(settings: Settings) -> None:
    ranks.run(settings.ranks, torch.cuda.is_available(), _run, settings)
