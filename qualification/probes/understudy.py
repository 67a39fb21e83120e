"""Does a trainer's imports once, then runs the program of each observed process that asks (observer/handover.py).

Usage: understudy.py LISTENING_DESCRIPTOR RECIPE_FILE
The program gets that process's streams, environment and view of the disk. keeper.py ends it when that process ends.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import runpy
import signal
import socket
import struct
import sys
import tempfile
from typing import Any
from unittest import mock

HERE = os.path.dirname(os.path.abspath(__file__))
keeper, forkserver, sandbox = (runpy.run_path(f"{HERE}/{name}.py") for name in ("keeper", "forkserver", "sandbox"))
OBSERVER = "_qualify_observer"
# qualify sets these for each run, and no result depends on them.
OURS = ("QUALIFY_", "TMPDIR", "PWD", "MLFLOW_TRACKING_URI", "PYTHONHASHSEED")


def preload(modules: list[str]) -> tuple[list[str], dict[str, str]]:
    """Returns the variables that the imports read, and those that they set."""
    by_place: dict[Any, set[str]] = {}
    written, kind = set(), os._Environ
    get, put = kind.__getitem__, kind.__setitem__

    def reading(environment: Any, name: str) -> Any:
        callers = (sys._getframe(1), sys._getframe(2))
        if isinstance(name, str) and not any(own.f_globals.get("__name__", "").startswith(OBSERVER) for own in callers):
            by_place.setdefault(tuple((own.f_code, own.f_lasti) for own in callers), set()).add(name)
            written.update([name] if callers[0].f_code.co_name == "setdefault" else [])
        return get(environment, name)

    def writing(environment: Any, name: str, value: str) -> None:
        written.add(name)
        put(environment, name, value)

    with forkserver["asking_gently"](), mock.patch.multiple(kind, __getitem__=reading, __setitem__=writing):
        for module in modules:
            with contextlib.suppress(Exception):  # Some names in `sys.modules` are only aliases.
                importlib.import_module(module)
    theirs = {name: value for name, value in os.environ.items() if name in written and not name.startswith(OURS)}
    # Code that reads even qualify's own variables is copying them all.
    asked = (names for names in by_place.values() if not any(name.startswith("QUALIFY_") for name in names))
    read = {name for names in asked for name in names}
    return [name for name in read if not name.startswith(OURS)], theirs


def serve(listener: socket.socket, offer: dict[str, Any]) -> tuple[dict[str, Any], list[int]]:
    """Returns only in a process that is to run a program."""
    previous = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        line, _ = listener.accept()
        _, user, _ = struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if user == os.getuid() and not os.fork():
            listener.close()
            signal.signal(signal.SIGCHLD, previous)
            line.sendall(json.dumps(offer).encode() + b"\n")
            descriptors = socket.recv_fds(line, 1, 5)[1]
            return keeper["keep"](line), descriptors
        line.close()


def take_place(request: dict[str, Any], descriptors: list[int]) -> None:
    for target, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, target)
    for kind, descriptor in zip(("user", "mnt"), descriptors[3:]):
        if os.fstat(descriptor).st_ino != os.stat(f"/proc/self/ns/{kind}").st_ino:
            sandbox["checked"](sandbox["libc"].setns(descriptor, 0), "setns")
    for descriptor in descriptors:
        os.close(descriptor)
    os.chdir(request["cwd"])
    tempfile.tempdir = None
    sys.orig_argv = request["argv"]
    if "-u" in request["argv"][1:2] or request["env"].get("PYTHONUNBUFFERED"):
        sys.stdout.reconfigure(line_buffering=True, write_through=True)  # type: ignore[union-attr]


def main() -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    with open(sys.argv[2], encoding="utf-8") as file:
        recipe = json.load(file)
    sys.path[:] = [entry for entry in sys.path if entry != HERE]
    path = list(sys.path)
    with forkserver["uncollected"]():
        read, set_by_imports = preload(recipe["modules"])
    if obstacle := forkserver["preload"]([]):
        sys.exit(obstacle)
    added = [entry for entry in sys.path if entry not in path]
    sys.stdout.flush()
    offer = {"read": read, "native": forkserver["READ_AT_IMPORT"], "started": recipe["started"], "set": set_by_imports}
    request, descriptors = serve(listener, offer)
    take_place(request, descriptors)
    os.environ.clear()
    os.environ.update(request["env"] | set_by_imports)
    first = request["program"][0]
    own = os.getcwd() if first == "-m" else os.path.dirname(os.path.realpath(first))
    sys.path[:] = [*([] if getattr(sys.flags, "safe_path", False) else [own]), *request["path"], *added]
    if not os.environ.get("QUALIFY_LAYERED"):
        sandbox["confine"](json.loads(os.environ["QUALIFY_WRITABLE"]))
    sys.modules[OBSERVER].start_warm_run()
    forkserver["leave"](forkserver["status_of"](request["program"]))


if __name__ == "__main__":
    main()
