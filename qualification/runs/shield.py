"""The record of how one run was shielded, and of what it was refused."""

import contextlib
import json
from pathlib import Path
from typing import Literal

import msgspec

from qualification.core.folder import Folder
from qualification.probes.sandbox.policy import REFUSALS

SHIELD_FILE = "shield.json"
NO_SANDBOX_FILE = "no-sandbox.txt"
"""In the folder of an entry whose command was never started, the reason."""


class Refusal(msgspec.Struct, frozen=True):
    kind: Literal["write", "connect", "signal", "error"]
    """An error is a call that the supervisor could not judge."""
    target: str
    survived: bool
    """The run did an update after it."""


class Shield(msgspec.Struct, frozen=True):
    format: Literal[1]
    layered: bool
    supervised: bool
    """Without a supervisor, nothing tells what was refused. Without layers too, nothing was."""
    allow: tuple[str, ...]
    refusals: tuple[Refusal, ...]
    """In the order of their first times."""

    @property
    def enforced(self) -> bool:
        return self.layered or self.supervised


def refusals(state: Path, last_update: float) -> tuple[Refusal, ...]:
    """From the logs of a run's supervisors. `last_update` is in seconds since the epoch."""
    entries = []
    for log in (state / REFUSALS).glob("*"):
        for line in log.read_bytes().splitlines():
            with contextlib.suppress(ValueError):  # A supervisor may be ended in the middle of a line.
                entries.append(json.loads(line))
    first: dict[tuple[str, str], Refusal] = {}
    for entry in sorted(entries, key=lambda entry: entry["time"]):
        kind, target = entry["kind"], entry["target"]
        first.setdefault((kind, target), Refusal(kind, target, entry["time"] < last_update))
    return tuple(first.values())


def read(run: Folder) -> Shield | None:
    """None in a bundle from before there was such a record."""
    return run.read(SHIELD_FILE, Shield) if run.has(SHIELD_FILE) else None
