"""Writes a run's history into the evidence, and reads it back. Older formats are migrated here and nowhere else."""

from typing import Any

import msgspec

from qualification.core.folder import Folder, Recorder
from qualification.history.records import FORMAT, OBSERVED_FILE, Observed, Role
from qualification.io.messages import InputError

MAX_UNRECORDED = 10_000


class _Format1(msgspec.Struct):
    """The fields that changed. It kept only the processes that trained, and a count of all."""

    ranks: list[dict[str, Any]] = []
    processes: int = 0


def _from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """Its observer joined draws to training itself, and the outcome stays in `Update.scored`."""
    old = msgspec.convert(document, _Format1)
    trainers = [rank | {"roles": [Role.TRAINER]} for rank in old.ranks]
    others = [{"roles": [Role.OTHER]}] * min(old.processes - len(trainers), MAX_UNRECORDED)
    return document | {"format": 2, "migrated_from": 1, "processes": [*trainers, *others]}


def exists(folder: Folder) -> bool:
    return folder.has(OBSERVED_FILE)


def read(folder: Folder) -> Observed:
    """An empty history, if the run left none."""
    if not exists(folder):
        return Observed()
    document, place = folder.read(OBSERVED_FILE, dict[str, Any]), folder.place(OBSERVED_FILE)
    if document.get("format") not in range(1, FORMAT + 1):
        raise InputError(f"{place}: not a history of format 1 to {FORMAT}; a newer qualify may read it")
    try:
        if document["format"] == 1:
            document = _from_format_1(document)
        return msgspec.convert(document, Observed, str_keys=True)
    except msgspec.ValidationError as error:
        raise InputError(f"{place}: {error}") from None


class Histories:
    """A collector judges again after each run. This spares it parsing the earlier ones again."""

    def __init__(self) -> None:
        self._read: dict[Folder, tuple[tuple[int, int], Observed]] = {}

    def read(self, folder: Folder) -> Observed:
        if not exists(folder):
            return Observed()
        status = (folder.root / folder.place(OBSERVED_FILE)).stat()
        stamp = (status.st_ino, status.st_mtime_ns)  # A run may be made again under the same name.
        if folder not in self._read or self._read[folder][0] != stamp:
            self._read[folder] = (stamp, read(folder))
        return self._read[folder][1]


def write(out: Recorder, history: Observed) -> None:
    out.record(OBSERVED_FILE, history, indent=None)
