"""Making tensors on a GPU, and moving them to it and back.

A move between the host and a GPU is a copy, and programs rely on that. So the memory of a tensor that is known to be the
host's is marked. Any other is taken to be the GPU's, since what is computed from a tensor does not inherit its mark.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ...listener import Listener
from ...patching import Hook
from . import devices
from .devices import HOST, Builtin, state

_MARK = "_qualify_on_host"
_LOADED = "_qualify_loaded_onto_gpu"
_FROM_NOTHING = (
    *("tensor", "empty", "empty_strided", "empty_permuted", "zeros", "ones", "full", "arange", "range", "linspace"),
    *("logspace", "eye", "rand", "randn", "randint", "randperm", "scalar_tensor", "tril_indices", "triu_indices"),
    *("hann_window", "hamming_window", "bartlett_window", "blackman_window", "kaiser_window", "from_numpy"),
)
# Without a device, these make a tensor where another one is, or may give back the one that they were given.
_FROM_ANOTHER = (
    *("as_tensor", "asarray", "normal", "sparse_coo_tensor", "sparse_csr_tensor", "empty_like", "zeros_like"),
    *("ones_like", "full_like", "rand_like", "randn_like", "randint_like"),
)
_METHODS = ("new_tensor", "new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full")


def _storage(tensor: Any) -> Any:
    """None for a tensor that is sparse, sharded or wrapped."""
    if type(tensor) in (Tensor, torch.nn.Parameter):
        with contextlib.suppress(RuntimeError):
            return tensor.untyped_storage()
    return None


def is_on_host(tensor: Any) -> bool:
    return bool(getattr(_storage(tensor), _MARK, False))


def was_loaded_onto_gpu(tensor: Any) -> bool:
    """By a `map_location`. Only of these is it certain that they are not the host's."""
    return bool(getattr(_storage(tensor), _LOADED, False))


def _mark(tensor: Any, on_host: bool = True) -> Any:
    if (storage := _storage(tensor)) is not None:
        setattr(storage, _MARK, on_host)
    return tensor


def _moves_nothing(module: str) -> bool:
    """Such code names the CPU because it knows that everything is there."""
    return devices.knows_the_truth(module) or module.startswith(devices.OBSERVER)


def _translate(named: dict[str, Any]) -> Any:
    """Returns the device that was named."""
    place = named.get("device")
    if place is not None:
        named["device"] = devices.real(place)
    if named.get("pin_memory"):
        named["pin_memory"] = False
    return place


def _make(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    place = _translate(named)
    made = original(*arguments, **named)
    if place is None and state.thread.makes_on_gpu and original.__name__ != "from_numpy":
        state.initialise()
        return made
    if place is None:
        return _mark(made)
    return _mark(made) if devices.is_host(place) and not _moves_nothing(devices.caller(2)) else made


def _make_from_another(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    place = _translate(named)
    made = original(*arguments, **named)
    if devices.is_gpu(place) and original.__name__ in ("as_tensor", "asarray"):
        # It may share the memory of an array, or be the tensor that it was given.
        return _on_gpu(made) if arguments and isinstance(arguments[0], Tensor) else made.clone()
    if not original.__name__.endswith("_like") or _moves_nothing(devices.caller(2)):
        return made
    is_beside_host = place is None and arguments and is_on_host(arguments[0])
    return _mark(made) if is_beside_host or devices.is_host(place) else made


def _on_gpu(tensor: Tensor) -> Tensor:
    return tensor.clone() if is_on_host(tensor) else tensor


def _on_host(tensor: Tensor, given: Tensor, caller: str) -> Any:
    if not state.is_initialised or _moves_nothing(caller) or _storage(tensor) is None or is_on_host(tensor):
        return tensor
    return _mark(tensor.clone() if tensor is given else tensor)


def _destination(arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, tuple[Any, ...]]:
    """Of a call of `to`, and its arguments as torch is given them."""
    if arguments and not isinstance(arguments[0], (torch.dtype, Tensor)):
        return arguments[0], (devices.real(arguments[0]), *arguments[1:])
    return _translate(named), arguments


def _to(tensor: Tensor, /, *arguments: Any, **named: Any) -> Any:
    place, arguments = _destination(arguments, named)
    moved = torch._C.TensorBase.to(tensor, *arguments, **named)
    if place is None:
        return moved
    if devices.is_gpu(place):
        return _on_gpu(moved)
    if devices.is_host(place):
        return _on_host(moved, tensor, devices.caller())
    return _mark(moved, on_host=False) if is_on_host(moved) else moved  # It goes where another tensor is.


def _cuda(tensor: Tensor, device: Any = None, non_blocking: bool = False, **named: Any) -> Tensor:
    if devices.is_host(device) and not _moves_nothing(devices.caller()):
        raise RuntimeError("Invalid device, must be cuda device")
    state.initialise()
    return _on_gpu(torch._C.TensorBase.cpu(tensor, **named))


def _cpu(tensor: Tensor, **named: Any) -> Any:
    return _on_host(torch._C.TensorBase.cpu(tensor, **named), tensor, devices.caller())


def _type(tensor: Tensor, dtype: Any = None, *arguments: Any, **named: Any) -> Any:
    """The name of a type also names a device."""
    if dtype is None:
        name = torch._C.TensorBase.type(tensor)
        is_on_gpu = state.is_initialised and not is_on_host(tensor) and not _moves_nothing(devices.caller())
        return name.replace("torch.", "torch.cuda.", 1) if is_on_gpu and not tensor.is_meta else name
    if isinstance(dtype, str):
        dtype = dtype.replace("torch.cuda.", "torch.")
    cast = torch._C.TensorBase.type(tensor, dtype, *arguments, **named)
    return cast.clone() if was_loaded_onto_gpu(cast) and not isinstance(dtype, torch.dtype) else cast


def _pin_memory(tensor: Tensor, device: Any = None) -> Any:
    return tensor if _moves_nothing(devices.caller()) else _mark(tensor.clone())


def _parse_to(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """`Module.to` reads its arguments with this."""
    place, arguments = _destination(arguments, named)
    device, *others = original(*arguments, **named)
    return (HOST if devices.is_host(place) else device, *others)


def _restore(original: Callable[..., Any], storage: Any, location: str) -> Any:
    return original(storage, str(devices.real(location)))


def _map_location(original: Callable[..., Any], map_location: Any) -> Any:
    """Without one it is not known where a tensor belongs, since every tensor is saved as the CPU's."""
    restore = original(map_location)
    if not (devices.is_gpu(map_location) or devices.is_host(map_location)):
        return restore

    def restore_and_mark(storage: Any, location: str) -> Any:
        restored = restore(storage, location)
        setattr(restored, _LOADED if devices.is_gpu(map_location) else _MARK, True)
        return restored

    return restore_and_mark


def _get_default_device(original: Callable[..., Any]) -> Any:
    place = original()
    if place.type == "cpu" and state.thread.makes_on_gpu and not _moves_nothing(devices.caller(2)):
        return devices.StandInGpu(state.current)
    return place


def _set_default_device(original: Callable[..., Any], device: Any) -> None:
    state.thread.makes_on_gpu = devices.is_gpu(device)
    original(None if devices.is_gpu(device) else device)


def _named_device(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    _translate(named)
    return original(*arguments, **named)


class Tensors(Listener):
    def attach(self) -> None:
        patches = self.observer.patches
        patches.set(torch, "device", devices.device_class())
        for names, wrapper in ((_FROM_NOTHING, _make), (_FROM_ANOTHER, _make_from_another)):
            for name in names:
                patches.set(torch, name, Builtin(getattr(torch, name), wrapper))
        for name in ("fftfreq", "rfftfreq"):
            patches.set(torch.fft, name, Builtin(getattr(torch.fft, name), _make))
        for name, method in {"to": _to, "cuda": _cuda, "cpu": _cpu, "type": _type, "pin_memory": _pin_memory}.items():
            method.__name__ = name
            patches.set(Tensor, name, method)
        patches.set(Tensor, "record_stream", lambda tensor, stream: None)

    def hooks(self) -> Iterator[Hook]:
        for name in _METHODS:
            yield Hook(f"torch:Tensor.{name}", _named_device)
        for name in ("nested_tensor", "as_nested_tensor"):
            yield Hook(f"torch.nested:{name}", _named_device)
        yield Hook("torch._C._nn:_parse_to", _parse_to)
        yield Hook("torch.serialization:default_restore_location", _restore)
        yield Hook("torch.serialization:_get_restore_location", _map_location, optional=True)
        yield Hook("torch:set_default_device", _set_default_device)
        yield Hook("torch:get_default_device", _get_default_device, optional=True)
