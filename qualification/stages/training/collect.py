"""Runs the command unbroken, then its control and its resumes, and tells each finding as soon as it is known."""

import contextlib
import shlex
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from qualification.core import exits, reference
from qualification.core.chains import Chain
from qualification.core.findings import FAIL, WARN
from qualification.core.folder import Recorder
from qualification.core.session import LOG_FILE, Session
from qualification.core.subject import Subject, find_python
from qualification.io import placeholders
from qualification.observation.records import Observed
from qualification.stages.training import leftovers, phases, records, splits, workspace
from qualification.stages.training.config import Config, Twin, on_interpreter, with_another_seed
from qualification.stages.training.endings import ending
from qualification.stages.training.judge import judge
from qualification.stages.training.phases import Phase
from qualification.stages.training.records import CONTINUOUS, CONTROL, NUDGED, OTHER_SEED, TWIN_BASE, Setup
from qualification.stages.training.workspace import Workspace

# Arms run side by side only if each is one process, on the CPU, with a model smaller than this.
SMALL_MODEL_BYTES = 200 << 20


def describe(config: Config, subject: Subject) -> list[str]:
    values = {"python": subject.python, "out": "<work>/out"}
    command, resume = (shlex.join(placeholders.fill_all(own, values)) for own in config.commands(Path("<work>")))
    lines = [f"{name}, for {config.updates} updates: {command}" for name in (CONTINUOUS, CONTROL)]
    for name, twin in config.twins.items():
        own = values | {"python": twin.python or subject.python}
        lines.append(
            f"{name}: {shlex.join(placeholders.fill_all(twin.command or config.commands(Path('<work>'))[0], own))}"
        )
    return lines + ([f"after some of its saves: {resume}"] if config.resumes else [])


def check_inputs(config: Config, base: Path) -> None:
    for twin in (twin for twin in config.same if twin.python):
        find_python(twin.python, base)


@dataclass
class _Arms:
    config: Config
    session: Session
    out: Recorder
    layered: bool
    hidden: list[Path] = field(default_factory=list)
    alone: bool = True
    first: Workspace | None = None
    _told: set[tuple[str, str]] = field(default_factory=set)
    _telling: threading.Lock = field(default_factory=threading.Lock)

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Workspace]:
        with workspace.opened(self.session, self.layered) as own:
            if self.first:
                own.take_downloads(self.first)
            yield own

    def unbroken(self, name: str, argv: tuple[str, ...], **changes: Any) -> Observed:
        phase = Phase(argv, self.config.updates, hidden=self.hidden, alone=self.alone, **changes)
        with self.workspace() as own:
            return phases.run(self.config, phase, own, self.out, name)[0]

    def twin(self, name: str, twin: Twin) -> None:
        argv = twin.command or self.config.commands(self.session.shared)[0]
        python = find_python(twin.python, self.session.base) if twin.python else ""
        self.unbroken(
            name, on_interpreter(argv, self.session.subject.python, python), twin=True, python=python, env=twin.env
        )

    def split(self, chain: Chain) -> None:
        command, resume = self.config.commands(self.session.shared)
        with self.workspace() as own:
            for start, stop in zip((0, *chain), (*chain, self.config.updates), strict=True):
                shared: dict[str, Any] = {"then_resumed": stop in chain, "alone": self.alone}
                phase = Phase(command, stop, "first", "1", self.hidden, **shared)
                if start:  # State that was not saved must show, so the new process has other seeds.
                    phase = Phase(resume, stop - start, f"after {start}", "2", (), **shared)
                if not phases.run(self.config, phase, own, self.out, records.phase_name(chain, start))[0].stopped:
                    return

    def run_all(self, tasks: Sequence[Callable[[], object]]) -> None:
        def run(task: Callable[[], object]) -> None:
            task()
            if self.alone or not self._crowded():
                self.tell()

        with ThreadPoolExecutor(1 if self.alone else self.session.launcher.jobs) as pool:
            list(pool.map(run, tasks))
        if not self.alone and self._crowded():
            self.session.say("two runs wanted the same port; starting them again, one at a time")
            self.alone = True
            self.run_all(tasks)

    def _crowded(self) -> bool:
        return any(exits.PORT_TAKEN.search(log.read_bytes()) for log in self.out.path.rglob(LOG_FILE))

    def went_well(self) -> bool:
        return not ending(self.out.folder, CONTINUOUS)[1]

    def tell(self) -> None:
        with self._telling:
            for finding in judge(self.config, self.out.folder).findings:
                if finding.verdict in (FAIL, WARN) and (key := (finding.rule, finding.where)) not in self._told:
                    self._told.add(key)
                    self.session.say(self.out.redact.text(f"found {finding.rule}: {finding.message}"))


def collect(config: Config, session: Session, out: Recorder) -> None:
    if config.reference:
        reference.stage(session.shared)
    command, _ = config.commands(session.shared)
    arms = _Arms(config, session, out, config.isolation == "auto" and workspace.can_layer(session))
    arms.alone = not config.reference  # Nothing is known yet of what another command needs.
    with arms.workspace() as first:
        truth, journals = phases.run(config, Phase(command, config.updates, alone=arms.alone), first, out, CONTINUOUS)
        arms.first, went_well = first, arms.went_well()
        arms.hidden = leftovers.find(first, journals, truth, command)
        if arms.hidden:
            session.say("an earlier run's checkpoints are there; starting again with them hidden")
            truth = arms.unbroken(CONTINUOUS, command)
            if went_well and not arms.went_well():  # They were its inputs after all.
                arms.hidden = []
                truth = arms.unbroken(CONTINUOUS, command)
        went_well = arms.went_well()
        chains = splits.choose(truth, config.chains) if config.resumes and went_well else []
        reseeded = with_another_seed(command) if config.derive and went_well else None
        out.record(records.SETUP_FILE, Setup(arms.layered, list(map(str, arms.hidden)), chains, bool(reseeded)))
        arms.tell()
        if went_well:
            arms.alone &= not _is_small(truth)
            tasks: list[Callable[[], object]] = [partial(arms.unbroken, CONTROL, command, hash_seed="2")]
            tasks += [partial(arms.split, chain) for chain in chains]
            tasks += [partial(arms.unbroken, OTHER_SEED, reseeded)] if reseeded else []
            if config.same:
                tasks += [
                    partial(arms.unbroken, own, command, twin=True, nudge=own == NUDGED) for own in (TWIN_BASE, NUDGED)
                ]
                tasks += [partial(arms.twin, name, twin) for name, twin in config.twins.items()]
            arms.run_all(tasks)


def _is_small(run: Observed) -> bool:
    rank, *others = run.ranks
    simple = not others and rank.rank is None and rank.device == "cpu"
    return simple and sum(parameter.bytes for parameter in rank.parameters) < SMALL_MODEL_BYTES
