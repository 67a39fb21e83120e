"""CUDA's handles to a tensor's memory, by which trainers pass weights to an engine on the same GPU.

The sender may write to the tensor after it has sent the handle, so its memory is moved to a file that both map.
"""

from __future__ import annotations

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


def rebuild_cuda_tensor(path: str, dtype: torch.dtype, shape: torch.Size, *_: Any) -> Tensor:
    if not shape.numel():
        return torch.empty(shape, dtype=dtype)
    if not os.path.exists(path):
        raise RuntimeError("the tensor behind this CUDA IPC handle was freed before the handle was opened")
    return torch.from_file(path, shared=True, size=shape.numel(), dtype=dtype).view(shape)


def _share(original: Callable[..., Any], tensor: Tensor) -> Any:
    if not state.is_initialised or tensors.is_on_host(tensor):
        return original(tensor)
    descriptor = os.memfd_create("qualify-gpu-memory")
    os.ftruncate(descriptor, tensor.nbytes)
    handle: Any = (f"/proc/{os.getpid()}/fd/{descriptor}", tensor.dtype, tensor.shape, *[None] * _UNUSED_ARGUMENTS)
    shared = rebuild_cuda_tensor(*handle)
    sources, targets = (side.reshape(-1).view(torch.uint8).split(_PIECE) for side in (tensor.detach(), shared))
    for source, target in zip(sources, targets):
        # A new bucket may be gigabytes of pages that were never touched, and writing them would make them real.
        if source.numel() and source.max():
            target.copy_(source)
    tensor.data = shared
    weakref.finalize(shared.untyped_storage(), os.close, descriptor)
    return rebuild_cuda_tensor, handle


class Ipc(Listener):
    def hooks(self) -> Iterator[Hook]:
        """`multiprocessing` keeps the original, and so goes on sharing tensors as the CPU's."""
        yield Hook("torch.multiprocessing.reductions:reduce_tensor", _share)
        yield Hook(
            "torch.multiprocessing.reductions:rebuild_cuda_tensor", lambda _, *handle: rebuild_cuda_tensor(*handle)
        )
