"""A folder that stands for the root of the disk, for a run that can have no layers.

It starts as links to the real files. A link becomes a private copy before anything is changed through it: the harness
does that for the project, and the supervisor for whatever else the run comes to write.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator, Mapping

from . import kernel
from .policy import is_under

KERNEL = ("/proc", "/sys", "/dev")
MEMORY = "/dev/shm"
# Programs such as git refuse a link in place of their small files.
SMALL_BYTES = 4096
MAX_COPIES_IN_A_FOLDER, MAX_COPIES = 5000, 20_000
_HOME_FOLDERS = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}
_HOMES = ("HF_HOME", "TORCH_HOME", "KERAS_HOME", "TRITON_HOME", "MPLCONFIGDIR", *_HOME_FOLDERS)


def is_kernel(path: str) -> bool:
    return is_under(path, KERNEL) and not is_under(path, [MEMORY])


def caches(env: Mapping[str, str]) -> dict[str, str]:
    """By variable, the real folders in which tools keep their caches and settings."""
    home = env.get("HOME", "/")
    found = {name: os.path.join(home, folder) for name, folder in _HOME_FOLDERS.items()}
    for name, value in env.items():
        if value:
            found.pop(name, None)  # One that is relative leads into the project's copy by itself.
        if (name in _HOMES or "CACHE" in name) and value.startswith(("/", "~/")) and os.pathsep not in value:
            found[name] = value.replace("~", home, 1) if value.startswith("~") else value
    return {name: os.path.realpath(folder) for name, folder in found.items()}


class Mirror:
    def __init__(self, root: str, skipped: Collection[str] = ()) -> None:
        """`skipped` are qualify's own folders, which may lie in the project and which hold mirrors themselves."""
        self.root = root
        self._skipped = {os.path.dirname(root), *map(os.path.realpath, skipped)}

    def place_of(self, real: str) -> str:
        return self.root + real.rstrip("/")

    def is_stand_in(self, path: str) -> bool:
        """Whether this is still the link that stands for a real file or folder."""
        return os.path.islink(path) and self.place_of(os.readlink(path)) == path

    def _fill(self, folder: str, real: str, copied_bytes: int) -> None:
        entries = list(os.scandir(real))
        if len(entries) > MAX_COPIES_IN_A_FOLDER:
            copied_bytes = 0
        for entry in entries:
            place = os.path.join(folder, entry.name)
            with contextlib.suppress(FileNotFoundError):
                if entry.is_symlink():
                    target = os.readlink(entry.path)
                    os.symlink(self.place_of(target) if os.path.isabs(target) else target, place)
                elif copied_bytes and _is_small_file(entry, copied_bytes):
                    shutil.copy2(entry.path, place)
                else:
                    os.symlink(entry.path, place)
                    _copy_times(entry.path, place)

    def copy_up(self, link: str, copied_bytes: int = SMALL_BYTES, with_content: bool = True) -> None:
        """Puts a private file in a link's place, or a private folder in which all but the small files are links."""
        real = os.readlink(link)
        if is_kernel(os.path.realpath(real)) and os.path.realpath(real) != "/dev":
            raise PermissionError(f"{real} is the kernel's")
        with tempfile.TemporaryDirectory(dir=os.path.dirname(self.root)) as spare:
            new = os.path.join(spare, "new")
            if os.path.isdir(real):
                os.mkdir(new)
                # Its mode is kept only so far as the mirror can still be filled and removed.
                os.chmod(new, stat.S_IMODE(os.stat(real).st_mode) | stat.S_IRWXU)
                self._fill(new, real, copied_bytes)
                _copy_times(real, new)
            else:
                _copy_file(real, new, with_content)
            with _locked(os.path.dirname(self.root)):
                if os.path.islink(link):  # Another supervisor of the run may have been quicker.
                    parent = os.stat(os.path.dirname(link))
                    _replace(link, new)
                    os.utime(os.path.dirname(link), ns=(parent.st_atime_ns, parent.st_mtime_ns))

    def reach(self, real: str) -> str:
        """Makes the folders above a real path private, as far as they exist, and returns its place."""
        os.makedirs(os.path.dirname(self.root), exist_ok=True)
        if not os.path.lexists(self.root):
            with contextlib.suppress(FileExistsError):
                os.symlink("/", self.root)
        above = "/"
        for name in real.strip("/").split("/"):
            folder, below = self.place_of(above), os.path.join(above, name)
            if self.is_stand_in(folder) and os.path.isdir(folder):
                self._open_ancestor(folder)
            is_unlisted = not os.access(above, os.R_OK) and os.path.lexists(below)
            if is_unlisted and self._is_private(folder) and not os.path.lexists(self.place_of(below)):
                os.symlink(below, self.place_of(below))
            above = below
        return self.place_of(real)

    def _is_private(self, folder: str) -> bool:
        return not os.path.islink(self.root) and is_under(os.path.realpath(folder), [os.path.realpath(self.root)])

    def _open_ancestor(self, folder: str) -> None:
        try:
            self.copy_up(folder, copied_bytes=0)
        except PermissionError:  # It may be passed through, but not listed.
            os.remove(folder)
            os.mkdir(folder)

    def copy_tree(self, real: str, copied_bytes: int, entries: int) -> list[str]:
        """Nearest folders first, until it has that many entries. Returns the folders that links in it lead to."""
        paths, linked = [self.reach(real)], []
        for path in paths:
            origin = path[len(self.root) :]
            if origin in self._skipped or is_kernel(origin):
                continue
            if os.path.islink(path) and not self.is_stand_in(path):
                target = os.path.realpath(origin)
                if not is_kernel(target):
                    self.reach(target)
                    linked += [target] if os.path.isdir(target) else []
                continue
            if len(paths) > entries or not os.path.isdir(path) or (len(paths) > 1 and _is_a_tools(path)):
                continue
            if self.is_stand_in(path):
                with contextlib.suppress(PermissionError):
                    self.copy_up(path, copied_bytes if len(paths) < MAX_COPIES else 0)
            if self._is_private(path):
                paths += [os.path.join(path, name) for name in sorted(os.listdir(path))]
        return linked


def _is_a_tools(path: str) -> bool:
    """A repository or an environment is large, and no place for a run's outputs."""
    return os.path.basename(path) == ".git" or os.path.exists(os.path.join(path, "pyvenv.cfg"))


def _copy_times(real: str, place: str) -> None:
    """Scripts find their latest checkpoint by these."""
    with contextlib.suppress(OSError):
        status = os.stat(real)
        os.utime(place, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


def _is_small_file(entry: os.DirEntry[str], limit: int) -> bool:
    return entry.is_file() and entry.stat().st_size <= limit and os.access(entry.path, os.R_OK)


def _copy_file(real: str, new: str, with_content: bool) -> None:
    if not with_content:
        os.close(os.open(new, os.O_CREAT | os.O_WRONLY))
    elif 2 * os.path.getsize(real) > shutil.disk_usage(os.path.dirname(new)).free:
        raise OSError(f"there is no room for a copy of {real}")
    else:
        shutil.copyfile(real, new)
    shutil.copystat(real, new)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    with open(os.path.join(folder, "mirror.lock"), "wb") as file:
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _replace(link: str, new: str) -> None:
    try:
        kernel.exchange(link, new)
    except (OSError, AttributeError):  # Network file systems cannot swap, nor can other systems than Linux.
        os.remove(link)
        os.rename(new, link)
