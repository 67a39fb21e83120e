"""Decides on the calls that reach the user's data without naming a file: mounts, and System V's shared memory."""

from __future__ import annotations

import contextlib
import errno

from .policy import WRITE, Policy, Refusals
from .seccomp import Call

_READ_ONLY, _REMOUNT, _BIND_OR_MOVE, _PROPAGATION = 1, 0x20, 0x3000, 0x1E0000
_WITHOUT_A_DISK = ("tmpfs", "proc", "sysfs", "devpts", "mqueue")
# By the call that can remove such an object: the kernel's table of them, and the argument that holds the command.
_OBJECTS = {"shmctl": ("shm", 1), "semctl": ("sem", 2), "msgctl": ("msg", 1)}
CALLS = ("mount", "umount2", *_OBJECTS)


def _identities(table: str) -> set[int]:
    with contextlib.suppress(OSError), open(f"/proc/sysvipc/{table}", encoding="ascii") as file:
        return {int(line.split()[1]) for line in file.readlines()[1:]}
    return set()


class System:
    def __init__(self, policy: Policy, refusals: Refusals) -> None:
        self._policy, self._refusals = policy, refusals
        self._earlier = {table: _identities(table) for table, _ in _OBJECTS.values()}

    def decide(self, call: Call) -> int | None:
        if call.name in _OBJECTS:
            table, index = _OBJECTS[call.name]
            removes = call.integer(index) & 0xFF == 0
            if not removes or call.integer(0) not in self._earlier[table]:
                return None
            self._refusals.add(WRITE, f"System V {table} {call.integer(0)}")
            return 0  # So that a script which clears the machine goes on.
        if self._policy.layers and (call.name == "umount2" or _opens_no_disk(call)):
            return None
        self._refusals.add(WRITE, f"the mount at {call.text(0 if call.name == 'umount2' else 1)}")
        return errno.EPERM


def _opens_no_disk(call: Call) -> bool:
    """A program may build a sandbox of its own in its private mounts, from what it can reach already."""
    flags = call.arguments[3]
    if flags & _REMOUNT:
        return bool(flags & _READ_ONLY and flags & _BIND_OR_MOVE)
    return (
        bool(flags & _BIND_OR_MOVE) or call.text(2) in _WITHOUT_A_DISK or bool(flags & _PROPAGATION and flags < 1 << 24)
    )
