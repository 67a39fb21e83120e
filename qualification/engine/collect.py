"""Runs the stages' collectors, which write raw files into a private folder."""

import contextlib
import dataclasses
import errno
import functools
import time
import traceback
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from qualification.core import exits
from qualification.core.findings import PASS, Finding
from qualification.core.folder import Recorder
from qualification.core.plan import Plan
from qualification.core.session import Advance, Session, Shell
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

    def advanced(self, label: str, advance: Advance) -> None: ...

    def finished(self, label: str) -> None: ...


class Silent:
    def started(self, label: str) -> None: ...

    def doing(self, label: str, detail: str, lasting: bool) -> None: ...

    def advanced(self, label: str, advance: Advance) -> None: ...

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
    only: str = ""
    """The name of the one entry to run, if not all."""
    finished: list[tuple[str, Entry]] = field(default_factory=list)
    early: list[tuple[str, Entry, Finding]] = field(default_factory=list)
    """What entries found before they ended."""
    _spans: dict[str, list[float]] = field(default_factory=dict)

    @property
    def seconds(self) -> dict[str, float]:
        return {stage: round(max(times) - min(times), 2) for stage, times in self._spans.items()}

    def run(self, stages: Sequence[str]) -> None:
        """Stages go in order. Entries that need nothing of the others' fill the cores that those leave idle."""
        # Collectors run off the main thread, so that an interrupt finds it waiting here and can cancel them all.
        with contextlib.ExitStack() as stack:
            stack.enter_context(beside := ThreadPoolExecutor(2 * self.launcher.jobs))
            shared = self._warm(stack, "beside")
            try:
                early = [(stage, entry) for stage in stages for entry in self._entries(stage) if entry.independent]
                running = [beside.submit(self._entry, stage, entry, shared) for stage, entry in reversed(early)]
                for number, stage in enumerate(stages):
                    if STAGES[stage].waits or STAGES[stage].after:
                        for future in running:
                            future.result()
                    if doubted := self._doubted(stage, stages[:number]):
                        for entry in self._entries(stage):
                            (self.out / entry_folder(stage, entry)).record(WITHHELD_FILE, doubted)
                    else:
                        self._stage(stage, [entry for entry in self._entries(stage) if not entry.independent])
                for future in running:
                    future.result()
            except BaseException:
                self.launcher.cancel()
                beside.shutdown(cancel_futures=True)
                raise

    def _entries(self, stage: str) -> list[Entry]:
        return [entry for entry in self.plan.entries(stage) if self.only in ("", entry.name)]

    def _warm(self, stack: contextlib.ExitStack, name: str) -> Session:
        warm = stack.enter_context(contextlib.closing(WarmPool(self.launcher, self.session.work / "warm" / name)))
        return dataclasses.replace(self.session, warm=None if self.cold else warm)

    def _doubted(self, stage: str, done: Iterable[str]) -> list[str]:
        """The stages that had to pass before this one, and did not."""
        needed = [name for name in done if STAGES[name].group in STAGES[stage].after]
        return [
            earlier
            for earlier in needed
            if judge_stage(self.out.folder, self.plan, earlier, self.strict).verdict is not PASS
        ]

    def _stage(self, stage: str, entries: Sequence[Entry]) -> None:
        with contextlib.ExitStack() as stack:
            session = self._warm(stack, stage)
            pool = ThreadPoolExecutor(2 * self.launcher.jobs if STAGES[stage].concurrent else 1)
            stack.callback(pool.shutdown, cancel_futures=True)
            try:
                list(pool.map(lambda entry: self._entry(stage, entry, session), entries))
            except BaseException:
                self.launcher.cancel()
                raise

    def _entry(self, stage: str, entry: Entry, session: Session) -> None:
        out = self.out / (place := entry_folder(stage, entry))
        label = stage if entry.name == stage else f"{stage} {out.redact.text(entry.name)}"

        def say(detail: str) -> None:
            self.progress.doing(label, out.redact.text(detail), STAGES[stage].narrates)

        def found(finding: Finding) -> None:
            self.early.append((stage, entry, finding))

        work = session.work / place.removeprefix(f"{STAGES_FOLDER}/")
        advance = functools.partial(self.progress.advanced, label)
        entry_session = dataclasses.replace(session, work=work, say=say, advance=advance, found=found)
        self.launcher.check()
        self.progress.started(label)
        self._spans.setdefault(stage, []).append(time.monotonic())
        try:
            STAGES[stage].collect(entry, entry_session, out)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            out.write(HARNESS_ERROR_FILE, traceback.format_exc().encode(errors="replace"))
        self._spans[stage].append(time.monotonic())
        self.finished.append((stage, entry))
        self.progress.finished(label)
