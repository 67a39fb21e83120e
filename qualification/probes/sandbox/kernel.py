"""The system calls that Python's standard library lacks."""

from __future__ import annotations

import ctypes
import os

NEW_MOUNTS, NEW_USERS, NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
SET_DEATH_SIGNAL, SET_SUBREAPER, SET_NO_NEW_PRIVILEGES = 1, 36, 38

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int, what: str) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)
    return result


def syscall(name: str, number: int, *arguments: int | bytes | None) -> int:
    # ctypes would pass each number as 32 bits, and leave the rest of its register to chance.
    widened = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    return checked(libc.syscall(ctypes.c_long(number), *widened), name)


def prctl(option: int, value: int) -> None:
    checked(libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))), "prctl")


def mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    names = map(os.fsencode, (source, target, kind))
    checked(libc.mount(*names, ctypes.c_ulong(flags), os.fsencode(options)), target)


def unshare(flags: int) -> None:
    checked(libc.unshare(flags), "unshare")


def enter(namespace: int) -> None:
    checked(libc.setns(namespace, 0), "setns")


def exchange(first: str, second: str) -> None:
    """Swaps two names at once, which `rename` cannot do for a folder and a link."""
    here, swap = -100, 2
    checked(libc.renameat2(here, os.fsencode(first), here, os.fsencode(second), swap), first)
