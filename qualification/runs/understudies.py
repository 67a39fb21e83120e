"""Interpreters that have done a trainer's imports, for the processes of later runs to hand their programs to."""

import contextlib
import dataclasses
import os
import secrets
import socket
import threading
from collections.abc import Iterator

import msgspec

from qualification.core.command import PROBES
from qualification.core.session import Session
from qualification.history.journals import Journals, Program
from qualification.probes.observer.settings import Settings, Warm
from qualification.runs import entering


class Understudies:
    """One for each of Python's hash seeds, started when it is first needed."""

    def __init__(self, session: Session, trainer: Program, programs: dict[str, bool], running: contextlib.ExitStack):
        self._session, self._trainer, self._programs, self._running = session, trainer, programs, running
        self._started: dict[str, Warm] = {}
        self._lock = threading.Lock()

    def for_hash_seed(self, seed: str) -> Warm:
        with self._lock:
            if seed not in self._started:
                self._started[seed] = Warm(self._start(seed), self._programs)
            return self._started[seed]

    def _start(self, seed: str) -> str:
        session, trainer, folder = self._session, self._trainer, self._session.scratch()
        recipe = folder / "recipe.json"
        recipe.touch(0o600)
        recipe.write_bytes(msgspec.json.encode(trainer))
        ours = entering.environment(Settings(0, "first"), folder / "records", session.shared, {}, 0)
        env = trainer.imported | {"PYTHONHASHSEED": seed} | {k: v for k, v in ours.items() if k != "PYTHONPATH"}
        # An address outside the file system can be reached from each run's own view of the disk.
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address := f"\0qualify-{secrets.token_hex(16)}")
            listener.listen()
            argv = [trainer.python, str(PROBES / "understudy.py"), str(listener.fileno()), str(recipe)]
            command = dataclasses.replace(session.command(argv, 0, cwd=folder), env=env, timeout=None)
            self._running.enter_context(session.launcher.started(command, [listener.fileno()]))
        return address


@contextlib.contextmanager
def learnt(session: Session, first: Journals) -> Iterator[Understudies | None]:
    """From what the first run's processes imported. None if no later run could use one."""
    trainers = sorted((own for own in first.trainers if own.program), key=lambda own: own.started.get("RANK", "0"))
    with contextlib.ExitStack() as running:
        if not (session.warm and trainers and os.path.exists(trainers[0].python)):
            yield None
            return
        home = trainers[0].program.rpartition(":")[0]
        programs = {name: False for name in first.importers if name.rpartition(":")[0] == home}
        yield Understudies(session, trainers[0], programs | {trainers[0].program: True}, running)
