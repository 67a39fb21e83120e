"""CUDA's mixed precision, on the CPU's autocast.

The CPU's casts fewer operators: it leaves `log_softmax` in bfloat16, for one. CUDA's lists are read from the header that
comes with the program's torch, so they are those of its release.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ...listener import Listener
from ...patching import Hook
from .. import telling
from .devices import state

_HEADER = os.path.join(os.path.dirname(torch.__file__), "include", "ATen", "autocast_mode.h")
_KEY = "AutocastCPU"
_HALVES = (torch.float16, torch.bfloat16)


def _listed(header: str, macro: str) -> list[str]:
    found = re.search(rf"#define {macro}\(_\)(.*\\\n)*.*", header)
    entries = re.findall(r"\b_\((\w+)(?:, (\w+))?\)", found[0] if found else "")
    return [f"{name}.{overload}" if overload else name for name, overload in entries]


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, (list, tuple)):
        return [_cast(item, dtype) for item in value]
    is_eligible = isinstance(value, Tensor) and value.dtype in (*_HALVES, torch.float32)
    return value.to(dtype) if is_eligible else value


def _lower(arguments: tuple[Any, ...]) -> torch.dtype | None:
    return torch.get_autocast_dtype("cpu")


def _float32(arguments: tuple[Any, ...]) -> torch.dtype | None:
    return torch.float32


def _widest(arguments: tuple[Any, ...]) -> torch.dtype | None:
    has_float32 = any(isinstance(given, Tensor) and given.dtype == torch.float32 for given in arguments)
    return torch.float32 if has_float32 else None


_POLICIES = {
    "AT_FORALL_LOWER_PRECISION_FP": _lower,
    "AT_FORALL_FP32": _float32,
    "AT_FORALL_FP32_SET_OPT_DTYPE": _float32,  # A type that the call itself names still decides the result's.
    "AT_FORALL_PROMOTE": _widest,
}


def _kernel(operator: Any, policy: Callable[..., torch.dtype | None], /, *arguments: Any, **named: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)):
        dtype = policy(arguments)
        return operator(*(_cast(arguments, dtype) if dtype else arguments), **named)


def _on_cpu(original: Callable[..., Any], /, device_type: str = "cuda", *arguments: Any) -> Any:
    return original("cpu" if device_type == "cuda" else device_type, *arguments)


def _dtype(original: Callable[..., Any], /, device_type: str) -> Any:
    """Outside a context it is CUDA's default, which is not the CPU's."""
    return original("cpu" if device_type == "cuda" and torch.is_autocast_enabled("cpu") else device_type)


def _customise(original: Callable[..., Any], /, *arguments: Any, device_type: str, **named: Any) -> Any:
    return original(*arguments, device_type="cpu" if device_type == "cuda" else device_type, **named)


def _make_scaler(original: Callable[..., Any], scaler: Any, /, device: Any = "", *arguments: Any, **named: Any) -> None:
    original(scaler, "cpu", *arguments, **named)


class Autocast(Listener):
    _library: Any = None

    def hooks(self) -> Iterator[Hook]:
        yield Hook("torch.amp.autocast_mode:autocast.__init__", self._make_context)
        yield Hook("torch.amp.grad_scaler:GradScaler.__init__", _make_scaler)
        for name in ("custom_fwd", "custom_bwd"):
            yield Hook(f"torch.amp:{name}", _customise, aliases=("torch.amp.autocast_mode",))
        yield Hook("torch:is_autocast_enabled", _on_cpu)
        yield Hook("torch:get_autocast_dtype", _dtype)
        yield Hook("torch:get_autocast_gpu_dtype", lambda _: torch.get_autocast_dtype("cuda"), optional=True)
        yield Hook("torch._C._nn:binary_cross_entropy", self._forbid)

    def _forbid(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        if self._library and torch.is_autocast_enabled("cpu"):
            raise RuntimeError("torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast.")
        return original(*arguments, **named)

    def _make_context(
        self,
        original: Callable[..., Any],
        context: Any,
        /,
        device_type: str,
        dtype: Any = None,
        *rest: Any,
        **named: Any,
    ) -> None:
        if device_type.startswith("cuda"):
            device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
        elif device_type != "cpu" or not state.is_initialised:  # Otherwise the program has it from a tensor's device.
            original(context, device_type, dtype, *rest, **named)
            return
        self._add_kernels()
        # The CPU's context would switch itself off for float32, and CUDA's casts to it.
        original(context, device_type, torch.bfloat16 if dtype == torch.float32 else dtype, *rest, **named)
        context.fast_dtype = dtype or context.fast_dtype

    def _add_kernels(self) -> None:
        if self._library:
            return
        if not os.path.exists(_HEADER):
            telling.refuse("torch.autocast, with a torch that was installed without its headers")
        with open(_HEADER, encoding="utf-8") as file:
            header = file.read()
        self._library = torch.library.Library("aten", "IMPL")
        self.observer.patches.on_undo(self._library._destroy)
        for macro, policy in _POLICIES.items():
            for name in _listed(header, macro):
                if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", _KEY):
                    packet, _, overload = name.partition(".")
                    operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
                    self._library.impl(name, functools.partial(_kernel, operator, policy), _KEY)
