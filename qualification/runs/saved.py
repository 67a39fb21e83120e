"""The files of a run's last save, for a run that continues it with a command that has to be told where they are."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from qualification.history.journals import Journals
from qualification.history.records import Observed
from qualification.runs.workspace import Workspace

FILE, FOLDER, OUTER_FOLDER, OTHER_FILE = "saved_file", "saved_folder", "saved_outer_folder", "saved_other_file"
"""Placeholders for the save's largest file, its folder, the folder of that, and its second largest file."""
# A file that is much smaller than the largest may be a log or a setting, which any run may read.
LEAST_SHARE = 0.1


@dataclass(frozen=True)
class Save:
    places: dict[str, str] = field(default_factory=dict)
    """By placeholder, as the next run sees them."""
    stamps: frozenset[tuple[int, int]] = frozenset()
    """The size and the time of each of its larger files."""

    def note_reading(self, history: Observed, journals: Journals) -> None:
        """In the history of the run that followed it."""
        if self.stamps & journals.opened:
            history.read_checkpoint, history.restored_optimizer = True, journals.restores


def _as_seen(path: str, workspace: Workspace) -> Path:
    return (workspace.origin(path) if workspace.terms.means.layered else None) or Path(path)


def last(journals: Journals, workspace: Workspace) -> Save:
    stamps = {}
    for path in journals.written.get(journals.done, ()):
        with contextlib.suppress(OSError):  # It was written under another name first.
            status = os.stat(path)
            stamps[path] = (status.st_size, status.st_mtime_ns)
    if not stamps:
        return Save()
    largest, *others = sorted(stamps, key=lambda path: stamps[path], reverse=True)
    seen, other = _as_seen(largest, workspace), _as_seen(others[0] if others else largest, workspace)
    places = {FILE: str(seen), FOLDER: str(seen.parent), OUTER_FOLDER: str(seen.parent.parent), OTHER_FILE: str(other)}
    return Save(places, frozenset(stamp for stamp in stamps.values() if stamp[0] >= LEAST_SHARE * stamps[largest][0]))
