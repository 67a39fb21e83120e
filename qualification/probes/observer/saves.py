"""What the program wrote between two updates, and whether it asked its objects for their state meanwhile."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import Any

from . import journal
from .patching import before

_NOT_STATE = (".png", ".jpg", ".jpeg", ".gif", ".mp4", ".pdf", ".pyc", ".so", ".o", ".arrow", ".wandb", ".db", ".lock")
_asked: set[str] = set()
_files: dict[str, tuple[int, int]] = {}


def _is_binary(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return b"\0" in file.read(4096) or path.endswith((".pkl", ".pickle"))
    return False


def report(update: int) -> None:
    """Only the run's own folders can have changed, and they hold nothing else."""
    sizes = {"text": 0, "binary": 0}
    written = []
    for top in journal.settings()["watch"]:
        for folder, children, names in os.walk(top):
            children[:] = [name for name in children if name != "__pycache__"]
            for path in (os.path.join(folder, name) for name in names):
                with contextlib.suppress(OSError):
                    status = os.lstat(path)
                    stamp = (status.st_mtime_ns, status.st_size)
                    if stat.S_ISREG(status.st_mode) and _files.get(path) != stamp:
                        _files[path] = stamp
                        written.append(path)
                        if not path.endswith(_NOT_STATE) and "tfevents" not in path:
                            sizes["binary" if _is_binary(path) else "text"] += status.st_size
    if update and (written or _asked):
        journal.write("wrote", update=update, asked=sorted(_asked), files=written[:200], **sizes)
    _asked.clear()


def _loading(f: Any = None, *_: Any, **__: Any) -> None:
    path = f if isinstance(f, (str, os.PathLike)) else getattr(f, "name", None)
    if isinstance(path, (str, os.PathLike)):
        journal.write("loaded", path=os.path.abspath(path))


def _restoring(_: Any, state_dict: Any = None, *__: Any, **___: Any) -> None:
    """Accelerate loads a new optimizer's own state, which is empty, to move it to the device."""
    if not isinstance(state_dict, dict) or state_dict.get("state", True):
        journal.write("restores")


def attach(torch: Any) -> None:
    before(torch, "load", _loading, torch.serialization)
    before(torch.optim.Optimizer, "load_state_dict", _restoring)
    before(torch.nn.Module, "state_dict", lambda *_, **__: _asked.add("weights"))
    before(torch.optim.Optimizer, "state_dict", lambda *_, **__: _asked.add("optimizer"))
