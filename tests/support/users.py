"""Usage: users.py ID COMMAND...

Runs a command as another user. The interpreter may lie under root's home, so the command gets a mount namespace in
which the way to it is open.
"""

import ctypes
import os
import sys
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)


def mount(source, target, kind, flags, options=b""):
    assert libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), options) == 0, target


def open_the_way(needed):
    closed = {parent for path in needed for parent in path.parents if not parent.stat().st_mode & 1}
    handles = {path: os.open(path, os.O_PATH) for path in needed if closed.intersection(path.parents)}
    for folder in sorted(closed):
        if folder.exists():
            mount("tmpfs", folder, b"tmpfs", 0, b"mode=755")
    for path, handle in sorted(handles.items()):
        path.mkdir(parents=True, exist_ok=True)
        mount(f"/proc/self/fd/{handle}", path, b"", 0x1000)


if __name__ == "__main__":
    user = int(sys.argv[1])
    assert libc.unshare(0x20000) == 0
    mount("none", "/", b"", 0x44000)
    open_the_way({Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve(), Path(__file__).resolve().parents[2]})
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)
    os.execvp(sys.argv[2], sys.argv[2:])
