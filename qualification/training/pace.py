"""How far a check has come, and how long its other runs will take."""

import statistics
import threading
from collections.abc import Callable, Iterable

from qualification.core.session import Advance


class Pace:
    def __init__(self, tell: Callable[[Advance], None]) -> None:
        self._tell = tell
        self._wanted: set[str] = set()
        self._seconds: dict[str, float] = {}
        self._foreseen = 0
        self._at_a_time = 1
        self._lock = threading.Lock()

    def expect(self, runs: Iterable[str], foreseen: int, at_a_time: int) -> None:
        """`foreseen` is a guess at the runs that the checks will ask for once they have seen these."""
        with self._lock:
            self._wanted.update(runs)
            self._foreseen, self._at_a_time = foreseen, at_a_time
            self._tell(self._advance())

    def made(self, run: str, seconds: float) -> None:
        with self._lock:
            self._seconds[run] = seconds
            self._wanted.add(run)
            self._tell(self._advance())

    def _advance(self) -> Advance:
        done, total = len(self._seconds), len(self._wanted) + self._foreseen
        # The first run does its own imports and the second waits for a warm interpreter's, so neither is like the rest.
        usual = list(self._seconds.values())[2:]
        left = statistics.median(usual) * (total - done) / self._at_a_time if usual else None
        return Advance(done, total, left)
