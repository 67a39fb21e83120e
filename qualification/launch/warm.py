"""Warm starts: Python programs forked from an interpreter that has done the slow imports (probes/warm_interpreter.py)."""

import contextlib
import dataclasses
import json
import os
import secrets
import socket
import tempfile
import threading
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

import msgspec

from qualification.core.command import OBSERVER_VARIABLE, PROBES, Command, Exit, Launcher, NotWarm
from qualification.launch.local import LocalLauncher

_LONGEST_ADDRESS = 107
_HARMLESS_FLAGS = ("-u", "-B", "-s", "-E", "-O", "-OO")


class Recipe(msgspec.Struct, frozen=True):
    """What a warm interpreter is to import."""

    modules: Sequence[str]
    required: bool
    """If one does not import, nothing may be forked."""
    first_on_path: str | None = None
    """The program's folder, if the modules may come from there."""
    started: dict[str, str] = {}
    """The variables that the program is expected to start with."""
    listed: str = ""
    """A file that names further modules, and may still be growing. An empty line ends it."""


def _listen(listener: socket.socket, folder: Path | None) -> str:
    address = f"{folder}/warm" if folder else f"\0qualify-{secrets.token_hex(16)}"
    if len(os.fsencode(address)) > _LONGEST_ADDRESS:  # Callers that cannot reach the other kind start cold.
        return _listen(listener, None)
    listener.bind(address)
    listener.listen()
    return address


@contextlib.contextmanager
def started(launcher: Launcher, python: Command, recipe: Recipe, folder: Path | None = None) -> Iterator[str]:
    """Starts a warm interpreter, and yields its address at once. A caller waits there until the imports are done.

    `python` is the interpreter with its flags. It needs no deadline, since each caller has one. It listens in
    `folder`, if it has callers with a network of their own, and otherwise outside the file system.
    """
    python.log.parent.mkdir(parents=True, exist_ok=True)
    # The file is private, since variables may be secret.
    with tempfile.NamedTemporaryFile(dir=python.log.parent) as file, socket.socket(socket.AF_UNIX) as listener:
        file.write(msgspec.json.encode(recipe))
        file.flush()
        address = _listen(listener, folder)
        argv = [*python.argv, str(PROBES / "warm_interpreter.py"), str(listener.fileno()), file.name]
        with launcher.started(dataclasses.replace(python, argv=argv, timeout=None), [listener.fileno()]):
            listener.close()  # So that a caller is refused if the interpreter dies.
            yield address


def _split(command: Command, python: str) -> tuple[list[str], list[str], str]:
    """The interpreter's flags, the program with its arguments, and what Python would put first on the path."""
    if command.argv[0] != python:
        raise NotWarm("the command does not start with {python}")
    flags, program = [], list(command.argv[1:])
    while program and program[0] in _HARMLESS_FLAGS:
        flags.append(program.pop(0))
    if len(program) > 1 and program[0] in ("-m", "-c"):
        return flags, program, os.path.realpath(command.cwd) if program[0] == "-m" else ""
    if program and program[0].endswith(".py") and not program[0].startswith("-"):
        return flags, program, os.path.dirname(os.path.realpath(command.cwd / program[0]))
    raise NotWarm("the command is not a plain script, -m or -c")


def _connect(line: socket.socket, address: str, timeout: float | None) -> str:
    """Waits for the interpreter's offer. Returns why it cannot be used, or nothing."""
    line.settimeout(timeout)
    try:
        line.connect(address)
        with line.makefile("rb") as answers:
            return str(json.loads(answers.readline())["obstacle"])
    except TimeoutError:
        return "the preloaded modules did not import in time"
    except (OSError, ValueError):
        return "the interpreter died while importing the preloaded modules"


@dataclasses.dataclass
class _Interpreter:
    starting: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    address: str = ""
    obstacle: str = ""


class WarmPool:
    """For plain commands whose imports are listed: one interpreter for each distinct environment and list."""

    def __init__(self, launcher: LocalLauncher, logs: Path) -> None:
        self._launcher = launcher
        self._logs = logs
        self._interpreters: dict[Hashable, _Interpreter] = {}
        self._lock = threading.Lock()
        self._running = contextlib.ExitStack()

    def close(self) -> None:
        self._running.close()
        self._interpreters.clear()

    def run(self, command: Command, python: str, modules: Sequence[str], *, alone: bool = False) -> Exit:
        flags, program, first_on_path = _split(command, python)
        recipe = Recipe(tuple(modules), required=True, first_on_path=first_on_path)
        address = self._address(dataclasses.replace(command, argv=[python, *flags], watch=None), recipe)
        with self._launcher.slot(alone), socket.socket(socket.AF_UNIX) as line:
            self._raise_if(_connect(line, address, command.timeout))
            with self._launcher.holding(line):
                with contextlib.suppress(OSError):  # `send` fails too then, and knows whether the run was cancelled.
                    line.sendall(b"!")  # It comes with no descriptors, since the keeper opens the log.
                self._launcher.send(line, command, program)
                ended = self._launcher.wait(line, command, warm=True)
        if (late := Path(f"{command.log}.late")).exists():
            names = late.read_text()
            late.unlink()
            raise NotWarm(f"the program sets {names} itself, too late for a preloaded library; set it in subject.env")
        return ended

    def _address(self, python: Command, recipe: Recipe) -> str:
        """Of the interpreter for this command, which is started if it is the first of its kind."""
        # Observed runs can share an interpreter, though each has another folder for its events.
        variables = frozenset((name, name == OBSERVER_VARIABLE or value) for name, value in python.env.items())
        key = (*python.argv, python.cwd, variables, recipe.first_on_path, recipe.modules)
        with self._lock:
            interpreter = self._interpreters.setdefault(key, _Interpreter())
        with interpreter.starting:
            if not interpreter.address:
                python = dataclasses.replace(python, log=self._logs / f"{id(interpreter):x}.log")
                with self._launcher.slot(), socket.socket(socket.AF_UNIX) as line:  # The imports take a core.
                    with self._lock:
                        interpreter.address = self._running.enter_context(started(self._launcher, python, recipe))
                    interpreter.obstacle = _connect(line, interpreter.address, python.timeout)
        self._raise_if(interpreter.obstacle)
        return interpreter.address

    def _raise_if(self, obstacle: str) -> None:
        self._launcher.check()  # Cancelling ends the interpreter too, and that is no reason to start cold.
        if obstacle:
            raise NotWarm(obstacle)
