"""Warm starts: Python commands forked from an interpreter that has done the slow imports (probes/forkserver.py)."""

import contextlib
import dataclasses
import os
import socket
import threading
from collections.abc import Hashable, Sequence
from pathlib import Path

from qualification.core.command import OBSERVER_VARIABLE, PROBES, Command, Exit, NotWarm
from qualification.launch.local import LocalLauncher

_HARMLESS_FLAGS = ("-u", "-B", "-s", "-E", "-O", "-OO")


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


class _Server:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.control: socket.socket | None = None
        self.obstacle = ""


class WarmPool:
    """One interpreter for each distinct environment and list of modules, started when it is first needed."""

    def __init__(self, launcher: LocalLauncher, logs: Path) -> None:
        self._launcher = launcher
        self._logs = logs
        self._servers: dict[Hashable, _Server] = {}
        self._lock = threading.Lock()
        self._running = contextlib.ExitStack()

    def close(self) -> None:
        self._running.close()
        self._servers.clear()

    def run(self, command: Command, python: str, modules: Sequence[str], *, alone: bool = False) -> Exit:
        flags, program, path_entry = _split(command, python)
        fixed = frozenset(item for item in command.env.items() if item[0] != OBSERVER_VARIABLE)
        key = (python, *flags, path_entry, command.cwd, tuple(modules), fixed)
        with self._lock:
            server = self._servers.setdefault(key, _Server())
        with server.lock:
            if not server.control and not server.obstacle:
                self._start(server, command, [python, *flags], [path_entry, *modules])
        if server.obstacle or not server.control:
            raise NotWarm(server.obstacle)
        with self._launcher.slot(alone), self._launcher.lifeline() as (ours, theirs):
            with server.lock:
                socket.send_fds(server.control, [b"!"], [theirs.fileno()])
            theirs.close()
            self._launcher.send(ours, command, program)
            record = self._launcher.wait(ours, command, warm=True)
        late = Path(f"{command.log}.late")
        if late.exists():
            names = late.read_text()
            late.unlink()
            raise NotWarm(f"the program sets {names} itself, too late for a preloaded library; set it in subject.env")
        return record

    def _start(self, server: _Server, command: Command, interpreter: list[str], arguments: list[str]) -> None:
        ours, theirs = socket.socketpair()
        argv = [*interpreter, str(PROBES / "forkserver.py"), str(theirs.fileno()), *arguments]
        # It needs no deadline of its own: the imports have one below, and it ends with the stage.
        serve = dataclasses.replace(
            command, argv=argv, timeout=None, watch=None, log=self._logs / f"{id(server):x}.log"
        )
        with self._launcher.slot():
            with theirs, self._lock:
                self._running.enter_context(ours)
                self._running.enter_context(self._launcher.started(serve, [theirs.fileno()]))
            ours.settimeout(command.timeout)
            try:
                with ours.makefile("rb") as file:
                    answer = file.readline().decode()
            except OSError:
                answer = "the preloaded modules did not import in time"
        self._launcher.check()
        server.obstacle = answer.strip() if answer else "the interpreter died while importing the preloaded modules"
        server.control = None if server.obstacle else ours
