"""Sets up Megatron's parallel state in each rank, and runs the trainer there."""

import contextlib
from collections.abc import Iterator

from megatron.core import parallel_state, tensor_parallel

from qualification.reference.megatron.learner import MegatronLearner
from qualification.reference.megatron.shim import cpu_shim, one_at_a_time_on_gloo
from qualification.reference.training import ranks
from qualification.reference.training.settings import Settings
from qualification.reference.training.trainer import Trainer


@contextlib.contextmanager
def parallelism(device: str = "cpu") -> Iterator[str]:
    """Inside a process group. Yields the device."""
    with cpu_shim() if device == "cpu" else contextlib.nullcontext(), one_at_a_time_on_gloo():
        parallel_state.initialize_model_parallel()
        if device != "cpu":
            tensor_parallel.model_parallel_cuda_manual_seed(0)
        yield device
        ranks.barrier()
        parallel_state.destroy_model_parallel()


def _run(settings: Settings) -> None:
    with parallelism(settings.device):
        Trainer(settings, MegatronLearner).run()


def train(settings: Settings) -> None:
    ranks.run(settings.ranks, settings.device != "cpu", _run, settings, settings.spawn)
