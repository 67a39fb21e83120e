"""Which processes belong to a run, and that its signals reach no others."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator

from .policy import MEMBERS, SIGNAL, Policy, Refusals, touch
from .seccomp import Call

_PARENT, _GROUP, _START = 1, 2, 19


def _status(pid: int) -> list[bytes]:
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


def ancestors(pid: int) -> Iterator[str]:
    """Nearest first, each by a name that no later process and no other host's will have."""
    parent = int(_status(pid)[_PARENT])
    while parent:
        try:
            status = _status(parent)
        except OSError:
            return
        yield f"{os.uname().nodename}-{parent}-{status[_START].decode()}"
        parent = int(status[_PARENT])


class Members:
    """A run's processes are those below its supervisors, and below the keepers of its warm processes."""

    def __init__(self, policy: Policy, refusals: Refusals) -> None:
        self._folder, self._refusals = os.path.join(policy.state, MEMBERS), refusals

    def add_parent_of(self, pid: int) -> str:
        parent = next(ancestors(pid))
        touch(os.path.join(self._folder, parent))
        return parent

    def _has(self, pid: int) -> bool:
        return any(os.path.exists(os.path.join(self._folder, name)) for name in ancestors(pid))

    def decide(self, call: Call) -> int | None:
        """A signal to another process is dropped. The caller is told that it went, so that a launch script goes on."""
        if os.readlink(f"/proc/{call.thread}/ns/pid") != os.readlink("/proc/self/ns/pid"):
            return None  # It has made a namespace of its own, and can name nothing outside it.
        target = _behind_descriptor(call) if call.name == "pidfd_send_signal" else call.integer(0)
        if target == 0:
            return None
        if target == -1:
            self._refusals.add(SIGNAL, "every process")
            return 0
        for pid in [target] if target > 0 else _group(-target):
            try:
                if not self._has(pid):
                    with open(f"/proc/{pid}/comm", errors="replace") as file:
                        self._refusals.add(SIGNAL, file.read().strip())
                    return 0
            except (FileNotFoundError, ProcessLookupError):
                if target > 0:
                    return errno.ESRCH
        return None


def _behind_descriptor(call: Call) -> int:
    """0 if the process has ended, or the descriptor is of none."""
    descriptor = call.integer(0)
    with open(f"/proc/{call.thread}/fdinfo/{descriptor}", encoding="ascii") as file:
        for line in file:
            if line.startswith("Pid:"):
                return max(int(line.split()[1]), 0)
    name = os.path.basename(os.readlink(f"/proc/{call.thread}/fd/{descriptor}"))  # A folder of /proc serves too.
    return int(name) if name.isdigit() else 0


def _group(leader: int) -> list[int]:
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            if int(_status(pid)[_GROUP]) == leader:
                found.append(pid)
    return found
