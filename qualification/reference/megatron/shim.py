"""Lets Megatron Core run where there is no CUDA, by answering its requests for a GPU with the CPU."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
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
    """Does nothing where CUDA is available, and undoes everything on leaving."""
    with contextlib.ExitStack() as stack:
        if not torch.cuda.is_available():
            print(NOTICE, flush=True)
            stack.enter_context(mock.patch.object(torch.cuda, "current_device", lambda: "cpu"))
            stack.enter_context(mock.patch.object(torch.cuda, "synchronize", lambda *_: None))
            stack.enter_context(
                mock.patch.object(CudaRNGStatesTracker, "fork", lambda *_, **__: contextlib.nullcontext())
            )
            stack.enter_context(_OnTheCpu())
        yield
