"""What a Python process of a run does to get into the run's sandbox, if it was not started there."""

from __future__ import annotations

import contextlib
import os
import sys

# To speak to its supervisor, a process asks for a folder that no kernel would make.
ASK, JOIN = "/proc/qualify/ask", "/proc/qualify/join"
POLICY = "QUALIFY_SANDBOX"
"""Names the run's policy file."""
WORKERS = "QUALIFY_SANDBOX_WORKERS"
"""Is set if the run may reach a cluster, whose workers are then no descendants of the command."""
NAMESPACES = ("user", "mnt", "net")


def is_supervised() -> bool:
    with contextlib.suppress(OSError):
        os.mkdir(ASK)
        return True
    return False


def enclose_worker() -> None:
    """Starts this interpreter again inside a sandbox, if it is in none yet, as a running cluster's worker is not."""
    if not is_supervised():
        start = [sys.executable, "-I", "-S", "-B", os.path.dirname(os.path.abspath(__file__)), "--worker"]
        with open("/proc/self/cmdline", "rb") as file:
            arguments = os.fsdecode(file.read()).split("\0")[1:-1]
        os.execv(sys.executable, [*start, os.environ[POLICY], sys.executable, *arguments])


def join(namespaces: list[int]) -> None:
    """Moves a warm interpreter's child, which has a run's variables by now, into that run's sandbox."""
    from . import kernel

    for kind, descriptor in zip(NAMESPACES, namespaces):
        if os.fstat(descriptor).st_ino != os.stat(f"/proc/self/ns/{kind}").st_ino:
            kernel.enter(descriptor)
    if is_supervised():
        os.mkdir(JOIN + os.environ[POLICY])
