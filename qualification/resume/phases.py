"""Runs one phase and records what it left: its exit, its part of the trace and snapshots of its checkpoints."""

import contextlib
import dataclasses
import os
import stat
import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from qualification import frameworks
from qualification.checkpoints import layouts, reader
from qualification.checkpoints.flatten import add
from qualification.checkpoints.reader import Checkpoint
from qualification.checkpoints.summary import summarise_all
from qualification.checkpoints.values import Leaf, Scalar
from qualification.core import bystanders, exits, secrets
from qualification.core.command import Exit, Watch
from qualification.core.folder import Recorder
from qualification.core.session import Session, keep
from qualification.history import stored
from qualification.history.journals import Journals
from qualification.io.hashing import sha256_file
from qualification.io.messages import InputError
from qualification.io.text import read_bytes
from qualification.probes.observer.settings import Settings
from qualification.resume.config import Config
from qualification.resume.contract import Contract
from qualification.resume.records import PHASE_FILE, TRACE_FILE, PhaseRecord, Snapshot, Start
from qualification.runs import entering

# Two interpreters that order their sets differently. Cold phases get the same seeds, so that their results are equal.
FIRST_SEED, SECOND_SEED = "1", "2"
MAX_REMEMBERED_BYTES = 64 << 20
MAX_STEPS_TO_SNAPSHOT_ALL = 12


class Crowded(Exception):
    """Two phases wanted the same port."""


@dataclass(frozen=True)
class PhaseRunner:
    config: Config
    contract: Contract
    session: Session
    start: Start
    _snapshots: dict[str, Path] = dataclasses.field(default_factory=dict)
    """By content. Arms that agree write the same files, and one of many small values is slow to take apart."""
    _taking_apart: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def folder(self, arm: str) -> Path:
        return self.session.work / f"arm-{arm}"

    def read(self, out: Path, step: int) -> Checkpoint:
        """With the arm's own folder name taken out of keys and text."""
        self.session.launcher.check()
        checkpoint = reader.read_all(self.contract.paths(out, step))
        self.session.launcher.check()
        leaves: dict[str, Leaf] = {}
        for key, leaf in layouts.without_padding(checkpoint.leaves, frameworks.layouts()).items():
            if isinstance(leaf, Scalar) and isinstance(leaf.value, str):
                leaf = Scalar(leaf.value.replace(out.name, "{arm}"))
            add(leaves, key.replace(out.name, "{arm}"), leaf)
        return dataclasses.replace(checkpoint, leaves=leaves)

    def run(
        self,
        out: Path,
        start: int,
        stop: int,
        seed: str,
        record: Recorder,
        save_every: int = 1,
        watch: Watch | None = None,
    ) -> bool:
        """Whether the command succeeded."""
        seed = self.session.subject.own_env.get("PYTHONHASHSEED", seed)
        earlier_trace = self._trace(out)[0]
        argv = self.contract.command(self.session.subject.python, out, start, stop, save_every)
        ended = self._launch(argv, out, {"PYTHONHASHSEED": seed}, record, watch)
        phase = PhaseRecord(str(out), seed, [])
        if ended.status == 0:
            trace, error = self._trace(out)
            if trace:
                record.write(TRACE_FILE, trace.removeprefix(earlier_trace).replace(out.name.encode(), b"{arm}"))
            phase = msgspec.structs.replace(self._observe(phase, out, start, stop, record), trace_error=error)
        record.record(PHASE_FILE, phase)
        return ended.status == 0

    def run_observed(self, out: Path, start: int, stop: int, seed: str, record: Recorder) -> bool:
        """Whether the observer saw it train."""
        subject, events = self.session.subject, self.session.scratch() / "events"
        env = entering.environment(Settings(sys.maxsize), events, self.session.shared, subject.env, self.config.timeout)
        env["PYTHONHASHSEED"] = subject.own_env.get("PYTHONHASHSEED", seed)
        if self._launch(self.contract.command(subject.python, out, start, stop), out, env, record).status != 0:
            return False
        stored.write(record, observed := Journals(events).observed())
        return bool(observed.ranks)

    def _launch(
        self, argv: list[str], out: Path, env: dict[str, str], record: Recorder, watch: Watch | None = None
    ) -> Exit:
        session = self.session
        out.mkdir(parents=True, exist_ok=True)
        env = entering.unobserved(session.shared, session.subject.env) | env
        env |= bystanders.guards(session.shared, session.subject.env)
        command = dataclasses.replace(session.command(argv, self.config.timeout, env), watch=watch)
        session.say("/".join(record.folder.name.split("/")[-2:]))
        alone = self.start.one_at_a_time
        if self.start.warm and session.warm:
            ended = session.warm.run(command, session.subject.python, self.contract.preload, alone=alone)
        else:
            ended = session.launcher.run(command, alone=alone)
        keep(command, ended, record)
        if ended.status and not alone and exits.PORT_TAKEN.search(record.folder.bytes(command.log.name)):
            raise Crowded
        return ended

    def _trace(self, out: Path) -> tuple[bytes, str]:
        try:
            return read_bytes(path) if (path := self.contract.trace_in(out)) else b"", ""
        except InputError as error:
            return b"", str(error)

    def absent(self, out: Path, step: int) -> list[Path]:
        return [path for path in self.contract.paths(out, step).values() if not path.exists()]

    def snapshot(self, checkpoint: Checkpoint) -> Snapshot:
        values = summarise_all(checkpoint.leaves, self.session.launcher.check)
        for key, summary in values.items():
            if summary.dtype == "str" and secrets.is_secret(key.rpartition("/")[2], summary.value):
                values[key] = msgspec.structs.replace(summary, value="")
        return Snapshot(values, checkpoint.opaque)

    def _record_snapshot(self, out: Path, step: int, record: Recorder) -> None:
        name, files = f"snapshot-{step}.json", _small_files(self.contract.paths(out, step).values())
        key = repr([(os.path.relpath(path, out), sha256_file(path)) for path in files])
        with self._taking_apart if files else contextlib.nullcontext():
            if key in self._snapshots and self._snapshots[key].exists():
                return record.write(name, self._snapshots[key].read_bytes())
            record.record(name, self.snapshot(checkpoint := self.read(out, step)), indent=None)
            if files and set(checkpoint.files) <= set(files):
                self._snapshots[key] = record.path / name

    def _observe(self, phase: PhaseRecord, out: Path, start: int, stop: int, record: Recorder) -> PhaseRecord:
        updates = self.config.updates
        if absent := self.absent(out, stop):
            there = sorted(path.name for path in out.iterdir())[:20] if out.is_dir() else []
            phase = msgspec.structs.replace(
                phase, missing=f"{absent[0]} ({{out}} holds: {', '.join(there) or 'nothing'})"
            )
        earlier: list[int] = []
        if self.contract.keeps_steps:
            overran = next((step for step in (updates, stop + 1) if step > stop and not self.absent(out, step)), 0)
            phase = msgspec.structs.replace(phase, overran=overran)
            near = {split + offset for chain in self.config.chains for split in chain for offset in (0, 1)}
            wanted = range(updates) if updates <= MAX_STEPS_TO_SNAPSHOT_ALL else sorted(near)
            earlier = [step for step in wanted if start < step < stop]
        for step in [*earlier, stop]:
            try:
                if not self.absent(out, step):
                    self._record_snapshot(out, step, record)
                    phase.steps.append(step)
            except InputError as error:
                phase = msgspec.structs.replace(phase, unreadable=str(error)) if step == stop else phase
        return phase


def _small_files(roots: Iterable[Path]) -> list[Path]:
    """All of them, or none if they are large or not all plain files."""
    paths = sorted(
        path for root in roots for path in (root, *root.rglob("*")) if path.is_symlink() or not path.is_dir()
    )
    states = [path.lstat() for path in paths]
    plain = all(stat.S_ISREG(own.st_mode) for own in states)
    return paths if plain and sum(own.st_size for own in states) <= MAX_REMEMBERED_BYTES else []
