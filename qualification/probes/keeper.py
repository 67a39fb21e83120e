"""Runs one command under a deadline and ends every process that it started.

The harness holds the other end of a socket, the lifeline. A request comes down it and an exit record goes back. If it
closes, because the run was cancelled or the harness was killed, the command is ended too. As a subreaper, this process
inherits the command's orphans, so not even a daemon gets away.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import runpy
import select
import signal
import socket
import sys
import time
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
PR_SET_CHILD_SUBREAPER = 36
LINGER_SECONDS = 1.0
GRACE_SECONDS = 2.0
KILL_SECONDS = 10.0
WATCHED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        if name.isdigit():
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                children.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
    found = list(children.get(os.getpid(), ()))
    for pid in found:
        found.extend(children.get(pid, ()))
    return found


def childless_within(seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.005)


def end_descendants(leader: int | None) -> None:
    """`leader` is the command, if it still runs; where there is no /proc, its group is all that can be found."""
    deadline = time.monotonic() + GRACE_SECONDS + KILL_SECONDS
    number, patience = signal.SIGTERM, GRACE_SECONDS
    while time.monotonic() < deadline:
        for pid in descendants() or ([-leader] if leader else []):
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        if childless_within(patience):
            return
        number, patience = signal.SIGKILL, 0.05


def watch(child: int, lifeline: socket.socket, wakeups: int, timeout: float | None, freezer: Any) -> dict[str, Any]:
    started = time.monotonic()
    while True:
        pid, status, usage = os.wait4(-1, os.WNOHANG)
        seconds = time.monotonic() - started
        if pid == child:
            if not childless_within(LINGER_SECONDS):
                end_descendants(None)
            return {"status": os.waitstatus_to_exitcode(status), "seconds": seconds, "peak_kib": usage.ru_maxrss}
        if pid:
            continue
        patience = None if timeout is None else max(timeout - seconds, 0)
        ready = select.select([lifeline.fileno(), wakeups, *([freezer] if freezer else [])], [], [], patience)[0]
        expired = not ready or patience == 0
        if (
            expired
            or lifeline.fileno() in ready
            or (wakeups in ready and set(os.read(wakeups, 4096)) - {signal.SIGCHLD})
        ):
            end_descendants(child)
            return {"status": None, "seconds": time.monotonic() - started, "timed_out": expired}
        if freezer:  # Also on SIGCHLD, since a stop can arrive after its change was dealt with.
            freezer.attend(child)


def keep(lifeline: socket.socket) -> dict[str, Any]:
    """Forks. The child returns the request, set up to run it; the parent keeps watch and never returns."""
    with lifeline.makefile("rb") as file:
        line = file.readline()
    if not line.endswith(b"\n"):
        os._exit(0)
    request: dict[str, Any] = json.loads(line)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    wakeups, waker = os.pipe()
    os.set_blocking(waker, False)
    handlers = {number: signal.signal(number, lambda *_: None) for number in WATCHED}
    signal.set_wakeup_fd(waker)
    freezer = None
    if request["watch"]:
        module = runpy.run_path(os.path.join(HERE, "freezer.py"))
        freezer = module["Freezer"](request["watch"], descendants)
    child = os.fork()
    if child:
        for descriptor in request["descriptors"]:
            os.close(descriptor)
        record = watch(child, lifeline, wakeups, request["timeout"], freezer)
        if freezer:
            freezer.finish()
        with contextlib.suppress(OSError):
            lifeline.sendall(json.dumps(record).encode() + b"\n")
        os._exit(0)
    signal.set_wakeup_fd(-1)
    for number, handler in handlers.items():
        signal.signal(number, handler)
    for descriptor in (lifeline.detach(), wakeups, waker):
        os.close(descriptor)
    os.setsid()
    if freezer:
        freezer.arm()
    for target, path, flags in ((0, os.devnull, os.O_RDONLY), (1, request["log"], os.O_WRONLY | os.O_APPEND)):
        opened = os.open(path, flags)
        os.dup2(opened, target)
        os.close(opened)
    os.dup2(1, 2)
    return request


def main() -> None:
    request = keep(socket.socket(fileno=os.dup(0)))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir(request["cwd"])
        os.execvpe(request["argv"][0], request["argv"], request["env"])
    except OSError as error:
        print(f"cannot start {request['argv'][0]} in {request['cwd']}: {error.strerror}", flush=True)
        os._exit(127)


if __name__ == "__main__":
    main()
