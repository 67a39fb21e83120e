"""`torch.accelerator`, through which newer libraries find CUDA without naming it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from ...listener import Listener
from . import devices

_SAME_NAMES = (
    *("is_available", "device_count", "synchronize", "empty_cache", "current_stream", "set_stream", "memory_stats"),
    *("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved"),
    *("reset_peak_memory_stats", "reset_accumulated_memory_stats"),
)
_IN_CUDA = {
    **{name: name for name in _SAME_NAMES},
    **dict.fromkeys(("current_device_index", "current_device_idx"), "current_device"),
    **dict.fromkeys(("set_device_index", "set_device_idx"), "set_device"),
    "device_index": "device",
    "get_memory_info": "mem_get_info",
}


def _for_the_program(original: Callable[..., Any], answer: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(*arguments: Any, **named: Any) -> Any:
        return (original if devices.knows_the_truth(devices.caller()) else answer)(*arguments, **named)

    return call


def _current_accelerator(check_available: bool = False) -> Any:
    return devices.StandInGpu(None) if not check_available or devices.visible() else None


def _device_module(original: Callable[..., Any], device: Any = None) -> Any:
    return torch.cuda if device is None or devices.is_gpu(device) else original(device)


class Accelerator(Listener):
    def attach(self) -> None:
        answers = {name: getattr(torch.cuda, in_cuda) for name, in_cuda in _IN_CUDA.items()}
        answers["current_accelerator"] = _current_accelerator
        for name, answer in answers.items():
            if original := getattr(getattr(torch, "accelerator", None), name, None):
                self.observer.patches.set(torch.accelerator, name, _for_the_program(original, answer))
        find_module = functools.partial(_device_module, torch.get_device_module)
        self.observer.patches.set(torch, "get_device_module", _for_the_program(torch.get_device_module, find_module))
