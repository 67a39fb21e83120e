"""Gives the models' GPU memory back while the engine samples, through torch_memory_saver, and measures that it did."""

import atexit
import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from qualification.reference.training.rollout import digest

TAG = "trainer"


@contextlib.contextmanager
def without_teardown(wanted: bool) -> Iterator[None]:
    """Ends the process at once. torch_memory_saver exits with 1 when its blocks are freed at the interpreter's end."""
    status = 0
    try:
        yield
    except SystemExit as stop:
        if not wanted or not isinstance(stop.code, int):
            raise
        status = stop.code
    if wanted:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


class Offload:
    def __init__(self, wanted: bool, device: str) -> None:
        self.device, self.saver = device, None
        self.tensors: dict[str, Tensor] = {}
        self.pauses: list[dict[str, Any]] = []
        if wanted and device.startswith("cuda"):
            from torch_memory_saver import torch_memory_saver  # Only here, so that the trainer imports without it.

            torch_memory_saver.hook_mode = "torch"  # The other mode needs LD_PRELOAD.
            self.saver = torch_memory_saver

    def region(self) -> contextlib.AbstractContextManager[Any]:
        """What is allocated inside can be paused."""
        return self.saver.region(tag=TAG, enable_cpu_backup=True) if self.saver else contextlib.nullcontext()

    def manage(self, module: nn.Module) -> None:
        self.tensors |= {f"{len(self.tensors)}/{name}": tensor for name, tensor in module.named_parameters()}

    def free_bytes(self) -> int:
        torch.cuda.synchronize(self.device)
        return torch.cuda.mem_get_info(self.device)[0]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        if not self.saver:
            yield
            return
        before, free = digest(self.tensors), self.free_bytes()
        self.saver.pause(TAG)
        freed = self.free_bytes() - free
        try:
            yield
        finally:
            self.saver.resume(TAG)
        held = sum(tensor.nbytes for tensor in self.tensors.values())
        self.pauses.append({"held": held, "freed": freed, "before": before, "after": digest(self.tensors)})
