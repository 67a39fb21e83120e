"""Decides when to end a command whose processes have done their updates, and wait."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from qualification.history.journals import Journals
from qualification.runs.run import Run

# How long to wait for the other ranks once one is done, and for a save that another thread is still writing.
STRAGGLER_SECONDS, SETTLE_SECONDS = 20.0, 0.5
# A run that is over sooner does not tell its progress, unless it is the first.
QUIET_SECONDS = 10.0


@dataclass
class Stopper:
    run: Run
    journals: Journals
    log: Path
    saves: Sequence[Path]
    """The folders that must have stopped growing, if a later run continues from them."""
    say: Callable[[str], None]
    log_size: int | None = None
    """At the moment when it found the run over."""
    _started: float = field(default_factory=time.monotonic)
    _last_change: float = field(default_factory=time.monotonic)
    _bytes_saved: int = 0
    _quarters_told: int = 0

    def is_over(self) -> bool:
        journals, now = self.journals, time.monotonic()
        if journals.read():
            self._last_change = now
        self._tell_progress(now)
        patience = 0.0 if journals.all_parked else STRAGGLER_SECONDS
        if journals.parked and self.saves:
            patience = max(patience, SETTLE_SECONDS)
            if self._saves_changed():
                self._last_change = now
        if journals.is_stuck or (journals.parked and now - self._last_change >= patience):
            self.log_size = self.log.stat().st_size
        return self.log_size is not None

    def _tell_progress(self, now: float) -> None:
        quarters = 4 * self.journals.done // self.run.updates
        if quarters > self._quarters_told and (self.run.is_first or now - self._started > QUIET_SECONDS):
            self._quarters_told = quarters
            self.say(f"{self.run.name}: update {self.journals.done} of {self.run.updates}")

    def _saves_changed(self) -> bool:
        paths = (
            os.path.join(folder, name) for top in self.saves for folder, _, names in os.walk(top) for name in names
        )
        before = self._bytes_saved
        try:
            self._bytes_saved = sum(os.lstat(path).st_size for path in paths)
        except FileNotFoundError:
            return True
        return self._bytes_saved != before
