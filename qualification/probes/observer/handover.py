"""Hands this process's program to an interpreter that has done its imports already (warm_interpreter.py).

This works for any process of a command, however it was started. The first run tells which imports those are.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import sys
from typing import Any, NoReturn


def arguments() -> list[str]:
    """The interpreter's own, without `-u`."""
    words = list(getattr(sys, "orig_argv", ()))[1:]
    return words[1:] if words[:1] == ["-u"] else words


def program() -> str:
    """Empty unless this process was started on a script or a module, with no other flag."""
    first, second, *_ = (*arguments(), "", "")
    name = second if first == "-m" else "" if first.startswith("-") else os.path.basename(first)
    return f"{sys.prefix}:{name}" if name else ""


def hand_over(address: str, programs: dict[str, bool]) -> list[str]:
    """Returns only if the program is to run here after all, with the variables that are the reason, if any are."""
    if program() not in programs:
        return []
    with contextlib.suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as line:
        line.connect(address)
        with line.makefile("rb") as answers:
            offer = json.loads(answers.readline())
            if offer["obstacle"]:
                return []
            if variables := _unexpected_variables(offer, trains=programs[program()]):
                return variables
            _send_request(line)
            _end_with_program(line, answers)
    return []


def _unexpected_variables(offer: dict[str, Any], trains: bool) -> list[str]:
    """Those in which the imports saw something else than they would see here."""
    native = [name for name in (*os.environ, *offer["started"]) if name.startswith(tuple(offer["native"]))]
    unexpected = set()
    for name in (*offer["read"], *native):
        at_start = offer["started"].get(name)
        expected = (at_start, offer["set"].get(name, at_start), offer["seen"].get(name, at_start))
        # A launcher lacks what it will set for its trainer.
        if (trains or name in os.environ) and os.environ.get(name) not in expected:
            unexpected.add(name)
    return sorted(unexpected)


def _send_request(line: socket.socket) -> None:
    namespaces = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("user", "mnt", "net")]
    socket.send_fds(line, [b"!"], [0, 1, 2, *namespaces])
    request = {
        "argv": arguments(),
        "cwd": os.getcwd(),
        "env": dict(os.environ),
        "caller": {"argv": sys.orig_argv, "path": sys.path},
        "timeout": None,
        "log": os.devnull,
        "descriptors": [],
        "watch": None,
    }
    line.sendall(json.dumps(request).encode() + b"\n")


def _end_with_program(line: socket.socket, answers: Any) -> NoReturn:
    # Whoever ends this process must find the program ended too.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: line.shutdown(socket.SHUT_WR))
    status = None
    with contextlib.suppress(OSError, ValueError):
        status = json.loads(answers.readline())["status"]
    if status is None:
        status = -signal.SIGTERM
    os._exit(status if status >= 0 else 128 - status)
