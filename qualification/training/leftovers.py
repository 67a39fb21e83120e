"""Finds what an earlier run left in the places where this command saves, so that no run resumes from it."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from qualification.checks import splits
from qualification.history.journals import Journals
from qualification.history.records import Observed
from qualification.runs.workspace import Workspace


def _alike(path: Path) -> Iterator[Path]:
    """It, and whatever differs from it or from the folders just above it only by numbers."""
    if os.path.lexists(path):
        yield path
    for numbered in (path, *list(path.parents)[:2]):
        if len(pieces := re.split(r"\d+", numbered.name)) > 1:
            shape = re.compile(r"\d+".join(map(re.escape, pieces)))
            with contextlib.suppress(OSError):
                yield from [other for other in numbered.parent.iterdir() if shape.fullmatch(other.name)]


def _is_mere_copy(path: str, origin: Path) -> bool:
    """The sandbox copies a folder's small files when the run first writes beside them."""
    with contextlib.suppress(OSError):
        return os.stat(path).st_mtime_ns == origin.stat().st_mtime_ns
    return False


def find(workspace: Workspace, journals: Journals, observed: Observed, argv: Sequence[str]) -> list[Path]:
    written = [
        path for update in splits.saves(observed, observed.done - 1) for path in journals.written.get(update, ())
    ]
    origins = [origin for path in written if (origin := workspace.origin(path)) and not _is_mere_copy(path, origin)]
    origins += filter(None, (workspace.origin(f"{folder}/checkpoint-0") for folder in journals.outputs))
    if journals.restores:
        origins += filter(None, map(workspace.origin, journals.loaded))
    cwd = workspace.session.subject.cwd.resolve()
    # What the command names is an input, or the folder that the saves go into.
    needed = [cwd, *(Path(os.path.normpath(cwd / word.rpartition("=")[2])) for word in argv)]
    found = set()
    for origin in origins:
        inputs = [path for path in needed if path != origin or not journals.written]
        found |= {path for path in _alike(origin) if not any(kept.is_relative_to(path) for kept in inputs)}
    return sorted(path for path in found if not found.intersection(path.parents))
