"""vLLM's own communicator, by which a trainer broadcasts weights to it: a gloo group beside the default one."""

from __future__ import annotations

import socket
from dataclasses import dataclass
from typing import Any

import torch

from ...settings import NCCL
from .. import gaps, telling

_distributed: Any = torch.distributed


def get_ip() -> str:
    """A run on stand-ins has one node."""
    return "127.0.0.1"


def get_open_port() -> int:
    with socket.socket() as probe:
        probe.bind((get_ip(), 0))
        return int(probe.getsockname()[1])


@dataclass
class StatelessProcessGroup(gaps.Partial):
    _refused = ("barrier", "broadcast_obj", "all_gather_obj", "send_obj", "recv_obj")

    rank: int
    world_size: int
    store: Any
    socket: Any = None
    data_expiration_seconds: int = 3600

    @staticmethod
    def create(host: str, port: int, rank: int, world_size: int, **_: Any) -> StatelessProcessGroup:
        return StatelessProcessGroup(rank, world_size, _distributed.TCPStore(host, port, world_size, rank == 0))


class PyNcclCommunicator(gaps.Partial):
    _refused = ("all_reduce", "all_gather", "reduce_scatter", "send", "recv", "group_start", "group_end")
    available, disabled = True, False

    def __init__(self, group: StatelessProcessGroup, device: Any, library_path: str | None = None) -> None:
        telling.used(NCCL)
        self.group, self.device, self.rank, self.world_size = group, device, group.rank, group.world_size
        self._gloo = _distributed.ProcessGroupGloo(group.store, group.rank, group.world_size)

    def broadcast(self, tensor: torch.Tensor, src: int, stream: Any = None) -> None:
        self._gloo.broadcast(tensor, src).wait()
