"""A second guard for a run without layers, which holds even if the supervisor misjudges a path."""

from __future__ import annotations

import os
import struct

from . import kernel

_CREATE, _ADD_RULE, _RESTRICT = 444, 445, 446
_CHANGES, _TRUNCATE = 0x3FF2, 0x4000


def confine(writable: list[str]) -> None:
    """Does nothing where the kernel has no Landlock."""
    try:
        version = kernel.syscall("landlock", _CREATE, None, 0, 1)
    except OSError:
        return
    if version < 2:  # The first version forbids every rename between folders.
        return
    changes = _CHANGES | _TRUNCATE if version > 2 else _CHANGES
    rules = kernel.syscall("landlock", _CREATE, struct.pack("Q", changes), 8, 0)
    for path in filter(os.path.isdir, writable):
        rule = struct.pack("=Qi", changes, os.open(path, os.O_PATH))
        kernel.syscall(path, _ADD_RULE, rules, 1, rule, 0)
    kernel.prctl(kernel.SET_NO_NEW_PRIVILEGES, 1)
    kernel.syscall("landlock", _RESTRICT, rules, 0)
