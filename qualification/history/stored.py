"""Writes a run's history into the evidence, and reads it back."""

from qualification.core.folder import Folder, Recorder
from qualification.history.records import OBSERVED_FILE, Observed


def exists(folder: Folder) -> bool:
    return folder.has(OBSERVED_FILE)


def read(folder: Folder) -> Observed:
    """An empty history, if the run left none."""
    if not exists(folder):
        return Observed(1)
    return folder.read(OBSERVED_FILE, Observed)


def write(out: Recorder, history: Observed) -> None:
    out.record(OBSERVED_FILE, history, indent=None)
