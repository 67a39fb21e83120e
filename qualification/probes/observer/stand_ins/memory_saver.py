"""torch_memory_saver, by which a trainer gives up its GPU's memory while an engine samples.

Memory that has a copy on the host comes back as it was, so nothing is done for it. Any other comes back as NaN.
"""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..settings import MEMORY_SAVER
from . import gaps, telling

_LIBRARY = "torch_memory_saver_hook_mode_preload.abi3.so"


def _place() -> str:
    """Programs preload a library that lies beside the package. The C library can be preloaded without any effect."""
    folder = os.path.join(telling.observer().journal.folder, "memory-saver")
    os.makedirs(folder, exist_ok=True)
    with open("/proc/self/maps", encoding="utf-8") as maps, contextlib.suppress(FileExistsError):
        mapped = (line.split()[-1] for line in maps)
        os.symlink(next(path for path in mapped if "/libc." in path or "/libc-" in path), f"{folder}/{_LIBRARY}")
    return os.path.join(folder, "torch_memory_saver", "__init__.py")


def __getattr__(name: str) -> str:
    """The place is the run's, and a warm interpreter may have imported this before there was a run."""
    if name != "place":
        raise AttributeError(name)
    return _place()


class _Allocations(TorchDispatchMode):
    def __init__(self, made: weakref.WeakKeyDictionary[Any, Any], tag: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._made, self._tag = made, tag

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        result = operator(*arguments, **(named or {}))
        if isinstance(result, torch.Tensor) and operator._schema.returns[0].alias_info is None:
            self._made[result.untyped_storage()] = self._tag
        return result


class MemorySaver(gaps.Partial):
    _refused = ("cuda_graph",)

    def __init__(self) -> None:
        self._without_copy: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        """The tag of each storage."""

    @contextlib.contextmanager
    def region(self, tag: str = "default", enable_cpu_backup: bool = False) -> Iterator[None]:
        telling.used(MEMORY_SAVER)
        with contextlib.nullcontext() if enable_cpu_backup else _Allocations(self._without_copy, tag):
            yield

    def pause(self, tag: str | None = None) -> None:
        telling.used(MEMORY_SAVER)
        for storage, its_tag in list(self._without_copy.items()):
            if tag in (None, its_tag):
                storage.fill_(0xFF)  # That is NaN in every floating-point type.

    def resume(self, tag: str | None = None) -> None:
        """The memory never left."""

    def disable(self) -> Any:
        return contextlib.nullcontext()

    def get_cpu_backup(self, tensor: torch.Tensor, zero_copy: bool = False) -> torch.Tensor | None:
        return None if tensor.untyped_storage() in self._without_copy else tensor


torch_memory_saver = MemorySaver()
