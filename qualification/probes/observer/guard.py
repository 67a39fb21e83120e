"""Stops a write outside the run's own folders, where the kernel does not give the run a private view of the disk.

The kernel's Landlock backs it up where there is one (sandbox.py).
"""

from __future__ import annotations

import os
import shutil
import sys
from typing import Any

from . import journal
from .patching import before

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# By audit event, the places of each path that it changes and of the folder which that is relative to.
_ENTRIES = {
    "os.remove": ((0, 1),),
    "os.rmdir": ((0, 1),),
    "os.mkdir": ((0, 2),),
    "os.rename": ((0, 2), (1, 3)),
    "os.symlink": ((1, 2),),
    "os.link": ((1, 3),),
}
_active = [False]


def _is_ours(path: str) -> bool:
    return "__pycache__" in path or any(f"{path}/".startswith(f"{own}/") for own in journal.settings()["allowed"])


def _entry(path: Any, folder: Any = None) -> str:
    """With every link resolved but the last."""
    base = f"/proc/self/fd/{folder}" if isinstance(folder, int) and folder >= 0 else ""
    parent, name = os.path.split(os.path.join(base, os.fsdecode(path)).rstrip("/"))
    return os.path.normpath(os.path.join(os.path.realpath(parent), name))


def _writing(path: Any, keeps: bool = False) -> None:
    if not _active[0] or not isinstance(path, (str, bytes, os.PathLike)):
        return
    entry, real = _entry(path), os.path.realpath(os.fsdecode(path))
    if _is_ours(real):
        return
    if not _is_ours(entry):
        journal.park("blocked", what=real)
    os.remove(entry)  # In the copy of the project, a large file is a link to the user's.
    if keeps:
        shutil.copyfile(real, entry)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and arguments[2] & _WRITING:
        _writing(arguments[0], keeps=not arguments[2] & os.O_TRUNC)
    elif event in ("os.truncate", "os.chmod", "os.chown", "os.utime"):
        _writing(arguments[0], keeps=True)
    elif event in _ENTRIES:
        for entry in (_entry(arguments[path], arguments[folder]) for path, folder in _ENTRIES[event]):
            if not _is_ours(entry) and not (event == "os.mkdir" and os.path.isdir(entry)):
                journal.park("blocked", what=entry)


def install() -> None:
    # The worker of a cluster that was already running has that cluster's temporary folder, not the run's.
    if not _is_ours(os.path.realpath(os.environ.get("TMPDIR") or "/tmp")):
        os.environ["TMPDIR"] = journal.settings()["temporary"]
        os.makedirs(os.environ["TMPDIR"], 0o700, exist_ok=True)  # Another host does not have it yet.
    _active[0] = True
    sys.addaudithook(_audit)


# These two write from native code, which raises no audit event.
def attach(torch: Any) -> None:
    before(torch, "save", lambda obj=None, f=None, *_, **__: _writing(f), torch.serialization)


def attach_safetensors(module: Any) -> None:
    before(module, "save_file", lambda tensors=None, filename=None, *_, **__: _writing(filename))
