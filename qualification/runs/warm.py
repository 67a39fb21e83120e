"""Warm starts for an observed command. Its first run shows what to import, and its later processes hand over."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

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
# To follow one of these would only waste a core, since the trainer that it starts has other variables.
_LAUNCHERS = ("torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate", "deepspeed")


@dataclasses.dataclass
class _Interpreter:
    address: str
    place: WarmPlace
    listed: Path
    """It imports the modules that are written here, one to a line, until an empty line."""

    def add(self, modules: Iterable[str]) -> None:
        with self.listed.open("a") as file:
            file.writelines(f"{module}\n" for module in modules)

    def finish(self, modules: Sequence[str]) -> None:
        self.add([*modules, ""])


def _start(
    session: Session, sandbox: Sandbox, trainer: Program, seed: str, stand_in: bool, running: contextlib.ExitStack
) -> _Interpreter:
    """It has a workspace of its own, since an import may do anything."""
    workspace = running.enter_context(sandbox.for_warm_interpreter())
    # The observer must be there before the imports. It learns each run's settings after the fork.
    settings = Settings(0, "first", stand_in=stand_in)
    observing = bootstrap.observing(settings, workspace.folder / "events", session.shared, 0)
    enclosed = workspace.enclose("imports", [trainer.python], sandbox.env)
    own_places = {name: value for name, value in enclosed.env.items() if name.startswith(_OF_A_WORKSPACE)}
    env = trainer.imported | observing | own_places | {"PYTHONHASHSEED": seed}
    python = dataclasses.replace(session.command(enclosed.argv, 0, cwd=workspace.cwd), env=env)
    (listed := workspace.folder / "modules").touch()
    # Some names in `sys.modules` are only aliases, and do not import.
    recipe = warm.Recipe((), required=False, started=trainer.started, listed=str(listed))
    address = running.enter_context(warm.started(session.launcher, python, recipe, workspace.temporary))
    return _Interpreter(address, WarmPlace(workspace.temporary, enclosed.state), listed)


def _identity(program: Program) -> tuple[object, ...]:
    return program.program, program.python, program.started, program.imported


class HeadStart:
    """Interpreters that import what the first run does while it is still going, on the cores that it leaves idle."""

    def __init__(self, session: Session, sandbox: Sandbox, seeds: Sequence[str]) -> None:
        self._session, self._sandbox = session, sandbox
        self._seeds = list(dict.fromkeys(seeds))[: session.launcher.jobs - 1] if session.warm else []
        self._running = contextlib.ExitStack()
        self._followed: Program | None = None
        self._interpreters: dict[str, _Interpreter] = {}
        self._told = 0

    def close(self) -> None:
        """It may then follow another run."""
        self._running.close()
        self._followed, self._interpreters, self._told = None, {}, 0

    def follow(self, first: Journals, stand_in: bool) -> None:
        """It is called again and again while that run is under way."""
        for program in first.started:
            is_launcher = program.program.rpartition(":")[2] in ("", *_LAUNCHERS)
            if self._followed or is_launcher or program.started.get("RANK", "0") != "0":
                continue
            self._followed = program
            for seed in self._seeds if os.path.exists(program.python) else ():
                self._interpreters[seed] = _start(self._session, self._sandbox, program, seed, stand_in, self._running)
        if self._followed:
            modules = list(first.imported[self._followed.program])
            for interpreter in self._interpreters.values():
                interpreter.add(modules[self._told :])
            self._told = len(modules)

    def for_trainer(self, trainer: Program) -> dict[str, _Interpreter]:
        """By hash seed. None is kept unless the process that was followed turned out to be this one."""
        if not self._followed or _identity(self._followed) != _identity(trainer):
            self.close()
        for interpreter in self._interpreters.values():
            interpreter.finish(trainer.modules)
        return dict(self._interpreters)


@dataclasses.dataclass
class WarmInterpreters:
    """One for each of Python's hash seeds, started when it is first needed."""

    session: Session
    sandbox: Sandbox
    trainer: Program
    programs: dict[str, bool]
    stand_in: bool
    running: contextlib.ExitStack
    started: dict[str, _Interpreter]
    _lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def for_hash_seed(self, seed: str) -> tuple[Warm, WarmPlace]:
        """What a run's observer and its sandbox need to know of it."""
        with self._lock:
            if seed not in self.started:
                self.started[seed] = _start(self.session, self.sandbox, self.trainer, seed, self.stand_in, self.running)
                self.started[seed].finish(self.trainer.modules)
            return Warm(self.started[seed].address, self.programs), self.started[seed].place


def learnt_from(
    first: Journals,
    session: Session,
    sandbox: Sandbox,
    stand_in: bool,
    head_start: HeadStart,
    running: contextlib.ExitStack,
) -> WarmInterpreters | None:
    """None if no later run could use one."""
    trainers = [trainer for trainer in first.trainers if trainer.program]
    trainer = min(trainers, key=lambda trainer: trainer.started.get("RANK", "0"), default=None)
    if not (session.warm and trainer and os.path.exists(trainer.python)):
        head_start.close()
        return None
    modules = list(dict.fromkeys([*trainer.modules, *first.imported[trainer.program]]))
    trainer = msgspec.structs.replace(trainer, modules=modules)
    # A launcher that imports torch in the same environment, such as torchrun, gains as much as the trainer.
    prefix = trainer.program.rpartition(":")[0]
    programs = {name: False for name in first.importers if name.rpartition(":")[0] == prefix} | {trainer.program: True}
    # What a warm program has started is ended with it, and `ray start` is there to leave a cluster behind.
    programs.pop(f"{prefix}:ray", None)
    return WarmInterpreters(session, sandbox, trainer, programs, stand_in, running, head_start.for_trainer(trainer))
