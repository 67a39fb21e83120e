"""Data parallelism on one host: starting the ranks, and what the training loop asks of them."""

import datetime
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

COLLECTIVE_TIMEOUT = datetime.timedelta(minutes=5)

T = TypeVar("T")
Call = tuple[Callable[[Any], None], Any]

_set_up: list[Call] = []


def in_every_rank(function: Callable[[T], None], argument: T) -> None:
    """Calls it now, and again in each rank that is spawned, which inherits nothing of this process."""
    function(argument)
    _set_up.append((function, argument))


def _active() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def index() -> int:
    return distributed.get_rank() if _active() else 0


def size() -> int:
    return distributed.get_world_size() if _active() else 1


def barrier() -> None:
    if _active():
        distributed.barrier()


def gather(value: T) -> list[T]:
    values = [value] * size()
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def average(tensors: Sequence[Tensor]) -> None:
    if size() > 1:
        for tensor in tensors:
            distributed.all_reduce(tensor)
            tensor /= size()


def _join(rank: int, number: int, cuda: bool, meeting_place: str, body: Callable[[Any], T], argument: Any) -> T:
    """The ranks meet in a file and talk over loopback, so runs side by side need no ports."""
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if cuda:
        torch.cuda.set_device(rank % torch.cuda.device_count())
    backend = "nccl" if cuda and number <= torch.cuda.device_count() else "gloo"
    distributed.init_process_group(
        backend, f"file://{meeting_place}/store", COLLECTIVE_TIMEOUT, world_size=number, rank=rank
    )
    result = body(argument)
    barrier()
    distributed.destroy_process_group()
    return result


def _start(set_up: Sequence[Call], *arguments: Any) -> None:
    for function, argument in set_up:
        function(argument)
    _join(*arguments)


def run(number: int, cuda: bool, body: Callable[[Any], T], argument: Any, spawn: bool = False) -> T:
    """Calls `body(argument)` in every rank. This process is rank 0."""
    # A fork saves importing everything again, but CUDA does not survive one.
    spawn = spawn or cuda
    start = multiprocessing.get_context("spawn" if spawn else "fork").Process  # type: ignore[attr-defined]
    with tempfile.TemporaryDirectory() as meeting_place:
        shared = (number, cuda, meeting_place, body, argument)
        others = [start(target=_start, args=(_set_up if spawn else [], rank, *shared)) for rank in range(1, number)]
        try:
            for process in others:
                process.start()
            result = _join(0, *shared)
            for process in others:
                process.join(COLLECTIVE_TIMEOUT.total_seconds())
        finally:
            for process in others:
                if process.is_alive():
                    process.kill()
        if any(process.exitcode != 0 for process in others):
            raise SystemExit("another rank failed")
    return result
