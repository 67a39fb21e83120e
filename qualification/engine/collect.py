"""Runs the stages' collectors, which write raw files into a private folder."""

import contextlib
import dataclasses
import errno
import time
import traceback
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from qualification.core import exits
from qualification.core.findings import PASS
from qualification.core.folder import Recorder
from qualification.core.plan import Plan
from qualification.core.session import Session, Shell
from qualification.core.stage import Entry
from qualification.core.subject import Interpreter
from qualification.engine.judge import HARNESS_ERROR_FILE, WITHHELD_FILE, entry_folder, judge_stage
from qualification.evidence.manifest import STAGES_FOLDER
from qualification.io.messages import PlanError
from qualification.launch.local import LocalLauncher
from qualification.launch.warm import WarmPool
from qualification.stages import STAGES

INTERPRETER_SECONDS = 120


class Progress(Protocol):
    def started(self, label: str) -> None: ...

    def doing(self, label: str, detail: str, lasting: bool) -> None: ...

    def finished(self, label: str) -> None: ...


def inspect_interpreter(shell: Shell, out: Recorder) -> Interpreter:
    answer = shell.probe("interpreter", {}, INTERPRETER_SECONDS, out)
    if answer is None and shell.subject.env.get("LD_PRELOAD"):  # A broken hook is for `native` to explain.
        answer = shell.probe("interpreter", {}, INTERPRETER_SECONDS, out, {"LD_PRELOAD": ""})
    try:
        return msgspec.convert(answer, Interpreter)
    except msgspec.ValidationError:
        said = exits.last_lines(out.folder, 1) or "it gave no answer"
        raise PlanError(
            f"{shell.subject.python} does not work as Python 3.9 or later: {out.redact.text(said)}"
        ) from None


@dataclass
class Collection:
    plan: Plan
    session: Session
    out: Recorder
    progress: Progress
    launcher: LocalLauncher
    cold: bool
    strict: bool
    seconds: dict[str, float] = field(default_factory=dict)
    finished: list[tuple[str, Entry]] = field(default_factory=list)

    def run(self, stages: Sequence[str]) -> None:
        for stage in stages:
            started = time.monotonic()
            if doubted := self._doubted(stage, self.seconds):
                for entry in self.plan.entries(stage):
                    (self.out / entry_folder(stage, entry)).record(WITHHELD_FILE, doubted)
                continue
            with contextlib.closing(WarmPool(self.launcher, self.session.work / "warm")) as warm:
                self._stage(stage, dataclasses.replace(self.session, warm=None if self.cold else warm))
            self.seconds[stage] = round(time.monotonic() - started, 2)

    def _doubted(self, stage: str, done: Iterable[str]) -> list[str]:
        """The stages that had to pass before this one, and did not."""
        needed = [name for name in done if STAGES[name].group in STAGES[stage].after]
        return [own for own in needed if judge_stage(self.out.folder, self.plan, own, self.strict).verdict is not PASS]

    def _stage(self, stage: str, session: Session) -> None:
        # Collectors run off the main thread, so that an interrupt finds it waiting here and can cancel them all.
        pool = ThreadPoolExecutor(2 * self.launcher.jobs if STAGES[stage].concurrent else 1)
        try:
            list(pool.map(lambda entry: self._entry(stage, entry, session), self.plan.entries(stage)))
        except BaseException:
            self.launcher.cancel()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _entry(self, stage: str, entry: Entry, session: Session) -> None:
        out = self.out / (place := entry_folder(stage, entry))
        label = stage if entry.name == stage else f"{stage} {out.redact.text(entry.name)}"

        def say(detail: str) -> None:
            self.progress.doing(label, out.redact.text(detail), STAGES[stage].narrates)

        own = dataclasses.replace(session, work=session.work / place.removeprefix(f"{STAGES_FOLDER}/"), say=say)
        self.launcher.check()
        self.progress.started(label)
        try:
            STAGES[stage].collect(entry, own, out)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            out.write(HARNESS_ERROR_FILE, traceback.format_exc().encode(errors="replace"))
        self.finished.append((stage, entry))
        self.progress.finished(label)
