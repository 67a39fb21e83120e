"""Runs an entry's arms, each in a workspace of its own, and tells each finding as soon as it is known."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from qualification.checks import layout
from qualification.core import exits
from qualification.core.chains import Chain
from qualification.core.findings import FAIL, WARN
from qualification.core.folder import Recorder
from qualification.core.session import LOG_FILE, Session
from qualification.core.subject import find_python
from qualification.history.records import Observed
from qualification.probes.observer.settings import Variation
from qualification.runs.understudies import Understudies
from qualification.training import phases, workspace
from qualification.training.config import Config, Twin, on_interpreter
from qualification.training.judge import judge
from qualification.training.phases import Phase
from qualification.training.workspace import Workspace

Task = Callable[[], object]
# Python's hash seeds: of the first run and of each that saves, and of all others.
FIRST_HASHES, OTHER_HASHES = "1", "2"


@dataclass
class Arms:
    config: Config
    session: Session
    out: Recorder
    layered: bool
    hidden: list[Path] = field(default_factory=list)
    alone: bool = True
    first: Workspace | None = None
    understudies: Understudies | None = None
    program: str = ""
    """That of the processes which train."""
    patience: float | None = None
    """For a run that qualify has changed, and that may therefore hang."""
    _told: set[tuple[str, str]] = field(default_factory=set)
    _telling: threading.Lock = field(default_factory=threading.Lock)

    @property
    def command(self) -> tuple[str, ...]:
        return self.config.commands(self.session.shared)[0]

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Workspace]:
        with workspace.opened(self.session, self.layered) as own:
            if self.first:
                own.take_downloads(self.first)
            yield own

    def phase(self, vary: Variation | None = None, **changes: Any) -> Phase:
        usual = {"argv": self.command, "updates": self.config.updates, "hash_seed": OTHER_HASHES, "hidden": self.hidden}
        usual |= {"alone": self.alone, "understudies": self.understudies}
        usual |= {"vary": replace(vary, program=self.program), "timeout": self.patience} if vary else {}
        return Phase(**usual | changes)  # type: ignore[arg-type]

    def unbroken(self, name: str, vary: Variation | None = None, **changes: Any) -> Observed:
        with self.workspace() as own:
            return phases.run(self.config, self.phase(vary, **changes), own, self.out, name)[0]

    def twin(self, name: str, twin: Twin) -> None:
        """It starts cold, since it may import other things or set its libraries up otherwise."""
        python = find_python(twin.python, self.session.base) if twin.python else ""
        argv = on_interpreter(twin.command or self.command, self.session.subject.python, python)
        self.unbroken(name, argv=argv, twin=True, python=python, env=twin.env, understudies=None)

    def split(self, chain: Chain, updates: int, vary: Variation | None = None, replays: bool = False) -> None:
        with self.workspace() as own:
            for start, stop in zip((0, *chain), (*chain, updates), strict=True):
                changes: dict[str, Any] = {"updates": stop - start, "then_resumed": stop in chain}
                if start:  # State that was not saved must show, so the new process has other seeds.
                    changes |= {"resumed": True, "hidden": (), "seed": "first" if replays else f"after {start}"}
                    changes |= {} if vary else {"argv": self.config.commands(self.session.shared)[1]}
                else:
                    changes |= {"hash_seed": FIRST_HASHES}
                varied = vary and replace(vary, resume_after=start, save_after=stop if stop in chain else 0)
                name = layout.phase_name(chain, start, layout.DERIVED if vary else "")
                if not phases.run(self.config, self.phase(varied, **changes), own, self.out, name)[0].stopped:
                    return

    def run_all(self, tasks: Sequence[Task]) -> None:
        def run(task: Task) -> None:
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

    def tell(self) -> None:
        with self._telling:
            for finding in judge(self.config, self.out.folder).findings:
                if finding.verdict in (FAIL, WARN) and (key := (finding.rule, finding.where)) not in self._told:
                    self._told.add(key)
                    self.session.found(finding)
                    self.session.say(f"found {finding.rule}: {finding.message}")
