"""Finds what an earlier run left in the places where this command saves, so that no arm resumes from it."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from qualification.checks import splits
from qualification.history.journals import Journals
from qualification.history.records import Observed
from qualification.training.workspace import Workspace


def _alike(path: Path) -> Iterator[Path]:
    """It, and whatever differs from it or from the folders just above it only by numbers."""
    if os.path.lexists(path):
        yield path
    for own in (path, *list(path.parents)[:2]):
        if len(pieces := re.split(r"\d+", own.name)) > 1:
            shape = re.compile(r"\d+".join(map(re.escape, pieces)))
            with contextlib.suppress(OSError):
                yield from [other for other in own.parent.iterdir() if shape.fullmatch(other.name)]


def find(workspace: Workspace, journals: Journals, observed: Observed, argv: Sequence[str]) -> list[Path]:
    saved = [path for update in splits.saves(observed) for path in journals.written.get(update, ())]
    saved += [f"{folder}/checkpoint-0" for folder in journals.outputs]
    saved += journals.loaded if journals.restores else []
    cwd = workspace.session.subject.cwd
    # What the command names is an input, or the folder that the saves go into.
    needed = [cwd, *(Path(os.path.normpath(cwd / word.rpartition("=")[2])) for word in argv)]
    found = set()
    for origin in filter(None, map(workspace.origin, saved)):
        inputs = [own for own in needed if own != origin or not journals.written]
        found |= {path for path in _alike(origin) if not any(own.is_relative_to(path) for own in inputs)}
    return sorted(path for path in found if not found.intersection(path.parents))
