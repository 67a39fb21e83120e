"""The devices that a program names, and who is to be told of GPUs."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from ...settings import CUDA, GPUS_VARIABLE
from .. import telling

Device = torch.device
HOST = Device("cpu")
"""What the program gets when it names the CPU. A tensor's `.device` is equal to it, but is another object."""
MAYBE_GPU = Device("cpu")
OBSERVER = __name__.rpartition(".stand_ins.")[0]
# DeepSpeed has a CPU accelerator of its own, which it is made to use.
_KNOW_THE_TRUTH = ("torch", "deepspeed")


def caller(depth: int = 1) -> str:
    """The module that called the function which calls this."""
    name: str = sys._getframe(depth + 1).f_globals.get("__name__", "")
    return name


def knows_the_truth(module: str) -> bool:
    return module.partition(".")[0] in _KNOW_THE_TRUTH


def visible() -> list[str]:
    """Without a launcher or a cluster that says more, there is one."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is not None:
        return [name for name in listed.split(",") if name not in ("", "-1")]
    count = os.environ.get(GPUS_VARIABLE) or os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("WORLD_SIZE") or 1
    return [str(number) for number in range(int(count))]


class _Thread(threading.local):
    index: int | None = None
    """Its current device, if that is not the process's."""
    rank: int | None = None
    """That of the engine's worker for which it runs."""
    makes_on_gpu = False
    """A tensor for which no device is named is made on the GPU."""


class State:
    def __init__(self) -> None:
        self.is_initialised = False
        self.index = 0
        self.thread = _Thread()

    def initialise(self) -> None:
        self.is_initialised = True
        telling.used(CUDA)

    @property
    def current(self) -> int:
        return self.index if self.thread.index is None else self.thread.index


state = State()


class StandInGpu:
    """What `torch.device("cuda")` gives. It equals the device of every tensor, as a GPU does those that are on it."""

    type = "cuda"

    def __init__(self, index: int | None) -> None:
        self.index = index
        self._outer_contexts: list[bool] = []

    def __str__(self) -> str:
        return "cuda" if self.index is None else f"cuda:{self.index}"

    def __repr__(self) -> str:
        return "device(type='cuda')" if self.index is None else f"device(type='cuda', index={self.index})"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, StandInGpu):
            return self.index == other.index
        return isinstance(other, Device) and other is not HOST and other.type in ("cpu", "cuda")

    def __hash__(self) -> int:
        return hash(HOST)

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.device, (str(self),)

    def __enter__(self) -> StandInGpu:
        self._outer_contexts.append(state.thread.makes_on_gpu)
        state.thread.makes_on_gpu = True
        MAYBE_GPU.__enter__()  # It may lie within a context of the meta device.
        return self

    def __exit__(self, *raised: Any) -> None:
        MAYBE_GPU.__exit__(*raised)
        state.thread.makes_on_gpu = self._outer_contexts.pop()


def is_gpu(place: Any) -> bool:
    if isinstance(place, str):
        return place.startswith("cuda")
    return type(place) in (int, StandInGpu) or (type(place) is Device and place.type == "cuda")


def is_host(place: Any) -> bool:
    return place is HOST or (isinstance(place, str) and place == "cpu")


def real(place: Any) -> Any:
    """What torch is given in its place."""
    if not is_gpu(place):
        return place
    if isinstance(place, str):
        Device(place)  # It may be misspelt.
    state.initialise()
    return MAYBE_GPU


def index_of(place: Any) -> int:
    if isinstance(place, str):
        place = Device(place)
    index = place if isinstance(place, int) else getattr(place, "index", None)
    return state.current if index is None or index < 0 else index


def _named(caller: str, /, *arguments: Any, **named: Any) -> Any:
    place = arguments[0] if arguments else named.get("type", named.get("device"))
    if not is_gpu(place):
        return HOST if is_host(place) and len(arguments) < 2 and "index" not in named else Device(*arguments, **named)
    if knows_the_truth(caller):
        return MAYBE_GPU
    if isinstance(place, (int, StandInGpu)):
        return StandInGpu(place if isinstance(place, int) else place.index)
    return StandInGpu(Device(*arguments, **named).index)


def class_like(original: type, make: Callable[..., Any], *others: type) -> type:
    """For a class of torch's that cannot be subclassed or patched. `make` is also given the caller's module."""

    class Like(type):
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, (original, *others))

        def __call__(cls, *arguments: Any, **named: Any) -> Any:
            return make(caller(), *arguments, **named)

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

    return Like(original.__name__, (), {"__module__": "torch"})


def device_class() -> type:
    return class_like(Device, _named, StandInGpu)


class Builtin:
    """A wrapper that equals the function which it replaces, since torch and its users keep tables of those functions."""

    def __init__(self, original: Callable[..., Any], wrapper: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._original, self._wrapper = original, wrapper
        if operator := torch.jit._builtins._find_builtin(original):
            torch.jit._builtins._register_builtin(self, operator)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return self._wrapper(self._original, *arguments, **named)

    def __eq__(self, other: object) -> bool:
        return other is self or other == self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (torch._C._VariableFunctions, self._original.__name__)
