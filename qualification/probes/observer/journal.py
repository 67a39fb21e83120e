"""This process's settings, its file of events, and the end of its run."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

VARIABLE = "QUALIFY_OBSERVER"
END_FILE = "end"


@functools.cache
def _read(folder: str) -> dict[str, Any]:
    with open(os.path.join(folder, "settings.json"), encoding="utf-8") as file:
        return dict(json.load(file), folder=folder)


_folder = [""]


def settings() -> dict[str, Any]:
    """Looked up each time, since a warm interpreter is forked for one run after another."""
    _folder[0] = os.environ.get(VARIABLE) or _folder[0]
    return _read(_folder[0])


@functools.cache
def _name(pid: int) -> str:
    return f"{time.time_ns()}-{pid}.jsonl"


def text_digest(value: Any) -> str:
    return hashlib.sha256(value if isinstance(value, bytes) else repr(value).encode()).hexdigest()[:10]


def write(event: str, **fields: Any) -> None:
    """At once, since a worker may be killed, or skip `atexit`."""
    with open(os.path.join(settings()["folder"], _name(os.getpid())), "a", encoding="utf-8") as file:
        file.write(json.dumps({"event": event, **fields}) + "\n")


def park(event: str = "parked", **fields: Any) -> NoReturn:
    """Waits to be ended with all the other ranks. An exit would run the program's last save, or its script's next line."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    with contextlib.suppress(ValueError):  # Off the main thread, a handler stays until the kill that follows.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    write(event, **fields)
    # A worker of a running Ray cluster is no descendant of the command, and has to leave by itself.
    own = settings()
    if not own["is_check"]:  # Nobody is waiting to end a run that was meant to end by itself.
        os._exit(1)
    while time.time() < own["deadline"] and os.path.isdir(own["folder"]):
        if os.path.exists(os.path.join(own["folder"], END_FILE)):
            break
        time.sleep(0.05)
    os._exit(0)


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """A fault of ours must not look like the program's, nor leave a record that seems whole."""

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        try:
            return function(*arguments, **named)
        except Exception:
            park("broken", what=traceback.format_exc()[-3000:])

    return call


unseen: set[str] = set()
"""What this process did that could not be observed."""
