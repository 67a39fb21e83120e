"""Times whole processes, and words the result."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
OURS, FRAMEWORKS = ROOT / ".venv" / "bin", ROOT / ".venv-frameworks" / "bin"
QUALIFY = OURS / "qualify"
DEADLINE_SECONDS = 1800
# A child's peak memory starts from its parent's, so a small parent has to read it.
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Row:
    what: str
    ours: str
    peer: str
    target: str
    met: bool


def run(command: Command, cwd: Path = ROOT, status: int = 0, deadline: float = DEADLINE_SECONDS) -> float:
    """Seconds. A command that ends in another way measured something else."""
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        done = subprocess.run(command, cwd=cwd, stdout=log, stderr=log, timeout=deadline)
        seconds = time.perf_counter() - started
        if done.returncode != status:
            log.seek(0)
            raise SystemExit(
                f"{command[0]} exited with {done.returncode}:\n{log.read()[-2000:].decode(errors='replace')}"
            )
    return seconds


def race(*sides: Callable[[], float], rounds: int = 5) -> list[float]:
    """Each side's median. They take turns, so that a busy spell hits all, after one round that fills the caches."""
    times = [[side() for side in sides] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def peak_megabytes(command: Command) -> float:
    output = subprocess.check_output([OURS / "python", "-S", "-c", _PEAK, *command], timeout=DEADLINE_SECONDS)
    return int(output) * 1024 / 1e6


def against(what: str, ours: float, peer: str, theirs: float, most: float) -> Row:
    ratio = ours / theirs
    return Row(what, f"{ours:.2f} s", f"{peer}: {theirs:.2f} s; ratio {ratio:.2f}", f"ratio ≤ {most:g}", ratio <= most)


def within(what: str, measured: float, limit: float, unit: str = "s") -> Row:
    return Row(what, f"{measured:.3g} {unit}", "", f"under {limit:g} {unit}", measured < limit)
