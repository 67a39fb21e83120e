"""Hands this process's program to an interpreter that has done its imports already (understudy.py), and waits for it.

This works for any process of a command, however it was started. The first run tells which imports those are.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import sys
from typing import Any


def arguments() -> list[str]:
    """The interpreter's own, without `-u`."""
    words = list(getattr(sys, "orig_argv", ()))[1:]
    return words[1:] if words[:1] == ["-u"] else words


def program() -> str:
    """Empty unless this process was started on a script or a module, with no other flag."""
    first, second, *_ = (*arguments(), "", "")
    name = second if first == "-m" else "" if first.startswith("-") else os.path.basename(first)
    return f"{sys.prefix}:{name}" if name else ""


def _unexpected_variables(offer: dict[str, Any], trains: bool) -> list[str]:
    """The imports must have seen what they would see here. A launcher lacks what it will set for its trainer."""
    native = (name for name in (*os.environ, *offer["started"]) if name.startswith(tuple(offer["native"])))
    names = [name for name in (*offer["read"], *native) if trains or name in os.environ]
    usual = (offer["started"], offer["started"] | offer["set"])
    return sorted({name for name in names if all(os.environ.get(name) != own.get(name) for own in usual)})


def hand_over(address: str, programs: dict[str, bool]) -> list[str]:
    """Returns only if the program is to run here after all, with the variables that are the reason, if any are."""
    if program() not in programs:
        return []
    with contextlib.suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as line:
        line.connect(address)
        with line.makefile("rb") as answers:
            if variables := _unexpected_variables(json.loads(answers.readline()), programs[program()]):
                return variables
            _wait(line, answers)
    return []


def _wait(line: socket.socket, answers: Any) -> None:
    spaces = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("user", "mnt")]
    socket.send_fds(line, [b"!"], [0, 1, 2, *spaces])
    request = {"argv": sys.orig_argv, "program": arguments(), "cwd": os.getcwd(), "env": dict(os.environ)}
    request |= {"path": sys.path, "timeout": None, "log": os.devnull, "descriptors": [], "watch": None}  # type: ignore[dict-item]
    line.sendall(json.dumps(request).encode() + b"\n")
    # Whoever ends this process must find the program ended too.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: line.shutdown(socket.SHUT_WR))
    status = None
    with contextlib.suppress(OSError, ValueError):
        status = json.loads(answers.readline())["status"]
    os._exit(128 + signal.SIGTERM if status is None else status if status >= 0 else 128 - status)
