"""Warm starts for an observed command. Its first run shows what to import, and its later processes hand over."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Iterator

import msgspec

from qualification.core.session import Session
from qualification.history.journals import Journals, Program
from qualification.launch import warm
from qualification.probes.observer.settings import Settings, Warm
from qualification.runs import bootstrap
from qualification.runs.sandbox import Sandbox
from qualification.runs.workspace import WarmPlace

# All its other variables are those that the first run's trainer had.
_OF_A_WORKSPACE = ("QUALIFY_SANDBOX", "TMPDIR", "PWD")


class WarmInterpreters:
    """One for each of Python's hash seeds, started when it is first needed."""

    def __init__(
        self,
        session: Session,
        sandbox: Sandbox,
        trainer: Program,
        programs: dict[str, bool],
        stand_in: bool,
        running: contextlib.ExitStack,
    ):
        self._session = session
        self._sandbox = sandbox
        self._trainer = trainer
        self._programs = programs
        self._stand_in = stand_in
        self._running = running
        self._started: dict[str, tuple[Warm, WarmPlace]] = {}
        self._lock = threading.Lock()

    def for_hash_seed(self, seed: str) -> tuple[Warm, WarmPlace]:
        """What a run's observer and its sandbox need to know of it."""
        with self._lock:
            if seed not in self._started:
                self._started[seed] = self._start(seed)
            return self._started[seed]

    def _start(self, seed: str) -> tuple[Warm, WarmPlace]:
        """It has a workspace of its own, since an import may do anything."""
        session, trainer = self._session, self._trainer
        workspace = self._running.enter_context(self._sandbox.for_warm_interpreter())
        # The observer must be there before the imports. It learns each run's settings after the fork.
        settings = Settings(0, "first", stand_in=self._stand_in)
        observing = bootstrap.observing(settings, workspace.folder / "events", session.shared, 0)
        enclosed = workspace.enclose("imports", [trainer.python], self._sandbox.env)
        own_places = {name: value for name, value in enclosed.env.items() if name.startswith(_OF_A_WORKSPACE)}
        env = trainer.imported | observing | own_places | {"PYTHONHASHSEED": seed}
        python = dataclasses.replace(session.command(enclosed.argv, 0, cwd=workspace.cwd), env=env)
        # Some names in `sys.modules` are only aliases, and do not import.
        recipe = warm.Recipe(trainer.modules, required=False, started=trainer.started)
        address = self._running.enter_context(warm.started(session.launcher, python, recipe, workspace.temporary))
        return Warm(address, self._programs), WarmPlace(workspace.temporary, enclosed.state)


@contextlib.contextmanager
def learnt_from(
    first: Journals, session: Session, sandbox: Sandbox, stand_in: bool
) -> Iterator[WarmInterpreters | None]:
    """None if no later run could use one."""
    trainers = [trainer for trainer in first.trainers if trainer.program]
    trainer = min(trainers, key=lambda trainer: trainer.started.get("RANK", "0"), default=None)
    if not (session.warm and trainer and os.path.exists(trainer.python)):
        yield None
        return
    modules = list(dict.fromkeys([*trainer.modules, *first.imported[trainer.program]]))
    trainer = msgspec.structs.replace(trainer, modules=modules)
    # A launcher that imports torch in the same environment, such as torchrun, gains as much as the trainer.
    prefix = trainer.program.rpartition(":")[0]
    launchers = {name: False for name in first.importers if name.rpartition(":")[0] == prefix}
    with contextlib.ExitStack() as running:
        yield WarmInterpreters(session, sandbox, trainer, launchers | {trainer.program: True}, stand_in, running)
