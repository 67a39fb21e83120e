"""Does a program's imports once, and then forks a process for each caller, to run the program that it asks for.

Usage: warm_interpreter.py LISTENING_DESCRIPTOR RECIPE_FILE

A caller connects and reads one line, the offer. If that suits it, it sends one byte with its descriptors, and then a
request. From there on the connection is a keeper's lifeline (keeper.py), so the program ends if its caller does.

The caller is the harness (launch/warm.py) or a process of an observed command (observer/handover.py). A process adds
`caller` to its request, and the program then takes its place, with its streams, variables, path and view of the disk.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
import json
import os
import random
import runpy
import signal
import socket
import struct
import sys
import tempfile
import time
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
OBSERVER_VARIABLE = "QUALIFY_OBSERVER"
# Numerical libraries read these when they are loaded, so a program that sets one itself is too late after a fork.
READ_AT_LOAD = ("OMP_", "MKL_", "OPENBLAS_", "ATEN_", "ONEDNN_", "DNNL_", "NPY_", "CUBLAS_", "CUDA_VISIBLE_DEVICES")
MAX_DESCRIPTORS = 16


def load(name: str) -> Any:
    """Not by `import`, since its name in `sys.modules` would hide a module of the program's."""
    return SimpleNamespace(**runpy.run_path(os.path.join(HERE, f"{name}.py")))


keeper, preloading, program = map(load, ("keeper", "preloading", "program"))


def listed_in(path: str) -> Iterator[str]:
    """It waits for the harness to write more, and is ended with the check if that never does."""
    with open(path, "rb") as file:
        line = b""
        while line != b"\n":
            if line.endswith(b"\n"):
                yield line.decode().strip()
                line = b""
            if not (more := file.readline()):
                time.sleep(0.02)
            line += more


def prepare(recipe: dict[str, Any]) -> dict[str, Any]:
    """Does the imports, and returns the offer."""
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # It is this file's folder.
        if recipe["first_on_path"] is not None:
            sys.path.insert(0, recipe["first_on_path"])
    path_before, variables = list(sys.path), preloading.VariableUse()
    seen = dict(os.environ)
    modules = itertools.chain(recipe["modules"], listed_in(recipe["listed"]) if recipe["listed"] else ())
    obstacle = preloading.preload(modules, recipe["required"], variables)
    sys.stdout.flush()
    return {
        "obstacle": " ".join(obstacle.split()),
        "started": recipe["started"],
        "seen": seen,
        "read": variables.read(),
        "native": READ_AT_LOAD,
        "set": variables.written(),
        "added_to_path": [entry for entry in sys.path if entry not in path_before],
    }


def serve(listener: socket.socket, offer: dict[str, Any]) -> tuple[dict[str, Any], list[int]]:
    """Returns only in a process that is to run a program, with the request and the descriptors of its caller."""
    state = random.getstate()  # A fork reseeds `random`, and a preloaded module may have seeded it.
    previous = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        line, _ = listener.accept()
        _, user, _ = struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if user == os.getuid() and not os.fork():
            break
        line.close()
    listener.close()
    signal.signal(signal.SIGCHLD, previous)
    accepted = b""
    with contextlib.suppress(OSError):
        line.sendall(json.dumps(offer).encode() + b"\n")
        accepted, descriptors, _, _ = socket.recv_fds(line, 1, MAX_DESCRIPTORS)
    if not accepted:
        os._exit(0)
    request = keeper.keep(line)
    random.setstate(state)
    return request, descriptors


def take_place_of_caller(request: dict[str, Any], descriptors: list[int], offer: dict[str, Any]) -> None:
    os.environ.clear()
    os.environ.update(request["env"] | offer["set"])
    for stream, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, stream)
    importlib.import_module("_qualify_sandbox.inside").join(descriptors[3:])
    for descriptor in descriptors:
        os.close(descriptor)
    os.chdir(request["cwd"])
    tempfile.tempdir = None
    sys.orig_argv = request["caller"]["argv"]
    if sys.orig_argv[1:2] == ["-u"] or os.environ.get("PYTHONUNBUFFERED"):
        sys.stdout.reconfigure(line_buffering=True, write_through=True)  # type: ignore[union-attr]
    sys.path[:] = [*request["caller"]["path"], *offer["added_to_path"]]
    if not getattr(sys.flags, "safe_path", False):
        script = request["argv"][0]
        sys.path.insert(0, os.getcwd() if script == "-m" else os.path.dirname(os.path.realpath(script)))


def variables_read_at_load() -> set[tuple[str, str]]:
    return {(name, value) for name, value in os.environ.items() if name.startswith(READ_AT_LOAD)}


def main() -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    listener.set_inheritable(False)
    with open(sys.argv[2], encoding="utf-8") as file:
        recipe = json.load(file)
    offer = prepare(recipe)
    if offer["obstacle"]:  # The first caller is told why. The others find nobody, and start cold too.
        listener.accept()[0].sendall(json.dumps(offer).encode() + b"\n")
        os._exit(0)
    request, descriptors = serve(listener, offer)
    if "caller" in request:
        take_place_of_caller(request, descriptors, offer)
    if OBSERVER_VARIABLE in request["env"]:
        os.environ[OBSERVER_VARIABLE] = request["env"][OBSERVER_VARIABLE]
        if observer := sys.modules.get(preloading.OBSERVER):
            observer.start_warm_run(offer["read"], offer["native"])
    before = variables_read_at_load()
    status = program.run(request["argv"])
    set_late = sorted({name for name, _ in before ^ variables_read_at_load()})
    # For a caller's program, the imports were done with the variables that it had set by then in its first run.
    if set_late and "caller" not in request:
        with open(request["log"] + ".late", "w") as file:
            file.write(", ".join(set_late))
    program.leave(status)


if __name__ == "__main__":
    main()
