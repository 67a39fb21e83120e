"""Has the kernel stop chosen system calls, and ask the supervisor what to do with each.

This is written by hand because libseccomp is no part of Python, and nothing is installed into the subject.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from . import kernel

# By name: the number on x86-64, and that on AArch64 if it has the call.
_NUMBERS = {
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "truncate": (76, 45),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "rmdir": (84, None),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "link": (86, None),
    "linkat": (265, 37),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "ioctl": (16, 29),
    "connect": (42, 203),
    "bind": (49, 200),
    "listen": (50, 201),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendmmsg": (307, 269),
    "mount": (165, 40),
    "umount2": (166, 39),
    "shmctl": (31, 195),
    "semctl": (66, 191),
    "msgctl": (71, 187),
    "kill": (62, 129),
    "pidfd_send_signal": (424, 424),
}
# These would do the same things unseen: open_by_handle_at, io_uring_setup, openat2 and the new ways to mount. So might any
# call that is newer than this table. They are answered as an older kernel would, and programs then take the usual way.
_ABSENT = ((304, 265), *((number, number) for number in (425, 437, 428, 429, 430, 433, 442)))
_NEWEST = 462

_CHANGING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_SET_ATTRIBUTES = (0x40086602, 0x401C5820)
_ALL_BITS = 0xFFFFFFFF

_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_BITS, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_ALLOW, _ASK, _ABSENCE = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_KEEP_SPEED, _NEW_LISTENER, _IGNORE_SIGNALS = 4, 8, 32
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104


@dataclass(frozen=True)
class _Machine:
    column: int
    audit_id: int
    seccomp: int


_MACHINES = {"x86_64": _Machine(0, 0xC000003E, 317), "aarch64": _Machine(1, 0xC00000B7, 277)}


def _machine() -> _Machine:
    if os.uname().machine not in _MACHINES:
        raise OSError(errno.ENOSYS, f"system calls are not known on {os.uname().machine}")
    return _MACHINES[os.uname().machine]


def _names() -> dict[int, str]:
    column = _machine().column
    found = {numbers[column]: name for name, numbers in _NUMBERS.items()}
    return {number: name for number, name in found.items() if number is not None}


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


def _conditions(name: str) -> list[tuple[int, int, int]]:
    """Calls that are made all the time are stopped only if one of these holds: a test, a word's offset and a value."""
    second, third, fifth = 24, 32, 48
    return {
        "open": [(_IF_BITS, second, _CHANGING_FLAGS)],
        "openat": [(_IF_BITS, third, _CHANGING_FLAGS)],
        "ioctl": [(_IF_EQUAL, second, request) for request in _SET_ATTRIBUTES],
        "sendto": [(_IF_BITS, fifth, _ALL_BITS), (_IF_BITS, fifth + 4, _ALL_BITS)],
        "kill": [(_IF_BITS, second, _ALL_BITS)],
    }.get(name, [])


def _program() -> bytes:
    machine = _machine()
    steps = [_step(_LOAD, 4), _step(_IF_EQUAL, machine.audit_id, 1), _step(_RETURN, _ABSENCE)]
    steps += [_step(_LOAD, 0), _step(_IF_ABOVE, _NEWEST, 0, 1), _step(_RETURN, _ABSENCE)]
    for numbers in _ABSENT:
        steps += [_step(_IF_EQUAL, numbers[machine.column], 0, 1), _step(_RETURN, _ABSENCE)]
    for number, name in _names().items():
        block = []
        for test, offset, value in _conditions(name):
            block += [_step(_LOAD, offset), _step(test, value, 0, 1), _step(_RETURN, _ASK)]
        block.append(_step(_RETURN, _ALLOW if block else _ASK))
        steps += [_step(_IF_EQUAL, number, 0, len(block)), *block]
    return b"".join([*steps, _step(_RETURN, _ALLOW)])


def install() -> int:
    """For this thread and all that it starts. Returns the descriptor on which the kernel asks."""
    program = _program()
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    kernel.prctl(kernel.SET_NO_NEW_PRIVILEGES, 1)
    flags, set_filter = _KEEP_SPEED | _NEW_LISTENER, 1
    # Since Linux 5.19, a signal need not interrupt a call that waits for its answer.
    with contextlib.suppress(OSError):
        return kernel.syscall("seccomp", _machine().seccomp, set_filter, flags | _IGNORE_SIGNALS, header)
    return kernel.syscall("seccomp", _machine().seccomp, set_filter, flags, header)


@dataclass(frozen=True)
class Call:
    """A system call that waits for its answer."""

    listener: int
    id: int
    thread: int
    name: str
    arguments: tuple[int, ...]

    def integer(self, index: int) -> int:
        """An argument that is a C `int`."""
        return ctypes.c_int(self.arguments[index]).value

    def read(self, address: int, size: int) -> bytes:
        """Fewer bytes where the caller's memory ends."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def text(self, index: int) -> str:
        if not self.arguments[index]:
            return ""
        return os.fsdecode(self.read(self.arguments[index], 4096).partition(b"\0")[0])

    def replace_descriptor(self, index: int, ours: int) -> None:
        """The caller's descriptor becomes a copy of ours, and keeps its own flags."""
        theirs = self.integer(index)
        with open(f"/proc/{self.thread}/fdinfo/{theirs}", encoding="ascii") as file:
            flags = next(int(line.split()[1], 8) for line in file if line.startswith("flags:"))
        os.set_blocking(ours, not flags & os.O_NONBLOCK)
        at_that_number = 1
        request = struct.pack("QIIII", self.id, at_that_number, ours, theirs, flags & os.O_CLOEXEC)
        fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request)

    def answer(self, error: int | None) -> None:
        """None lets the kernel carry the call out. Otherwise it returns that error, or success for 0."""
        carry_out = 1 if error is None else 0
        with contextlib.suppress(FileNotFoundError):  # The caller has been ended meanwhile.
            fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", self.id, 0, -(error or 0), carry_out))


def calls(listener: int) -> Iterator[Call]:
    names = _names()
    with contextlib.suppress(OSError):  # Since Linux 6.6, the caller can hand its processor straight to us.
        fcntl.ioctl(listener, _SET_FLAGS, 1)
    while True:
        notice = bytearray(80)
        try:
            fcntl.ioctl(listener, _RECEIVE, notice)
        except (FileNotFoundError, InterruptedError):
            continue
        identity, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notice)
        yield Call(listener, identity, thread, names[number], tuple(arguments))
