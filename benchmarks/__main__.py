"""Measures the named targets, or all, and rewrites their rows of the table in the docs."""

import sys
import tempfile
from pathlib import Path

from benchmarks.targets import TARGETS
from benchmarks.timing import ROOT
from qualification.io import atomic

PAGE = ROOT / "docs" / "benchmarks.md"


def with_row(page: str, cells: list[str]) -> str:
    lines, row = page.splitlines(), f"| {' | '.join(cells)} |"
    table = [number for number, line in enumerate(lines) if line.startswith("|")]
    own = next((number for number in table if lines[number].startswith(f"| {cells[0]} |")), None)
    lines[slice(table[-1] + 1, table[-1] + 1) if own is None else slice(own, own + 1)] = [row]
    return "\n".join(lines) + "\n"


def main(names: list[str]) -> None:
    if unknown := [name for name in names if name not in TARGETS]:
        raise SystemExit(f"no benchmark is named {unknown[0]}; choose from {', '.join(TARGETS)}")
    for name in names or TARGETS:
        with tempfile.TemporaryDirectory(prefix="qualify-benchmark-") as scratch:
            for row in TARGETS[name](Path(scratch)):
                cells = [row.what, row.ours, row.peer, row.target, "met" if row.met else "**missed**"]
                print("   ".join(cells), flush=True)
                atomic.write(PAGE, with_row(PAGE.read_text(), cells).encode())


if __name__ == "__main__":
    main(sys.argv[1:])
