"""Runs one phase, and records what only its folder can show: its part of the trace, and snapshots of its checkpoints."""

import contextlib
import dataclasses
import os
import stat
import threading
from collections.abc import Iterable
from pathlib import Path

import msgspec

from qualification import frameworks
from qualification.checkpoints import layouts, reader
from qualification.checkpoints.flatten import add
from qualification.checkpoints.reader import Checkpoint
from qualification.checkpoints.summary import summarise_all
from qualification.checkpoints.values import Leaf, Scalar
from qualification.core import exits, secrets
from qualification.core.command import Watch
from qualification.core.folder import Recorder
from qualification.core.session import LOG_FILE, Session
from qualification.history import stored
from qualification.io.hashing import sha256_file
from qualification.io.messages import InputError
from qualification.io.text import read_bytes
from qualification.resume import arms
from qualification.resume.config import Config
from qualification.resume.contract import contract_for
from qualification.resume.records import PHASE_FILE, START_FILE, TRACE_FILE, PhaseRecord, Snapshot, Start
from qualification.runs.executor import Executor
from qualification.runs.run import Run

MAX_REMEMBERED_BYTES = 64 << 20
MAX_STEPS_TO_SNAPSHOT_ALL = 12


class Crowded(Exception):
    """Two phases wanted the same port."""


class PhaseRunner:
    def __init__(self, config: Config, session: Session, out: Recorder, start: Start) -> None:
        self.config, self.session, self.out = config, session, out
        self.contract = contract_for(config, session.shared)
        preload = self.contract.preload if start.warm else ()
        self._executor = Executor(session, out, config.timeout, alone=start.one_at_a_time, preload=preload)
        # By content. Arms that agree write the same files, and one of many small values is slow to take apart.
        self._snapshots: dict[str, Path] = {}
        self._taking_apart = threading.Lock()
        out.record(START_FILE, start)

    def folder(self, arm: str) -> Path:
        return self.session.work / f"arm-{arm}"

    def folder_of(self, run: Run) -> Path:
        return self.folder(arms.arm_of(run))

    def read(self, out: Path, step: int) -> Checkpoint:
        """With the name of the arm's folder taken out of keys and text."""
        self.session.launcher.check()
        checkpoint = reader.read_all(self.contract.paths(out, step))
        self.session.launcher.check()
        leaves: dict[str, Leaf] = {}
        for key, leaf in layouts.without_padding(checkpoint.leaves, frameworks.layouts()).items():
            if isinstance(leaf, Scalar) and isinstance(leaf.value, str):
                leaf = Scalar(leaf.value.replace(out.name, "{arm}"))
            add(leaves, key.replace(out.name, "{arm}"), leaf)
        return dataclasses.replace(checkpoint, leaves=leaves)

    def run(self, run: Run, folder: Path | None = None, watch: Watch | None = None) -> bool:
        """In its arm's folder, unless another is given. Returns whether the command succeeded."""
        folder, record = folder or self.folder_of(run), self.out / run.name
        earlier_trace, _ = self._trace(folder)
        succeeded = self._execute(run, folder, watch=watch)
        phase = PhaseRecord(str(folder), self._executor.hash_seed(run.hash_seed), [])
        if succeeded:
            trace, error = self._trace(folder)
            if trace:
                record.write(TRACE_FILE, trace.removeprefix(earlier_trace).replace(folder.name.encode(), b"{arm}"))
            phase = self._with_snapshots(phase, folder, run.start, run.stop, record)
            phase = msgspec.structs.replace(phase, trace_error=error)
        record.record(PHASE_FILE, phase)
        return succeeded

    def observe(self, run: Run, folder: Path) -> bool:
        """Records its history in place of its checkpoints. Returns whether the observer saw it train."""
        return self._execute(run, folder, observe=True) and bool(stored.read(self.out.folder / run.name).ranks)

    def _execute(self, run: Run, folder: Path, observe: bool = False, watch: Watch | None = None) -> bool:
        status = self._executor.in_place(run, folder, observe, watch).status
        if (
            status
            and not self._executor.alone
            and exits.PORT_TAKEN.search((self.out.folder / run.name).bytes(LOG_FILE))
        ):
            raise Crowded
        return status == 0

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

    def _with_snapshots(self, phase: PhaseRecord, out: Path, start: int, stop: int, record: Recorder) -> PhaseRecord:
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
    plain = all(stat.S_ISREG(state.st_mode) for state in states)
    return paths if plain and sum(state.st_size for state in states) <= MAX_REMEMBERED_BYTES else []
