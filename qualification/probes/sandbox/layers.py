"""In a mount namespace: makes the whole disk read-only, and covers the usual places with private, writable layers."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import stat
from urllib.parse import quote

from . import allowed
from .kernel import mount
from .mirror import KERNEL, MEMORY
from .policy import Policy, is_under

_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 0x20, 0x1000, 0x4000, 0x40000
# A user namespace may not drop these from a mount.
_LOCKED = {"nosuid": 2, "nodev": 4, "noexec": 8}


def _mounts() -> dict[str, int]:
    """By each mount's path, the flags that it must keep."""
    found = {}
    with open("/proc/self/mountinfo", errors="surrogateescape") as file:
        for line in file:
            escaped, options = line.split(" ")[4:6]
            path = re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), escaped)
            found[path] = sum(_LOCKED.get(option, 0) for option in options.split(","))
    return found


def _places(wanted: list[str], mounts: list[str], as_user: bool) -> list[str]:
    """A layer would hide any mount below it, and a user cannot copy up a folder that is someone else's."""

    def holds_mount(folder: str) -> bool:
        return any(path != folder and is_under(path, [folder]) for path in mounts)

    def can_widen(folder: str) -> bool:
        if folder in mounts or holds_mount(os.path.dirname(folder)):
            return False
        status = os.stat(folder)
        return not as_user or (status.st_uid, status.st_gid) == (os.getuid(), os.getgid())

    # /run is left as it is, since the sockets of the name services cannot be reached through a layer.
    tops = [f"/{name}" for name in os.listdir("/") if name != "run"]
    found = set()
    for path in (*tops, *wanted):
        if os.path.isdir(path) and not os.path.islink(path) and not is_under(path, KERNEL) and not holds_mount(path):
            while can_widen(path):
                path = os.path.dirname(path)
            found.add(path)
    return sorted(found, key=len)


def _open_all(paths: list[str]) -> dict[str, str]:
    """By each path, a name for what it is now, which later mounts do not change."""
    names = {}
    for path in paths:
        with contextlib.suppress(OSError):
            names[path] = f"/proc/self/fd/{os.open(path, os.O_PATH)}"
    return names


def _overlay(path: str, lower: str, store: str, as_user: bool) -> bool:
    name = quote(os.fsencode(path), safe="")
    upper, work = f"{store}/upper/{name}", f"{store}/work/{name}"
    # Root's option lets a folder of the user's be renamed.
    option = "userxattr" if as_user else "redirect_dir=on"
    for options in (f",{option}", ""):
        with contextlib.suppress(OSError):
            os.makedirs(upper, exist_ok=True)
            os.makedirs(work, exist_ok=True)
            os.chmod(upper, stat.S_IMODE(os.stat(lower).st_mode) | stat.S_IRWXU)
            mount("overlay", path, "overlay", 0, f"lowerdir={lower},upperdir={upper},workdir={work}{options}")
            return True
    return False


def _hide_store(store: str, path: str, name: str) -> None:
    """A layer's own folders cannot be entered through it, which would break `rm -rf /dev/shm/*`."""
    upper = f"{store}/upper/{quote(path, safe='')}"
    with contextlib.suppress(OSError):
        os.makedirs(upper, exist_ok=True)
        os.mknod(f"{upper}/{name}", stat.S_IFCHR, 0)  # This is how a layer notes that a name is deleted.


def _make_read_only(path: str, flags: int) -> None:
    try:
        mount("none", path, "", _REMOUNT | _BIND | _READ_ONLY | flags)
    except OSError as error:
        # A mount that is closed to us, or that lies under a later one, is out of the command's reach too.
        is_covered = error.errno == errno.EINVAL and not os.path.ismount(path)
        if os.path.exists(path) and not is_covered:
            raise


def _hide(path: str) -> None:
    with contextlib.suppress(OSError):
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.remove(path)


def cover(policy: Policy, as_user: bool) -> None:
    cwd = os.getcwd()
    mount("none", "/", "", _RECURSIVE | _PRIVATE)
    mounts = _mounts()
    writable = [path for path in (*policy.writable, policy.memory) if os.path.isdir(path)]
    places = [
        path for path in _places([policy.project, *policy.cover], list(mounts), as_user) if not is_under(path, writable)
    ]
    memory = os.path.realpath(MEMORY)
    lowers = _open_all([*places, memory])
    sockets = _open_all(allowed.sockets(policy.allow))

    # A mount of its own keeps each of these writable when the mount that it is on no longer is.
    for path in writable:
        mount(path, path, "", _BIND)
    kept = _open_all(writable)
    store = _open_all([policy.layers])[policy.layers]
    for path, flags in mounts.items():
        if not is_under(path, ["/proc"]) and path not in writable:
            _make_read_only(path, flags)

    layered = [path for path in places if path in lowers and _overlay(path, lowers[path], store, as_user)]
    if policy.memory:
        _hide_store(kept[policy.memory], memory, os.path.basename(policy.memory))
        if _overlay(memory, lowers[memory], kept[policy.memory], as_user):
            layered.append(memory)
        else:  # Shared memory must work, even if what the user keeps there cannot be seen.
            mount(kept[policy.memory], memory, "", _BIND)
    if not is_under(policy.project, [*layered, *writable]):
        raise OSError(f"{policy.project} cannot be covered by a layer")
    for path, real in kept.items():
        if path != policy.memory:
            mount(real, path, "", _BIND)
    for path, real in sockets.items():  # A socket cannot be reached through a layer.
        if stat.S_ISSOCK(os.stat(real).st_mode):
            mount(real, path, "", _BIND)

    for path in policy.hide:
        parent = os.path.realpath(os.path.dirname(path))
        if is_under(parent, layered) and not is_under(parent, writable):  # Then it goes from the layer alone.
            _hide(path)
    os.chdir(cwd)
