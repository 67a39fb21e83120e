"""vLLM's own communicator, by which a trainer broadcasts weights to it: a gloo group beside the default one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from ...settings import NCCL
from .. import telling

_distributed: Any = torch.distributed


@dataclass
class StatelessProcessGroup:
    rank: int
    world_size: int
    store: Any

    @staticmethod
    def create(host: str, port: int, rank: int, world_size: int, **_: Any) -> StatelessProcessGroup:
        return StatelessProcessGroup(rank, world_size, _distributed.TCPStore(host, port, world_size, rank == 0))


class PyNcclCommunicator:
    def __init__(self, group: StatelessProcessGroup, device: Any, library_path: str | None = None) -> None:
        telling.used(NCCL)
        self.group, self.rank, self.world_size = group, group.rank, group.world_size
        self._gloo = _distributed.ProcessGroupGloo(group.store, group.rank, group.world_size)

    def broadcast(self, tensor: torch.Tensor, src: int, stream: Any = None) -> None:
        self._gloo.broadcast(tensor, src).wait()
