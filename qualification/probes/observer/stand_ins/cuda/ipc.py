"""CUDA's handles to a tensor's memory, by which trainers pass weights to an engine on the same GPU.

The sender may write to the tensor after it has sent the handle, so its memory is moved to a file that both map. As
CUDA's does, that memory outlives the sender's tensor until a receiver has opened it. A last byte in the file says so.
"""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ...listener import Listener
from ...patching import Hook
from . import tensors
from .devices import state

_PIECE = 1 << 20
# Receivers overwrite the seventh of a real handle's fifteen arguments with their own device.
_UNUSED_ARGUMENTS = 12
_OPENED = b"\1"
# A process may have only 1,024 open files, and some handles are never opened.
_MAX_ORPHANS = 512
_orphans: list[int] = []
"""The files of the tensors that the sender has freed."""


def _map(path: str, dtype: torch.dtype, shape: torch.Size) -> Tensor:
    if not shape.numel():
        return torch.empty(shape, dtype=dtype)
    return torch.from_file(path, shared=True, size=shape.numel(), dtype=dtype).view(shape)


def rebuild_cuda_tensor(path: str, dtype: torch.dtype, shape: torch.Size, *_: Any) -> Tensor:
    if not os.path.exists(path):
        raise RuntimeError("the memory behind this CUDA IPC handle was freed, or its process has ended")
    with open(path, "r+b") as file:
        shared = _map(f"/proc/self/fd/{file.fileno()}", dtype, shape)
        file.seek(-1, os.SEEK_END)
        file.write(_OPENED)
    return shared


def _release(freed: int) -> None:
    # Each is taken out while it is looked at, since the collector may call this again meanwhile, or in another thread.
    _orphans.append(freed)
    with contextlib.suppress(IndexError):
        for _ in range(len(_orphans)):
            descriptor = _orphans.pop(0)
            if len(_orphans) >= _MAX_ORPHANS or os.pread(descriptor, 1, os.fstat(descriptor).st_size - 1) == _OPENED:
                os.close(descriptor)
            else:
                _orphans.append(descriptor)


def _share(original: Callable[..., Any], tensor: Tensor) -> Any:
    if not state.is_initialised or tensors.is_on_host(tensor):
        return original(tensor)
    descriptor = os.memfd_create("qualify-gpu-memory")
    os.ftruncate(descriptor, tensor.nbytes + 1)
    handle: Any = (f"/proc/{os.getpid()}/fd/{descriptor}", tensor.dtype, tensor.shape, *[None] * _UNUSED_ARGUMENTS)
    shared = _map(*handle[:3])
    sources, targets = (side.reshape(-1).view(torch.uint8).split(_PIECE) for side in (tensor.detach(), shared))
    for source, target in zip(sources, targets):
        # A new bucket may be gigabytes of pages that were never touched, and writing them would make them real.
        if source.numel() and source.max():
            target.copy_(source)
    tensor.data = shared
    weakref.finalize(shared.untyped_storage(), _release, descriptor)
    return rebuild_cuda_tensor, handle


class Ipc(Listener):
    def hooks(self) -> Iterator[Hook]:
        """`multiprocessing` keeps the original, and so goes on sharing tensors as the CPU's."""
        yield Hook("torch.multiprocessing.reductions:reduce_tensor", _share)
        yield Hook(
            "torch.multiprocessing.reductions:rebuild_cuda_tensor", lambda _, *handle: rebuild_cuda_tensor(*handle)
        )
