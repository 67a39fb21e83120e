"""The interface of a launcher: what it takes, and what it gives."""

import shlex
import signal
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec

PROBES = Path(__file__).parent.parent / "probes"
OBSERVER_VARIABLE = "QUALIFY_OBSERVER"
"""Names the folder for one observed command's records."""


class Cancelled(BaseException):
    """The run is being stopped. Not an Exception, so that no stage records it as a result."""


class NotWarm(Exception):
    """A warm start would not equal a cold one. The message says why."""


class Watch(msgspec.Struct, frozen=True):
    """Asks the keeper to list the command's changes to a folder, and to copy it after some (probes/freezer.py)."""

    folder: str
    ignore: tuple[str, ...]
    results: str
    """A folder that gets `changes.json`, and each copy under its change's number."""
    copy_at: tuple[int, ...] = ()


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    timeout: float | None
    log: Path
    watch: Watch | None = None


class Exit(msgspec.Struct, frozen=True):
    """`status` is negative for a signal, and None if the command did not end by itself."""

    argv: tuple[str, ...]
    cwd: str
    status: int | None
    seconds: float
    timeout: float | None
    timed_out: bool = False
    peak_kib: int = 0
    warm: bool = False

    @property
    def shell_line(self) -> str:
        return shlex.join(self.argv)

    @property
    def ending(self) -> str:
        if self.status is None:
            return f"did not end within {self.timeout:g} s" if self.timed_out else "was stopped from outside"
        if self.status >= 0:
            return f"exited with status {self.status}"
        names = {int(number): number.name for number in signal.Signals}
        return f"was killed by {names.get(-self.status, f'signal {-self.status}')}"


class Launcher(Protocol):
    jobs: int

    def run(self, command: Command, *, alone: bool = False, until: Callable[[], bool] | None = None) -> Exit: ...
    def started(self, command: Command, descriptors: Sequence[int] = ()) -> AbstractContextManager[socket.socket]: ...
    def allow(self, jobs: int) -> None: ...
    def check(self) -> None: ...


class WarmLauncher(Protocol):
    def run(self, command: Command, python: str, modules: Sequence[str], *, alone: bool = False) -> Exit: ...
