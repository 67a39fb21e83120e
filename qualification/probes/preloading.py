"""Imports modules ahead of a program, and finds out whether a fork afterwards would equal a new process."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"
OBSERVER = "_qualify_observer"
# qualify sets these for each run, and no result depends on them.
SET_BY_QUALIFY = ("QUALIFY_", "TMPDIR", "PWD", "PYTHONHASHSEED")


class VariableUse:
    """While it is entered, it notes the environment variables that Python code reads and sets."""

    def __init__(self) -> None:
        self._read_by_place: dict[Any, set[str]] = {}
        self._written: set[str] = set()
        self._get, self._set = os._Environ.__getitem__, os._Environ.__setitem__

    def __enter__(self) -> None:
        def get(environment: Any, name: Any) -> Any:
            self._note_read(name, [sys._getframe(1), sys._getframe(2)])
            return self._get(environment, name)

        def put(environment: Any, name: Any, value: Any) -> None:
            self._written.add(name)
            self._set(environment, name, value)

        self._install(get, put)

    def __exit__(self, *_: object) -> None:
        self._install(self._get, self._set)

    @staticmethod
    def _install(get: Any, put: Any) -> None:
        os._Environ.__getitem__, os._Environ.__setitem__ = get, put  # type: ignore[method-assign]

    def _note_read(self, name: Any, callers: list[Any]) -> None:
        if not isinstance(name, str):
            return
        if any(frame.f_globals.get("__name__", "").startswith(OBSERVER) for frame in callers):
            return
        # By line, since Python moves to another instruction of it once a loop has gone round a few times.
        place = tuple((frame.f_code, frame.f_lineno) for frame in callers)
        self._read_by_place.setdefault(place, set()).add(name)
        if callers[0].f_code.co_name == "setdefault":
            self._written.add(name)

    def read(self) -> list[str]:
        found = set()
        for names in self._read_by_place.values():
            # Code that reads even qualify's variables is copying them all.
            if not any(name.startswith("QUALIFY_") for name in names):
                found |= names
        return [name for name in found if not name.startswith(SET_BY_QUALIFY)]

    def written(self) -> dict[str, str]:
        names = [name for name in os.environ if name in self._written and not name.startswith(SET_BY_QUALIFY)]
        return {name: os.environ[name] for name in names}


@contextlib.contextmanager
def _leaving_cuda_alone() -> Iterator[None]:
    """While this is set, `torch.cuda.is_available` asks NVML, and does not start the driver."""
    given = NVML_CHECK in os.environ
    os.environ.setdefault(NVML_CHECK, "1")
    yield
    if not given:
        os.environ.pop(NVML_CHECK, None)


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Imports leave little garbage, and looking for it takes nearly a third of their time."""
    enabled = gc.isenabled()
    gc.disable()
    yield
    gc.freeze()
    if enabled:
        gc.enable()


def _cuda_started() -> bool:
    if "torch.cuda" in sys.modules and sys.modules["torch.cuda"].is_initialized():
        return True
    try:  # Counting devices starts the driver too, and no library remembers that.
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)
    except (OSError, AttributeError):
        return False


def preload(modules: Iterable[str], required: bool, variables: VariableUse) -> str:
    """Returns why this process must not be forked, or nothing."""
    with _without_garbage_collection(), _leaving_cuda_alone(), variables:
        for module in modules:
            try:
                importlib.import_module(module)
            except BaseException as error:
                if required or not isinstance(error, Exception):
                    return f"importing {module} raised {type(error).__name__}: {error}"
    if threading.active_count() > 1:
        return "the preloaded modules started a thread, which a fork would lose"
    if _cuda_started():
        return "the preloaded modules initialised CUDA, which does not survive a fork"
    return ""
