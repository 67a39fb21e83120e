"""Runs commands on this host, each under its own keeper (probes/keeper.py), a limited number at a time."""

import contextlib
import json
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence

import msgspec

from qualification.core.command import PROBES, Cancelled, Command, Exit

# How long a keeper may take to end its processes and answer, beyond the command's own deadline.
KEEPER_SECONDS = 30.0
POLL_SECONDS = 0.05


class LocalLauncher:
    def __init__(self, jobs: int) -> None:
        self.jobs = jobs
        self._free = jobs
        self._change = threading.Condition()
        self._lifelines: set[socket.socket] = set()
        self._cancelled = False

    def run(self, command: Command, *, alone: bool = False, until: Callable[[], bool] | None = None) -> Exit:
        """`until` is asked from time to time, and ends the command by being true."""
        with self.slot(alone), self.started(command) as lifeline:
            while until and not select.select([lifeline], [], [], POLL_SECONDS)[0]:
                if until():
                    lifeline.shutdown(socket.SHUT_WR)
                    break
            return self.wait(lifeline, command)

    def allow(self, jobs: int) -> None:
        """At least this many commands at a time, from now on."""
        with self._change:
            self._free += max(jobs - self.jobs, 0)
            self.jobs = max(jobs, self.jobs)

    def cancel(self) -> None:
        """Ends every command. Their callers, and any later ones, get Cancelled."""
        with self._change:
            self._cancelled = True
            for lifeline in self._lifelines:
                with contextlib.suppress(OSError):
                    lifeline.shutdown(socket.SHUT_WR)
            self._change.notify_all()

    def check(self) -> None:
        if self._cancelled:
            raise Cancelled

    @contextlib.contextmanager
    def slot(self, alone: bool = False) -> Iterator[None]:
        needed = self.jobs if alone else 1
        with self._change:
            self._change.wait_for(lambda: self._cancelled or self._free >= needed)
            self.check()
            self._free -= needed
        try:
            yield
        finally:
            with self._change:
                self._free += needed
                self._change.notify_all()

    @contextlib.contextmanager
    def holding(self, lifeline: socket.socket) -> Iterator[None]:
        """Lets `cancel` end the keeper at the other end. On leaving, waits until that has ended all that it started."""
        try:
            with self._change:
                self.check()
                self._lifelines.add(lifeline)
            yield
        finally:
            with contextlib.suppress(OSError):
                lifeline.shutdown(socket.SHUT_WR)
                lifeline.settimeout(KEEPER_SECONDS)
                lifeline.recv(1)
            with self._change:
                self._lifelines.discard(lifeline)

    @contextlib.contextmanager
    def started(self, command: Command, descriptors: Sequence[int] = ()) -> Iterator[socket.socket]:
        lifeline, keepers_end = socket.socketpair()
        with lifeline:
            with keepers_end:
                keeper = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-B", str(PROBES / "keeper.py")],
                    stdin=keepers_end.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=descriptors,
                    start_new_session=True,
                )
            try:
                with self.holding(lifeline):
                    self.send(lifeline, command, command.argv, descriptors)
                    yield lifeline
            finally:
                keeper.kill()
                keeper.wait()

    def send(
        self, lifeline: socket.socket, command: Command, argv: Sequence[str], descriptors: Sequence[int] = ()
    ) -> None:
        command.log.parent.mkdir(parents=True, exist_ok=True)
        command.log.write_bytes(b"")
        request = {
            "argv": list(argv),
            "cwd": str(command.cwd),
            "env": dict(command.env),
            "timeout": command.timeout,
            "log": str(command.log),
            "descriptors": list(descriptors),
            "watch": msgspec.to_builtins(command.watch),
        }
        try:
            lifeline.sendall(json.dumps(request).encode() + b"\n")
        finally:
            self.check()

    def wait(self, lifeline: socket.socket, command: Command, *, warm: bool = False) -> Exit:
        lifeline.settimeout(None if command.timeout is None else command.timeout + KEEPER_SECONDS)
        answer = {"status": None, "seconds": 0.0}
        with contextlib.suppress(OSError, ValueError), lifeline.makefile("rb") as file:
            answer = json.loads(file.readline())
        self.check()
        return Exit(tuple(command.argv), str(command.cwd), timeout=command.timeout, warm=warm, **answer)  # type: ignore[arg-type]
