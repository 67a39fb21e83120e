"""Which paths a system call would change, and where each really leads for the process that made the call."""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Callable
from dataclasses import dataclass

from .seccomp import Call

OPEN, CREATE, REMOVE, ALTER, LINK = "open", "create", "remove", "alter", "link"
MOVE, REPLACE = "move", "replace"
"""The two ends of a rename."""
_CWD, _NO_FOLLOW, _FOLLOW, _REMOVE_FOLDER = -100, 0x100, 0x400, 0x200
_MAX_LINKS = 40
_DESCRIPTOR = re.compile(r"/proc/\d+(/task/\d+)?/fd/\d+")


@dataclass(frozen=True)
class Change:
    action: str
    path: str
    """From the caller's root, with no link resolved yet."""
    follow: bool = False
    """Whether a link at the path's end is followed."""
    flags: int = 0
    """Those of `open`. O_DIRECTORY marks the removal of a folder."""


def absolute(thread: int, path: str, folder: int = _CWD) -> str:
    if os.path.isabs(path):
        return path
    base = f"/proc/{thread}/cwd" if folder == _CWD else f"/proc/{thread}/fd/{folder}"
    return f"{base}/{path}" if path else base


def _opening(path: str, flags: int) -> list[Change]:
    if flags & os.O_TMPFILE == os.O_TMPFILE or flags & os.O_PATH:  # One has no name, and the other writes nothing.
        return []
    if flags & os.O_CREAT and flags & os.O_EXCL:
        return [Change(CREATE, path)]
    return [Change(OPEN, path, not flags & os.O_NOFOLLOW, flags)]


def changes(call: Call) -> list[Change]:
    name = call.name

    def plain(index: int) -> str:
        return absolute(call.thread, call.text(index))

    def at(index: int) -> str:
        return absolute(call.thread, call.text(index + 1), call.integer(index))

    if name == "open":
        return _opening(plain(0), call.integer(1))
    if name == "openat":
        return _opening(at(0), call.integer(2))
    if name == "creat":
        return _opening(plain(0), os.O_CREAT | os.O_WRONLY | os.O_TRUNC)
    if name in ("mkdir", "mknod"):
        return [Change(CREATE, plain(0))]
    if name in ("mkdirat", "mknodat"):
        return [Change(CREATE, at(0))]
    if name == "symlink":
        return [Change(CREATE, plain(1))]
    if name == "symlinkat":
        return [Change(CREATE, at(1))]
    if name in ("unlink", "rmdir"):
        return [Change(REMOVE, plain(0), flags=os.O_DIRECTORY if name == "rmdir" else 0)]
    if name == "unlinkat":
        return [Change(REMOVE, at(0), flags=os.O_DIRECTORY if call.integer(2) & _REMOVE_FOLDER else 0)]
    if name == "rename":
        return [Change(MOVE, plain(0)), Change(REPLACE, plain(1))]
    if name in ("renameat", "renameat2"):
        return [Change(MOVE, at(0)), Change(REPLACE, at(2))]
    if name == "link":
        return [Change(LINK, plain(0)), Change(CREATE, plain(1))]
    if name == "linkat":
        return [Change(LINK, at(0), bool(call.integer(4) & _FOLLOW) or not call.text(1)), Change(CREATE, at(2))]
    if name in ("truncate", "chmod", "chown", "utime", "utimes", "setxattr", "removexattr"):
        return [Change(ALTER, plain(0), follow=True)]
    if name in ("lchown", "lsetxattr", "lremovexattr"):
        return [Change(ALTER, plain(0))]
    if name in ("fchmod", "fchown", "fsetxattr", "fremovexattr", "ioctl"):
        return [Change(ALTER, absolute(call.thread, "", call.integer(0)), follow=True)]
    if name in ("fchmodat", "futimesat"):
        return [Change(ALTER, at(0), follow=True)]
    flags = call.integer({"fchmodat2": 3, "utimensat": 3, "fchownat": 4}[name])
    return [Change(ALTER, at(0), not flags & _NO_FOLLOW or not call.text(1))]


def seen_by(thread: int, path: str) -> str:
    """Our name for what that thread finds at a path."""
    return f"/proc/{thread}/root{path}"


def _is_nameless(descriptor: str) -> bool:
    """Whether it is of a pipe, a socket or a deleted file, or was opened for writing and so has been allowed."""
    if not os.path.isabs(os.readlink(descriptor)) or os.stat(descriptor).st_nlink == 0:
        return True
    return os.path.isfile(descriptor) and bool(os.lstat(descriptor).st_mode & stat.S_IWUSR)


def resolve(thread: int, path: str, follow: bool, replaced: Callable[[str, bool], bool] | None = None) -> str | None:
    """Walks the path as the kernel will. None if it ends in nothing that could be the user's.

    `replaced` is told of each link, and whether it would be followed. It may put something else in the link's place.
    """
    current, links = "/", 0
    names = path.split("/")
    while names:
        name = names.pop(0)
        if name in ("", "."):
            continue
        if name == "..":
            current = os.path.dirname(current)
            continue
        if current == "/proc" and name in ("self", "thread-self"):
            name = str(thread)
        candidate = os.path.join(current, name)
        # /proc is read directly, since the caller may have changed its root to a folder without one.
        ours = candidate if candidate.startswith("/proc/") else seen_by(thread, candidate)
        followed = follow or bool(names)
        if not os.path.islink(ours) or (replaced and replaced(candidate, followed)) or not followed:
            current = candidate
            continue
        if not names and _DESCRIPTOR.fullmatch(candidate) and _is_nameless(ours):
            return None
        links += 1
        if links > _MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        target = os.readlink(ours)
        names = target.split("/") + names
        if os.path.isabs(target):
            current = "/"
    return current
