"""Finds what an earlier run left in the places where this command saves, so that no run resumes from it."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from qualification.checks import splits
from qualification.history.journals import Journals
from qualification.history.records import Observed
from qualification.runs.workspace import Workspace


def _numbered_like(path: Path) -> list[Path]:
    """Whatever lies beside it, and differs from it only by numbers."""
    if len(pieces := re.split(r"\d+", path.name)) > 1:
        shape = re.compile(r"\d+".join(map(re.escape, pieces)))
        with contextlib.suppress(OSError):
            return [other for other in path.parent.iterdir() if shape.fullmatch(other.name)]
    return []


def _alike(path: Path, lasting: Collection[Path]) -> Iterator[Path]:
    """It, and the same of other saves. `lasting` are the folders that hold more than one save, whatever their numbers."""
    if os.path.lexists(path):
        yield path
    yield from _numbered_like(path)
    for folder in list(path.parents)[:2]:
        if folder not in lasting:
            others = _numbered_like(folder)
            twins = {other: other / path.relative_to(folder) for other in others}
            yield from (other for other, twin in twins.items() if os.path.lexists(twin) or _numbered_like(twin))


def _lasting(workspace: Workspace, journals: Journals, named: Sequence[Path]) -> set[Path]:
    """The folders that the run wrote into after several updates, and those that its command names."""
    times = Counter[Path]()
    for paths in journals.written.values():
        origins = filter(None, map(workspace.origin, paths))
        times.update({folder for origin in origins for folder in origin.parents})
    several = {folder for folder, count in times.items() if count > 1}
    return several | {folder for path in named for folder in (path, *path.parents)}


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
    found, lasting = set(), _lasting(workspace, journals, needed)
    for origin in origins:
        inputs = [path for path in needed if path != origin or not journals.written]
        found |= {path for path in _alike(origin, lasting) if not any(kept.is_relative_to(path) for kept in inputs)}
    return sorted(path for path in found if not found.intersection(path.parents))
