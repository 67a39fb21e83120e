"""What every launcher takes and gives."""

import shlex
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

PROBES = Path(__file__).parent.parent / "probes"


class Cancelled(BaseException):
    """The run is being stopped. Not an Exception, so that no stage records it as a result."""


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
