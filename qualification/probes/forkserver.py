"""Imports some modules once, then forks a process for each command, which runs as `python ARGS` would have.

Usage: forkserver.py CONTROL_DESCRIPTOR PATH_ENTRY MODULE...
Each message on the control socket carries the lifeline of one command; see keeper.py.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import ctypes
import gc
import importlib
import importlib.machinery
import io
import os
import random
import runpy
import signal
import socket
import sys
import threading
import traceback
import types
from collections.abc import Iterator
from typing import Any

# Numerical libraries read these when they are loaded, so a program that sets one itself is too late after a fork.
READ_AT_IMPORT = ("OMP_", "MKL_", "OPENBLAS_", "ATEN_", "ONEDNN_", "DNNL_", "NPY_", "CUBLAS_", "CUDA_VISIBLE_DEVICES")
NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"


def import_time_settings() -> set[tuple[str, str]]:
    return {item for item in os.environ.items() if item[0].startswith(READ_AT_IMPORT)}


@contextlib.contextmanager
def asking_gently() -> Iterator[None]:
    """While this is set, `torch.cuda.is_available` asks NVML, and leaves the driver alone."""
    given = NVML_CHECK in os.environ
    os.environ.setdefault(NVML_CHECK, "1")
    yield
    if not given:
        os.environ.pop(NVML_CHECK, None)


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Imports leave little garbage, and looking for it takes nearly a third of their time."""
    enabled = gc.isenabled()
    gc.disable()
    yield
    gc.freeze()
    if enabled:
        gc.enable()


def driver_started() -> bool:
    """Counting devices starts it too, and no library remembers that."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)
    except (OSError, AttributeError):
        return False


def preload(modules: list[str]) -> str:
    """Returns why this process must not be forked, or nothing."""
    for module in modules:
        try:
            with asking_gently():
                importlib.import_module(module)
        except BaseException as error:
            return f"importing {module} raised {type(error).__name__}: {error}"
    if threading.active_count() > 1:
        return "the preloaded modules started a thread, which a fork would lose"
    if driver_started() or ("torch.cuda" in sys.modules and sys.modules["torch.cuda"].is_initialized()):
        return "the preloaded modules initialised CUDA, which does not survive a fork"
    return ""


def serve(control: socket.socket, keep: Any) -> dict[str, Any]:
    """Returns only in a process that is to run a command."""
    state = random.getstate()  # A fork reseeds `random`, and a preloaded module may have seeded it.
    previous = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        descriptors = socket.recv_fds(control, 1, 1)[1]
        if not descriptors:
            os._exit(0)
        if not os.fork():
            control.close()
            signal.signal(signal.SIGCHLD, previous)
            request: dict[str, Any] = keep(socket.socket(fileno=descriptors[0]))
            random.setstate(state)
            return request
        os.close(descriptors[0])


def run_as_main(arguments: list[str]) -> None:
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module)["__builtins__"] = builtins
    if arguments[0] == "-m":
        sys.argv = ["-m", *arguments[2:]]
        runpy._run_module_as_main(arguments[1])  # type: ignore[attr-defined]
    elif arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        exec(compile(arguments[1], "<string>", "exec", dont_inherit=True), vars(module))
    else:
        sys.argv = arguments
        module.__file__ = path = os.path.abspath(arguments[0])
        module.__loader__ = importlib.machinery.SourceFileLoader("__main__", path)
        with open(path, "rb") as file:
            code = compile(file.read(), path, "exec", dont_inherit=True)
        exec(code, vars(module))


def status_of(arguments: list[str]) -> int:
    try:
        run_as_main(arguments)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def leave(status: int) -> None:
    """Does what a program can notice of the interpreter's exit, without the slow teardown of the preloaded modules."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    namespace = vars(sys.modules["__main__"])
    for name in reversed(list(namespace)):
        namespace.pop(name, None)
    gc.collect()
    for stream in [*(item for item in gc.get_objects() if issubclass(type(item), io.IOBase)), sys.stdout, sys.stderr]:
        with contextlib.suppress(Exception):
            stream.flush()
    ctypes.CDLL(None).fflush(None)
    os._exit(status & 0xFF)


def main() -> None:
    keep = runpy.run_path(os.path.join(os.path.dirname(__file__), "keeper.py"))["keep"]
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = sys.argv[2]
    with uncollected():
        obstacle = preload(sys.argv[3:])
    sys.stdout.flush()
    control.sendall(" ".join(obstacle.split()).encode(errors="replace") + b"\n")
    if obstacle:
        os._exit(0)
    request = serve(control, keep)
    os.environ.update({name: value for name, value in request["env"].items() if name == "QUALIFY_OBSERVER"})
    before = import_time_settings()
    status = status_of(request["argv"])
    changed = sorted({name for name, _ in before ^ import_time_settings()})
    if changed:
        with open(request["log"] + ".late", "w") as file:
            file.write(", ".join(changed))
    leave(status)


if __name__ == "__main__":
    main()
