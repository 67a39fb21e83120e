"""The entry's evidence: a folder per arm, and in it a folder per phase (one process, from one update to another)."""

import functools
import hashlib
import re
import weakref
from dataclasses import dataclass

import msgspec

from qualification.checkpoints.gaps import Gap
from qualification.checkpoints.summary import Summary
from qualification.core.chains import Chain
from qualification.core.command import Exit
from qualification.core.folder import Folder
from qualification.core.session import EXIT_FILE
from qualification.history import trace

CONTINUOUS, CONTROL, UNSAVED = "continuous", "control", "unsaved"
START_FILE, PHASE_FILE, GAPS_FILE, TRACE_FILE = "start.json", "phase.json", "gaps.json", "trace.jsonl"
DYE, DYE_FILE = "dye", "dye.json"
PROBE = "probe"
OBSERVED, OBSERVED_UNBROKEN = "observed", "observed-unbroken"

Gaps = dict[str, Gap]


class Start(msgspec.Struct, frozen=True):
    warm: bool
    why_cold: str = ""
    one_at_a_time: bool = False


class Snapshot(msgspec.Struct, frozen=True, weakref=True):
    values: dict[str, Summary]
    opaque: list[str]


# Arms that agree have the same snapshots, so each is parsed and held once.
_snapshots: "weakref.WeakValueDictionary[bytes, Snapshot]" = weakref.WeakValueDictionary()


def _snapshot(folder: Folder, name: str) -> Snapshot:
    key = hashlib.sha256(folder.bytes(name)).digest()
    return _snapshots.get(key) or _snapshots.setdefault(key, folder.read(name, Snapshot))


class PhaseRecord(msgspec.Struct, frozen=True):
    out: str
    hash_seed: str
    steps: list[int]
    """The steps that have a snapshot."""
    missing: str = ""
    unreadable: str = ""
    overran: int = 0
    """A step after the stop whose checkpoint exists."""
    trace_error: str = ""


class DyeRecord(msgspec.Struct, frozen=True):
    digests: list[str]
    """Of the altered values. A result that still holds one was not computed from it."""
    weights: int
    gaps: Gaps = {}
    """Between the dyed and the plain result, where the plan states a tolerance."""
    movement: Gaps = {}
    """Between the split's checkpoint and the plain result, likewise."""


def phase_name(start: int, stop: int, variant: str = "") -> str:
    return "-".join(filter(None, [str(start), str(stop), variant]))


@dataclass(frozen=True)
class Phase:
    folder: Folder
    start: int
    stop: int

    @functools.cached_property
    def record(self) -> PhaseRecord:
        return self.folder.read(PHASE_FILE, PhaseRecord)

    @functools.cached_property
    def exit(self) -> Exit:
        return self.folder.read(EXIT_FILE, Exit)

    @functools.cached_property
    def snapshots(self) -> dict[int, Snapshot]:
        return {step: _snapshot(self.folder, f"snapshot-{step}.json") for step in self.record.steps}

    @functools.cached_property
    def events(self) -> list[trace.Event]:
        if not self.folder.has(TRACE_FILE):
            return []
        return trace.parse(self.folder.bytes(TRACE_FILE), self.folder.place(TRACE_FILE))

    @property
    def usable(self) -> bool:
        return self.folder.has(PHASE_FILE) and self.exit.status == 0 and self.stop in self.record.steps

    def variant(self, name: str) -> "Phase":
        parent = Folder(self.folder.root, self.folder.name.rpartition("/")[0])
        return Phase(parent / phase_name(self.start, self.stop, name), self.start, self.stop)


class Arm:
    def __init__(self, entry: Folder, name: str, chain: Chain, updates: int) -> None:
        self.name, self.chain, self.folder = name, chain, entry / name
        stops = zip((0, *chain), (*chain, updates), strict=True)
        self.phases = [Phase(self.folder / phase_name(start, stop), start, stop) for start, stop in stops]

    @property
    def usable(self) -> bool:
        return all(phase.usable and not phase.record.overran for phase in self.phases)

    @functools.cached_property
    def savers(self) -> dict[int, Phase]:
        """By step, the phase that has its snapshot. Probes fill in steps that the arm's own phases lack."""
        probes = [re.fullmatch(rf"(\d+)-(\d+)-{PROBE}", name) for name in self.folder.children()]
        phases = [*(Phase(self.folder / m[0], int(m[1]), int(m[2])) for m in probes if m), *self.phases]
        return {step: phase for phase in phases if phase.usable for step in phase.snapshots}

    @functools.cached_property
    def snapshots(self) -> dict[int, Snapshot]:
        return {step: phase.snapshots[step] for step, phase in self.savers.items()}

    @functools.cached_property
    def gaps(self) -> dict[int, Gaps]:
        """Against the continuous arm, at the steps whose files both arms still had."""
        stored = self.folder.read(GAPS_FILE, dict[str, Gaps]) if self.folder.has(GAPS_FILE) else {}
        return {int(step): gaps for step, gaps in stored.items()}
