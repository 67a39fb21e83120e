"""The functions of `torch.cuda`: devices and memory."""

from __future__ import annotations

import collections
import functools
import hashlib
import types
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ...listener import Listener
from ...patching import Hook
from ...settings import CUDA
from .. import telling
from . import devices, streams
from .devices import state

NAME, CAPABILITY, MEMORY = "qualify stand-in", (8, 0), 80 << 30
VERSION, NCCL_VERSION = "12.8", (2, 27, 3)
_WITHOUT_EFFECT = (
    *("synchronize", "empty_cache", "ipc_collect", "set_per_process_memory_fraction"),
    *("reset_peak_memory_stats", "reset_accumulated_memory_stats", "reset_max_memory_allocated"),
    "reset_max_memory_cached",
)
_AMOUNTS = (
    *("memory_allocated", "memory_reserved", "memory_cached", "max_memory_allocated", "max_memory_reserved"),
    *("max_memory_cached", "device_memory_used", "memory_usage", "utilization", "temperature", "power_draw"),
    "clock_rate",
)
_OF_STREAMS = ("Stream", "Event", "stream", "set_stream", "current_stream", "default_stream")
_OPTIMIZERS = ("adadelta", "adam", "adamax", "adamw", "asgd", "nadam", "radam", "rmsprop", "rprop")
_TENSOR_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


@dataclass(frozen=True)
class Properties:
    uuid: uuid.UUID
    name: str = NAME
    major: int = CAPABILITY[0]
    minor: int = CAPABILITY[1]
    total_memory: int = MEMORY
    multi_processor_count: int = 108
    warp_size: int = 32


class OnDevice:
    def __init__(self, device: Any) -> None:
        self._index = devices.index_of(device)

    def __enter__(self) -> None:
        self._before, state.thread.index = state.thread.index, self._index

    def __exit__(self, *_: Any) -> None:
        state.thread.index = self._before


def _is_available() -> bool:
    if devices.knows_the_truth(devices.caller()):
        return False
    telling.used(CUDA)
    return bool(devices.visible())


def _device_count() -> int:
    # torchrun counts them for `--nproc-per-node gpu`.
    is_told = not devices.knows_the_truth(module := devices.caller()) or module == "torch.distributed.run"
    return len(devices.visible()) if is_told else 0


def _is_initialized() -> bool:
    return state.is_initialised and not devices.knows_the_truth(devices.caller())


def _lazy_call(original: Callable[..., Any], action: Callable[[], Any], /, **named: Any) -> None:
    """torch would keep it until a real CUDA has started. Megatron sets its generators this way."""
    if devices.knows_the_truth(devices.caller(2)):
        original(action, **named)
    else:
        action()


def _current_device() -> int:
    state.initialise()
    return state.current


def _set_device(device: Any) -> None:
    state.initialise()
    if state.thread.index is None:
        state.index = devices.index_of(device)
    else:
        state.thread.index = devices.index_of(device)


def _properties(device: Any = None) -> Properties:
    """Processes that share a GPU know it by this id."""
    index, names = devices.index_of(device), devices.visible()
    name = names[index] if index < len(names) else str(index)
    return Properties(uuid.UUID(bytes=hashlib.sha256(name.encode()).digest()[:16]))


def _giving(make: Callable[[], Any]) -> Callable[..., Any]:
    """A function of its own each time, since the compiler's tables refuse one function under two names."""
    return lambda *_, **__: make()


def _answers() -> dict[str, Any]:
    return {
        "is_available": _is_available,
        "device_count": _device_count,
        "is_initialized": _is_initialized,
        "init": _giving(state.initialise),
        "current_device": _current_device,
        "set_device": _set_device,
        "device": OnDevice,
        "get_device_properties": _properties,
        "get_device_name": _giving(lambda: NAME),
        "get_device_capability": _giving(lambda: CAPABILITY),
        "is_bf16_supported": _giving(lambda: True),
        "is_current_stream_capturing": _giving(lambda: False),
        "mem_get_info": _giving(lambda: (MEMORY, MEMORY)),
        "memory_stats": _giving(lambda: collections.defaultdict(int)),
        "memory_summary": _giving(str),
        "get_allocator_backend": _giving(lambda: "native"),
        "can_device_access_peer": _giving(lambda: True),
        **{name: getattr(streams, name) for name in _OF_STREAMS},
        **{name: _giving(lambda: None) for name in _WITHOUT_EFFECT},
        **{name: _giving(int) for name in _AMOUNTS},
        **{f"{kind}Tensor": getattr(torch, f"{kind}Tensor") for kind in _TENSOR_TYPES},
    }


class _Versions(types.ModuleType):
    """`torch.version`, from which libraries tell whether torch was built for CUDA."""

    @property
    def cuda(self) -> str | None:
        built_for: str | None = vars(self)["cuda"]
        # `kernels` would download real ones for it.
        if devices.knows_the_truth(module := devices.caller()) or module.partition(".")[0] == "kernels":
            return built_for
        return built_for or VERSION

    @cuda.setter
    def cuda(self, version: str | None) -> None:
        vars(self)["cuda"] = version


def _with_cpu(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> list[str]:
    """An optimizer with `capturable=True` only keeps its count of steps beside the weights."""
    return [*original(*arguments, **named), "cpu"]


def _compile(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """The wrapper is still made, since it changes the names in a state dict."""
    torch.compiler.set_stance("force_eager")
    return original(*arguments, **named)


class Runtime(Listener):
    def attach(self) -> None:
        patches = self.observer.patches
        patches.on_undo(functools.partial(devices.State.__init__, state))
        for name, answer in _answers().items():
            patches.set(torch.cuda, name, answer)
            if name in vars(torch.cuda.memory) and (name in _WITHOUT_EFFECT or "mem" in name):
                patches.set(torch.cuda.memory, name, answer)
        for name in ("_set_allocator_settings", "_record_memory_history"):
            patches.set(torch.cuda.memory, name, _giving(lambda: None))
        patches.set(torch._C, "_host_emptyCache", _giving(lambda: None))
        torch.version.__class__ = _Versions
        patches.on_undo(functools.partial(setattr, torch.version, "__class__", types.ModuleType))
        patches.set(torch.cuda.nccl, "version", _giving(lambda: NCCL_VERSION))
        for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
            patches.set(torch.cuda.nvtx, name, _giving(int))

    def hooks(self) -> Iterator[Hook]:
        yield Hook("torch.cuda:_lazy_call", _lazy_call)
        optimizers = tuple(f"torch.optim.{name}" for name in _OPTIMIZERS)
        yield Hook("torch.optim.adam:_get_capturable_supported_devices", _with_cpu, optimizers, optional=True)
        if hasattr(torch.compiler, "set_stance"):
            yield Hook("torch:compile", _compile)
