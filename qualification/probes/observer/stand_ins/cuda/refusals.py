"""The calls that take a real GPU. Each ends the run, since torch's own error might be caught and the call so ignored."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ...listener import Listener
from ...patching import Hook
from .. import telling
from . import devices

_CLASSES = ("CUDAGraph", "MemPool", "ExternalStream", "CUDAPluggableAllocator")
_FUNCTIONS = (
    *("graph_pool_handle", "make_graphed_callables", "caching_allocator_alloc", "change_current_allocator"),
    *("memory_snapshot", "set_sync_debug_mode", "cudart", "current_blas_handle", "get_stream_from_external"),
)
# Their frames lie between a call and the start of CUDA.
_ON_THE_WAY = ("torch.cuda", "torch._ops", "torch.utils._device", devices.OBSERVER)


def _refuse(call: str, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    telling.refuse(call)


def _start_cuda(original: Callable[..., Any]) -> Any:
    """torch comes here from any call that no stand-in has answered. What torch asks for itself, it may do without."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_ON_THE_WAY):
        frame = frame.f_back
    if devices.knows_the_truth(frame.f_globals.get("__name__", "")):
        return original()
    path, number = frame.f_code.co_filename, frame.f_lineno
    code = linecache.getline(path, number).strip()
    place = f"a real CUDA at line {number} of {os.path.basename(path)}"
    telling.refuse(f"{place}, in `{code}`" if code else place)


class Refusals(Listener):
    def hooks(self) -> Iterator[Hook]:
        aliases = ("torch.cuda.memory", "torch.cuda.graphs")
        yield Hook("torch.cuda:_lazy_init", _start_cuda, aliases)
        for name in _CLASSES:
            yield Hook(f"torch.cuda:{name}.__new__", functools.partial(_refuse, f"torch.cuda.{name}"), optional=True)
        for name in _FUNCTIONS:
            yield Hook(f"torch.cuda:{name}", functools.partial(_refuse, f"torch.cuda.{name}"), aliases, optional=True)
