"""Lets Megatron Core run on the CPU, by answering its requests for a GPU, and on gloo."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from megatron.core.distributed import param_and_grad_buffer
from megatron.core.tensor_parallel.random import CudaRNGStatesTracker

# The harness puts this line into the evidence.
NOTICE = "qualify: the CPU shim for Megatron Core is in use, so this run qualifies its logic and not its CUDA kernels"


class _OnTheCpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        if kwargs and str(kwargs.get("device", "")).startswith("cuda"):
            kwargs = {**kwargs, "device": "cpu"}
        result = func(*args, **(kwargs or {}))
        # Gradient clipping checks the name of each gradient's type.
        named = func is torch.Tensor.type and isinstance(result, str)
        return result.replace("torch.", "torch.cuda.", 1) if named else result


@contextlib.contextmanager
def cpu_shim() -> Iterator[None]:
    """It hides any GPU, which Megatron would take, and undoes everything on leaving."""
    print(NOTICE, flush=True)
    answers = {"is_available": lambda: False, "current_device": lambda: "cpu", "synchronize": lambda *_: None}
    with (
        mock.patch.multiple(torch.cuda, **answers),  # type: ignore[call-overload]
        mock.patch.object(CudaRNGStatesTracker, "fork", lambda *_, **__: contextlib.nullcontext()),
        _OnTheCpu(),
    ):
        yield


@contextlib.contextmanager
def one_at_a_time_on_gloo() -> Iterator[None]:
    """Ranks that share a GPU talk through gloo, whose coalesced collectives take no CUDA tensors."""
    plain = mock.patch.object(param_and_grad_buffer, "_coalescing_manager", lambda *_, **__: contextlib.nullcontext())
    with plain if torch.distributed.get_backend() == "gloo" else contextlib.nullcontext():
        yield
