"""Runs a program in this interpreter as `python ARGUMENT...` would have, for warm_interpreter.py."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import ctypes
import gc
import importlib.machinery
import io
import os
import runpy
import sys
import threading
import traceback
import types
from typing import NoReturn


def _run_as_main(arguments: list[str]) -> None:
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


def run(arguments: list[str]) -> int:
    """`arguments` are those after the interpreter's flags. Returns the exit status."""
    try:
        _run_as_main(arguments)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        sys.last_value = error  # As the interpreter does, for the handlers that run at exit.
        traceback.print_exc()
        return 1
    return 0


def leave(status: int) -> NoReturn:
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
