"""A GPU's own random generator, so that a checkpoint which forgets it is found out.

As CUDA's, its state is a seed and an offset, in sixteen bytes. Its numbers are not CUDA's.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ...listener import Listener
from ...patching import Hook
from . import devices, tensors
from .devices import Builtin, state

HostGenerator = torch.Generator
MAX_DEVICES = 64
_STATE = struct.Struct("<QQ")
_BESIDE = "_qualify_gpu_state"
_FROM_NOTHING = ("rand", "randn", "randint", "randperm")
_ON_A_TENSOR = ("multinomial", "bernoulli", "normal", "poisson", "binomial", "_standard_gamma", "_sample_dirichlet")
_METHODS = (
    *("multinomial", "bernoulli", "bernoulli_", "normal_", "uniform_", "random_", "exponential_", "cauchy_"),
    *("log_normal_", "geometric_"),
)
# These take no generator, or only in new releases.
_ALIKE = ("rand_like", "randn_like", "randint_like")
_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")


class GpuGenerator:
    def __init__(self, seed: int) -> None:
        self.manual_seed(seed)

    def manual_seed(self, seed: int) -> GpuGenerator:
        self._seed, self._offset = int(seed) % 2**64, 0
        return self

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        return torch.tensor(list(_STATE.pack(self._seed, self._offset)), dtype=torch.uint8, device="cpu")

    def set_state(self, new_state: Tensor) -> None:
        if new_state.dtype != torch.uint8 or tensors.was_loaded_onto_gpu(new_state):
            raise TypeError("RNG state must be a torch.ByteTensor")
        if new_state.numel() != _STATE.size:
            raise RuntimeError("RNG state is wrong size")
        self._seed, self._offset = _STATE.unpack(bytes(new_state.tolist()))

    def next_seed(self) -> int:
        """For the CPU's generator that makes one draw."""
        digest = hashlib.sha256(_STATE.pack(self._seed, self._offset)).digest()
        self._offset += 4
        return int.from_bytes(digest[:8], "little")


def _is_loading() -> bool:
    """What a data set or a sampler computes is the host's."""
    frame: Any = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith(("torch.utils.data.", "torchdata.")):
            return True
        frame = frame.f_back
    return False


def _is_gpus(place: Any, tensor: Any) -> bool:
    """`place` is the device that the draw names, and `tensor` what it is made from."""
    if devices.is_gpu(place):
        return True
    if place is None and not isinstance(tensor, Tensor):
        return state.thread.makes_on_gpu
    if devices.is_host(place) or (place is None and tensors.is_on_host(tensor)):
        return False
    return state.is_initialised and not _is_loading()


def _make_generator(caller: str, device: Any = "cpu") -> Any:
    return HostGenerator(devices.real(device))


class Draws(Listener):
    def attach(self) -> None:
        self._generators = tuple(GpuGenerator(torch.initial_seed()) for _ in range(MAX_DEVICES))
        self._borrowing = threading.RLock()
        patches = self.observer.patches
        patches.set(torch, "Generator", devices.class_like(HostGenerator, _make_generator))
        for name, answer in self._answers().items():
            patches.set(torch.cuda, name, answer)
            patches.set(torch.cuda.random, name, answer)
        wrappers: list[tuple[Any, str, Callable[..., Any]]] = [
            *((torch, name, self._draw) for name in (*_FROM_NOTHING, *_ON_A_TENSOR)),
            *((torch, name, self._draw_by_default) for name in _ALIKE),
            *((torch._VF, name + end, self._drop) for name in _DROPOUTS for end in ("", "_")),
            (torch, "dropout", self._drop),
            (torch.nn.functional, "scaled_dot_product_attention", self._attend),
        ]
        for owner, name, wrapper in wrappers:
            patches.set(owner, name, Builtin(getattr(owner, name), wrapper))

    def hooks(self) -> Iterator[Hook]:
        for name in _METHODS:
            yield Hook(f"torch:Tensor.{name}", self._draw)
        yield Hook("torch:get_rng_state", self._get_host_state, aliases=("torch.random",))
        yield Hook("torch:set_rng_state", self._set_host_state, aliases=("torch.random",))
        yield Hook("torch.random:fork_rng", self._fork)

    def _of(self, device: Any = None) -> GpuGenerator:
        return self._generators[devices.index_of(device)]

    def _seed_all(self, seed: int) -> None:
        for generator in self._generators:
            generator.manual_seed(seed)

    def _set_all(self, new_states: Any) -> None:
        for generator, new_state in zip(self._generators, new_states):
            generator.set_state(new_state)

    def _answers(self) -> dict[str, Any]:
        return {
            "default_generators": self._generators,
            "manual_seed": lambda seed: self._of().manual_seed(seed) and None,
            "manual_seed_all": self._seed_all,
            "seed": lambda: self._of().manual_seed(HostGenerator().seed()) and None,
            "seed_all": lambda: self._seed_all(HostGenerator().seed()),
            "initial_seed": lambda: self._of().initial_seed(),
            "get_rng_state": lambda device="cuda": self._of(device).get_state(),
            "set_rng_state": lambda new_state, device="cuda": self._of(device).set_state(new_state),
            "get_rng_state_all": lambda: [self._of(index).get_state() for index in range(len(devices.visible()))],
            "set_rng_state_all": self._set_all,
        }

    def _draw(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        generator, place = named.get("generator"), named.get("device")
        source = next((given for given in (*arguments, *named.values()) if isinstance(given, Tensor)), None)
        if generator is None and _is_gpus(place, source):
            generator = self._of(place if devices.is_gpu(place) else None)
        if isinstance(generator, GpuGenerator):
            named["generator"] = HostGenerator().manual_seed(generator.next_seed())
        return original(*arguments, **named)

    def _draw_by_default(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        source = arguments[0] if arguments else named.get("input", named.get("query"))
        if named.get("generator") is not None or not _is_gpus(named.get("device"), source):
            return original(*arguments, **named)
        with self._borrowing:
            before = torch.default_generator.get_state()
            torch.default_generator.manual_seed(self._of().next_seed())
            try:
                return original(*arguments, **named)
            finally:
                torch.default_generator.set_state(before)

    def _drop(self, original: Callable[..., Any], /, input: Any, p: float, train: bool) -> Any:
        return self._draw_by_default(original, input, p, train) if train and 0 < p < 1 else original(input, p, train)

    def _attend(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        rate = arguments[4] if len(arguments) > 4 else named.get("dropout_p")
        return self._draw_by_default(original, *arguments, **named) if rate else original(*arguments, **named)

    # Activation checkpointing replays the draws of the devices that its inputs are on, and sees only the CPU.

    def _get_host_state(self, original: Callable[..., Any]) -> Any:
        host_state = original()
        if devices.caller(2).startswith(("torch.utils.checkpoint", "torch.distributed.", "deepspeed.")):
            setattr(host_state, _BESIDE, self._of().get_state())
        return host_state

    def _set_host_state(self, original: Callable[..., Any], new_state: Tensor) -> None:
        if tensors.was_loaded_onto_gpu(new_state):
            raise TypeError("RNG state must be a torch.ByteTensor")
        original(new_state)
        if hasattr(new_state, _BESIDE):
            self._of().set_state(getattr(new_state, _BESIDE))

    def _fork(
        self, original: Callable[..., Any], /, devices: Any = None, enabled: bool = True, *_: Any, **__: Any
    ) -> Any:
        places = range(MAX_DEVICES) if devices is None else list(devices)
        if not places and _is_called_by_torch():  # It would have named the GPU that its tensors are on.
            places = [state.current]
        generators = [self._of(place) for place in places] if enabled else []
        return _forked(functools.partial(original, [], enabled), generators)


@contextlib.contextmanager
def _forked(fork_host: Callable[[], Any], generators: list[GpuGenerator]) -> Iterator[None]:
    before = [dict(vars(generator)) for generator in generators]
    try:
        with fork_host():
            yield
    finally:
        for generator, values in zip(generators, before):
            vars(generator).update(values)


def _is_called_by_torch() -> bool:
    return devices.knows_the_truth(devices.caller(3))
