"""Warm starts for an observed command. Its first run shows what to import, and its later processes hand over."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Iterator

from qualification.core.session import Session
from qualification.history.journals import Journals, Program
from qualification.launch import warm
from qualification.probes.observer.settings import Settings, Warm
from qualification.runs import bootstrap


class WarmInterpreters:
    """One for each of Python's hash seeds, started when it is first needed."""

    def __init__(self, session: Session, trainer: Program, programs: dict[str, bool], running: contextlib.ExitStack):
        self._session = session
        self._trainer = trainer
        self._programs = programs
        self._running = running
        self._started: dict[str, Warm] = {}
        self._lock = threading.Lock()

    def for_hash_seed(self, seed: str) -> Warm:
        with self._lock:
            if seed not in self._started:
                self._started[seed] = Warm(self._start(seed), self._programs)
            return self._started[seed]

    def _start(self, seed: str) -> str:
        session, trainer, folder = self._session, self._trainer, self._session.scratch()
        # The observer must be there before the imports. It learns each run's settings after the fork.
        observing = bootstrap.observing(Settings(0, "first"), folder / "events", session.shared, 0)
        env = trainer.imported | observing | {"PYTHONHASHSEED": seed}
        python = dataclasses.replace(session.command([trainer.python], 0, cwd=folder), env=env)
        # Some names in `sys.modules` are only aliases, and do not import.
        recipe = warm.Recipe(trainer.modules, required=False, started=trainer.started)
        return self._running.enter_context(warm.started(session.launcher, python, recipe))


@contextlib.contextmanager
def learnt_from(first: Journals, session: Session) -> Iterator[WarmInterpreters | None]:
    """None if no later run could use one."""
    trainers = [trainer for trainer in first.trainers if trainer.program]
    trainer = min(trainers, key=lambda trainer: trainer.started.get("RANK", "0"), default=None)
    if not (session.warm and trainer and os.path.exists(trainer.python)):
        yield None
        return
    # A launcher that imports torch in the same environment, such as torchrun, gains as much as the trainer.
    prefix = trainer.program.rpartition(":")[0]
    launchers = {name: False for name in first.importers if name.rpartition(":")[0] == prefix}
    with contextlib.ExitStack() as running:
        yield WarmInterpreters(session, trainer, launchers | {trainer.program: True}, running)
