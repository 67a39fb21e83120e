"""Starts the ranks on this host and runs the trainer in each."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import multiprocessing
import os
import tempfile
from collections.abc import Iterator

import torch
from megatron.core import parallel_state, tensor_parallel

from qualification.reference.megatron.learner import MegatronLearner
from qualification.reference.megatron.shim import cpu_shim
from qualification.reference.settings import Settings
from qualification.reference.trainer import Trainer

COLLECTIVE_TIMEOUT = datetime.timedelta(minutes=5)


@contextlib.contextmanager
def process_group(rank: int, ranks: int, meeting_place: str) -> Iterator[str]:
    """Yields the rank's device. The ranks meet in a file and talk over loopback, so runs side by side need no ports."""
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    cuda = torch.cuda.is_available()
    if cuda:
        torch.cuda.set_device(rank % torch.cuda.device_count())
    backend = "nccl" if cuda and ranks <= torch.cuda.device_count() else "gloo"
    store = f"file://{meeting_place}/store"
    torch.distributed.init_process_group(backend, store, COLLECTIVE_TIMEOUT, world_size=ranks, rank=rank)
    with cpu_shim():
        parallel_state.initialize_model_parallel()
        if cuda:
            tensor_parallel.model_parallel_cuda_manual_seed(0)
        yield "cuda" if cuda else "cpu"
        torch.distributed.barrier()
        parallel_state.destroy_model_parallel()
    torch.distributed.destroy_process_group()


def _run_rank(rank: int, settings: Settings, meeting_place: str) -> None:
    with process_group(rank, settings.ranks, meeting_place) as device:
        Trainer(dataclasses.replace(settings, device=device), MegatronLearner).run()


def train(settings: Settings) -> None:
    if settings.dtype != "float32" or settings.recompute:
        raise SystemExit("the Megatron back end runs in float32, without --recompute")
    # A fork saves importing everything again, but CUDA does not survive one.
    start = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "fork").Process  # type: ignore[attr-defined]
    with tempfile.TemporaryDirectory() as meeting_place:
        others = [start(target=_run_rank, args=(rank, settings, meeting_place)) for rank in range(1, settings.ranks)]
        try:
            for process in others:
                process.start()
            _run_rank(0, settings, meeting_place)
            for process in others:
                process.join(COLLECTIVE_TIMEOUT.total_seconds())
        finally:
            for process in others:
                if process.is_alive():
                    process.kill()
        if any(process.exitcode != 0 for process in others):
            raise SystemExit("another rank failed")
