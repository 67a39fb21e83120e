"""Stops a command at each change that it makes to a folder, and copies the folder as a kill there would have left it.

The kernel itself sends the stop, with the change's notification, so the writer gets no further than that one system
call. Processes that left the command's group are stopped a moment later, which still gives a state that a kill could.
By hand, because this runs in the keeper, which has only the standard library.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import json
import os
import select
import shutil
import signal
import struct
import time
from collections.abc import Callable, Iterator
from typing import Any

KINDS = {0x2: "writing", 0x8: "closing", 0x80: "renaming to", 0x100: "creating", 0x200: "deleting"}
IS_FOLDER = 0x40000000
F_SETSIG = 10
STOP_SECONDS = 2.0
MAX_CHANGES = 100_000


def is_running(pid: int) -> bool:
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/stat", "rb") as file:
                if file.read().rpartition(b")")[2].split()[0] not in b"TtZX":
                    return True
    return False


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def group_of(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        return os.getpgid(pid)
    return None


def special(folder: str, names: list[str]) -> list[str]:
    kinds = (os.path.isfile, os.path.isdir, os.path.islink)
    return [name for name in names if not any(kind(os.path.join(folder, name)) for kind in kinds)]


class Freezer:
    def __init__(self, watch: dict[str, Any], descendants: Callable[[], list[int]]) -> None:
        self.watch, self.descendants, self.libc = watch, descendants, ctypes.CDLL(None)
        self.descriptor: int = self.libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self.folders: dict[int, str] = {}
        self.changes: list[str] = []
        self.written: set[str] = set()
        self.error = "" if self.descriptor >= 0 else "the kernel gave no inotify instance"
        if self.error:
            self.descriptor = os.pipe()[0]  # It never has anything to say.
        else:
            self.follow(watch["folder"])

    def fileno(self) -> int:
        return self.descriptor

    def follow(self, top: str) -> None:
        for folder, _, _ in os.walk(top):
            self.folders[self.libc.inotify_add_watch(self.descriptor, os.fsencode(folder), sum(KINDS))] = folder

    def arm(self) -> None:
        """In the command's own process, once it leads a group."""
        fcntl.fcntl(self.descriptor, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(self.descriptor, F_SETSIG, signal.SIGSTOP)
        fcntl.fcntl(self.descriptor, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC)
        os.close(self.descriptor)

    def events(self) -> Iterator[tuple[int, str]]:
        with contextlib.suppress(BlockingIOError):
            data, at = os.read(self.descriptor, 1 << 16), 0
            while at < len(data):
                number, mask, _, length = struct.unpack_from("iIII", data, at)
                name = os.fsdecode(data[at + 16 : at + 16 + length].rstrip(b"\0"))
                at += 16 + length
                if mask & sum(KINDS) and number in self.folders:
                    yield mask, os.path.join(self.folders[number], name)

    def notice(self) -> None:
        """Of the many writes to one file, the first stands for all."""
        for mask, path in self.events():
            kind = KINDS[mask & sum(KINDS)]
            if mask & IS_FOLDER and kind != "deleting":
                self.follow(path)
            repeated = kind == "writing" and path in self.written
            (self.written.add if kind == "writing" else self.written.discard)(path)
            if not (repeated or path in self.watch["ignore"] or len(self.changes) == MAX_CHANGES):
                self.changes.append(f"{kind} {os.path.relpath(path, self.watch['folder'])}")

    def attend(self, leader: int) -> None:
        known, stopped = len(self.changes), []
        if not select.select([self], [], [], 0)[0] and is_running(leader):
            return
        # The notification can overtake the stop, and to continue too early would let the next change slip by.
        deadline = time.monotonic() + STOP_SECONDS
        while is_running(leader) and time.monotonic() < deadline:
            time.sleep(0.0002)
        self.notice()
        if wanted := [number for number in self.watch["copy_at"] if known <= number < len(self.changes)]:
            deadline = time.monotonic() + STOP_SECONDS
            while any(map(is_running, stopped := self.descendants())) and time.monotonic() < deadline:
                send(stopped, signal.SIGSTOP)
                time.sleep(0.001)
            try:
                target = os.path.join(self.watch["results"], str(wanted[-1]))
                shutil.copytree(self.watch["folder"], target, symlinks=True, ignore=special)
            except OSError as error:
                self.error = str(error)
        # Each once, since a second signal could release it from its next stop.
        send([*(pid for pid in stopped if group_of(pid) != leader), -leader], signal.SIGCONT)

    def finish(self) -> None:
        with contextlib.suppress(OSError), open(os.path.join(self.watch["results"], "changes.json"), "w") as file:
            json.dump({"changes": self.changes, "error": self.error}, file)
