"""What the trainer writes: atomic checkpoints and the trace (docs/trace.md). Rank 0 does the shared parts."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qualification.reference.training import ranks

CHECKPOINT_FORMAT = 1
TRACE_FORMAT = 1


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def new_checkpoint(out: Path, update: int) -> Iterator[Path]:
    """A folder to fill. It gets its real name only when every rank is done and every byte is on disk."""
    partial = out / f".partial-{update}"
    if ranks.index() == 0:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
    ranks.barrier()
    yield partial
    ranks.barrier()
    if ranks.index() == 0:
        for path in [*partial.rglob("*"), partial]:
            _sync(path)
        partial.rename(out / f"checkpoint-{update}")
        _sync(out)
    ranks.barrier()


def checkpoints(out: Path) -> list[Path]:
    """Oldest first."""
    updates = [int(match[1]) for path in out.glob("*") if (match := re.fullmatch(r"checkpoint-(\d+)", path.name))]
    return [out / f"checkpoint-{update}" for update in sorted(updates)]


def latest_checkpoint(out: Path) -> Path | None:
    return next(reversed(checkpoints(out)), None)


def prune(out: Path, keep: int) -> None:
    """A checkpoint loses its name before its files, so that half of one is never taken for a whole."""
    if keep and ranks.index() == 0:
        for folder in checkpoints(out)[:-keep]:
            shutil.rmtree(folder.rename(out / f".old-{folder.name}"))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value))


class Trace:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.write("start", format=TRACE_FORMAT)

    def write(self, event: str, **fields: Any) -> None:
        if ranks.index() == 0:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"event": event, **fields}) + "\n")
