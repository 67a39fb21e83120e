"""What the trainer writes: atomic checkpoints and the trace (docs/trace.md). Rank 0 does the shared parts."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qualification.reference import ranks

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


def latest_checkpoint(out: Path) -> Path | None:
    updates = [int(match[1]) for path in out.glob("*") if (match := re.fullmatch(r"checkpoint-(\d+)", path.name))]
    return out / f"checkpoint-{max(updates)}" if updates else None


class Trace:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.write("start", format=TRACE_FORMAT)

    def write(self, event: str, **fields: Any) -> None:
        if ranks.index() == 0:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"event": event, **fields}) + "\n")
