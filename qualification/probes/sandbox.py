"""Runs a command so that it cannot change the user's files. Usage: sandbox.py SETTINGS_FILE COMMAND...

With `layers`, the command gets a mount namespace in which the whole disk is read-only and the usual places are covered
by writable layers of its own. Without, Landlock lets it write only where `keep` says, if this kernel has Landlock.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import re
import shutil
import signal
import struct
import sys
from typing import Any
from urllib.parse import quote

libc = ctypes.CDLL(None, use_errno=True)
NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
BIND, RECURSIVE, PRIVATE = 0x1000, 0x4000, 0x40000
MOUNT_SETATTR, LANDLOCK_CREATE, LANDLOCK_ADD, LANDLOCK_RESTRICT = 442, 444, 445, 446
KERNEL = ("/proc", "/sys", "/dev")
UNAVAILABLE = 125


def checked(result: int, what: str) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)
    return result


def mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    words = [os.fsencode(word) for word in (source, target, kind, options)]
    checked(libc.mount(*words[:3], ctypes.c_ulong(flags), words[3]), target)


def is_under(path: str, folders: Any) -> bool:
    return any(f"{path}/".startswith(folder.rstrip("/") + "/") for folder in folders)


def enter_namespace() -> bool:
    """Whether it took a user namespace too."""
    user, group = os.getuid(), os.getgid()
    if libc.unshare(NEW_MOUNTS) == 0:
        return False
    checked(libc.unshare(NEW_MOUNTS | NEW_USERS), "unshare")
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    return True


def mount_points() -> list[str]:
    with open("/proc/self/mountinfo", errors="surrogateescape") as file:
        paths = [re.sub(r"\\(\d{3})", lambda m: chr(int(m[1], 8)), line.split()[4]) for line in file]
    return list(dict.fromkeys(paths))


def places(wanted: list[str], mounts: list[str], as_user: bool) -> list[str]:
    """A layer would hide any mount below it, and a user cannot copy up a folder that is someone else's."""

    def holds_mount(folder: str) -> bool:
        return any(path != folder and is_under(path, [folder]) for path in mounts)

    found = set()
    for path in (*(f"/{name}" for name in os.listdir("/") if name != "run"), *wanted):
        if os.path.isdir(path) and not os.path.islink(path) and not is_under(path, KERNEL) and not holds_mount(path):
            while (
                not holds_mount(os.path.dirname(path))
                and path not in mounts
                and (not as_user or os.stat(path).st_uid == os.getuid())
            ):
                path = os.path.dirname(path)
            found.add(path)
    return sorted(found, key=len)


def cover(settings: dict[str, Any]) -> None:
    cwd, as_user = os.getcwd(), enter_namespace()
    mount("none", "/", "", RECURSIVE | PRIVATE)
    mounts, keep = mount_points(), settings["keep"]
    covered = [path for path in places([cwd, *settings["wanted"]], mounts, as_user) if not is_under(path, keep)]
    lower = {}
    for path in covered:
        with contextlib.suppress(OSError):
            lower[path] = os.open(path, os.O_PATH)
    for path in keep:
        mount(path, path, "", BIND)
    kept = {path: os.open(path, os.O_PATH) for path in keep}
    own = os.open(settings["layers"], os.O_PATH)
    read_only = struct.pack("4Q", 1, 0, 0, 0)
    for path in (path for path in mounts if not is_under(path, KERNEL) and path not in keep):
        with contextlib.suppress(FileNotFoundError, PermissionError):  # Then the command cannot reach it either.
            checked(libc.syscall(MOUNT_SETATTR, -100, os.fsencode(path), 0x800, read_only, ctypes.c_size_t(32)), path)
    layered = []
    for path, descriptor in lower.items():
        upper, work = (f"/proc/self/fd/{own}/{part}/{quote(os.fsencode(path), safe='')}" for part in ("upper", "work"))
        options = f"lowerdir=/proc/self/fd/{descriptor},upperdir={upper},workdir={work}" + (
            ",userxattr" if as_user else ""
        )
        with contextlib.suppress(OSError):  # It stays read-only.
            for folder in (upper, work):
                os.makedirs(folder, exist_ok=True)
            mount("overlay", path, "overlay", 0, options)
            layered.append(path)
    if not is_under(cwd, [*layered, *keep]):
        raise OSError(f"{cwd} cannot be covered by a layer")
    for path, descriptor in kept.items():
        mount(f"/proc/self/fd/{descriptor}", path, "", BIND)
    # This removes them from the layer alone.
    for path in (path for path in settings["hide"] if is_under(path, layered) and not is_under(path, keep)):
        with contextlib.suppress(OSError):
            shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else os.remove(path)
    os.chdir(cwd)
    os.environ["QUALIFY_LAYERED"] = "1"


def confine(keep: list[str]) -> None:
    version = libc.syscall(LANDLOCK_CREATE, None, ctypes.c_size_t(0), 1)
    if version < 2:  # The first version forbids every rename between folders.
        return
    changes = 0x3FF2 | (0x4000 if version > 2 else 0)
    rules = checked(libc.syscall(LANDLOCK_CREATE, struct.pack("Q", changes), ctypes.c_size_t(8), 0), "landlock")
    for path in filter(os.path.isdir, keep):
        checked(libc.syscall(LANDLOCK_ADD, rules, 1, struct.pack("=Qi", changes, os.open(path, os.O_PATH)), 0), path)
    libc.prctl(38, 1, 0, 0, 0)  # PR_SET_NO_NEW_PRIVS, which Landlock asks for.
    checked(libc.syscall(LANDLOCK_RESTRICT, rules, 0), "landlock")


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        settings = json.load(file)
    try:
        os.environ["QUALIFY_WRITABLE"] = json.dumps(settings["keep"])
        cover(settings) if settings["layers"] else confine(settings["keep"])
    except OSError as error:
        print(f"qualify: cannot isolate the command: {error}", flush=True)
        sys.exit(UNAVAILABLE)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a command would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(sys.argv[2], sys.argv[2:])
    except OSError as error:
        print(f"cannot start {sys.argv[2]}: {error.strerror}", flush=True)
        sys.exit(127)


if __name__ == "__main__":
    main()
