"""A run's private folder, and the sweeping of those that killed runs left behind."""

import contextlib
import fcntl
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from qualification.core.session import ANNEX_PREFIX

PREFIX = "qualify-"


@dataclass
class Work:
    path: Path
    keep: bool = False


def _marker() -> str:
    """A lock on a shared file system may not be seen from another host, so each host sweeps only its own."""
    return f".running-on-{socket.gethostname()}"


def _remove(path: Path) -> None:
    """The marker goes last, so that the next run tries again if this one cannot finish."""
    for link in path.glob(f"{ANNEX_PREFIX}*"):
        with contextlib.suppress(OSError):
            shutil.rmtree(link.readlink())
    for parent, names, _ in os.walk(path):
        for child in (Path(parent, name) for name in names):
            if not child.is_symlink() and not os.access(child, os.R_OK | os.W_OK | os.X_OK):
                child.chmod(0o700)
    for child in path.iterdir():
        if child.is_dir() and not child.is_symlink():
            shutil.rmtree(child)
    shutil.rmtree(path)


def _sweep(parent: Path) -> None:
    for marker in parent.glob(f"{PREFIX}*/{_marker()}"):
        with contextlib.suppress(OSError):
            if marker.parent.lstat().st_uid == os.getuid() and marker.is_file():
                with marker.open("r+") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if marker.exists():  # Its run may have ended, and kept the folder, since it was opened.
                        _remove(marker.parent)


@contextlib.contextmanager
def folder(parent: Path | None) -> Iterator[Work]:
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    work = Work(Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent)).resolve())
    with (work.path / ".starting").open("w") as lock:
        try:
            with contextlib.suppress(OSError):  # Where there are no locks, nothing is marked or swept.
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.rename(lock.name, work.path / _marker())
                _sweep(work.path.parent)
            yield work
        finally:
            if work.keep:
                (work.path / _marker()).unlink(missing_ok=True)
            else:
                shutil.rmtree(work.path, ignore_errors=True)
