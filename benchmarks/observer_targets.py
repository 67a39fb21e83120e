"""What watching costs, on a real model."""

import re
import shutil
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import DEADLINE_SECONDS, FRAMEWORKS, QUALIFY, Row, against, run, within

LOOP = Path(__file__).with_name("smollm_loop.py")


def _figures(*logs: str) -> tuple[float, int]:
    """The median seconds of an update, without each run's first, and the peak bytes."""
    updates = [found for log in logs for found in re.findall(r"^update (\S+) (\d+)$", log, re.MULTILINE)[1:]]
    return statistics.median(float(seconds) for seconds, _ in updates), max(int(peak) for _, peak in updates)


def observer(scratch: Path) -> Iterator[Row]:
    command, bundle = [FRAMEWORKS / "python", shutil.copy(LOOP, scratch)], scratch / "bundle"
    plain = subprocess.check_output(command, text=True, timeout=DEADLINE_SECONDS)
    run([QUALIFY, "check", "--out", bundle, "--", *command], scratch)
    logs = (bundle / "stages/training/training" / name / "output.log" for name in ("continuous", "control"))
    ours, our_peak = _figures(*(log.read_text() for log in logs))
    theirs, their_peak = _figures(plain)
    yield against("`check`, an observed update of SmolLM2-135M", ours, "a plain one", theirs, 1.05)
    weights = int(plain.partition("weights ")[2].split()[0])
    yield within("`check`, extra memory", max(our_peak - their_peak, 0) / 1e6, round(weights / 1e6), "MB")
    size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())
    yield within("`check`, evidence of 12 updates and their control", size / 1e6, 5, "MB")
