"""NCCL's own Python binding, `nccl.core`, by which a trainer broadcasts weights to its engines. It runs on gloo."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import torch

from ..journal import text_digest
from ..settings import NCCL
from . import gaps, telling

SUM = "sum"
_ID_BYTES = 128
_distributed: Any = torch.distributed


@dataclass(frozen=True)
class UniqueId:
    as_bytes: bytes

    @staticmethod
    def from_bytes(given: bytes) -> UniqueId:
        return UniqueId(bytes(given))


def get_unique_id() -> UniqueId:
    return UniqueId(os.urandom(_ID_BYTES))


class Communicator(gaps.Partial):
    _refused = ("allgather", "reduce", "reduce_scatter", "alltoall", "gather", "scatter", "send", "recv", "split")

    def __init__(self, nranks: int, rank: int, unique_id: UniqueId) -> None:
        telling.used(NCCL)
        self.nranks, self.rank = nranks, rank
        meeting = os.path.join(telling.observer().journal.folder, f"nccl-{text_digest(unique_id.as_bytes)}")
        self._gloo = _distributed.ProcessGroupGloo(_distributed.FileStore(meeting, nranks), rank, nranks)

    @classmethod
    def init(cls, nranks: int, rank: int, unique_id: UniqueId) -> Communicator:
        return cls(nranks, rank, unique_id)

    def broadcast(self, sendbuf: torch.Tensor, recvbuf: torch.Tensor, root: int, stream: Any = None) -> None:
        if self.rank == root:
            recvbuf.copy_(sendbuf)
        self._gloo.broadcast(recvbuf, root).wait()

    def allreduce(self, sendbuf: torch.Tensor, recvbuf: torch.Tensor, op: str, stream: Any = None) -> None:
        """A sum is the only operation that can be imported."""
        self._gloo.allreduce([recvbuf.copy_(sendbuf)]).wait()
