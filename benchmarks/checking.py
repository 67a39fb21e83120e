"""Runs qualify on one `[[training]]` entry, and keeps what the tables of the casebook and the survey need."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.timing import ROOT
from qualification.io import atomic
from qualification.io.text import toml_value

SECONDS, AT_A_TIME = 1800, 2


class Checked(msgspec.Struct, frozen=True):
    verdict: str
    findings: list[tuple[str, str, str]]
    """Each one's rule, verdict and message."""
    checks: dict[str, str]
    """What each covered."""
    not_shown: list[str]


def run(entry: Mapping[str, object], python: Path, folder: Path) -> Checked:
    lines = [f"{key} = {toml_value(value)}\n" for key, value in entry.items()]
    (folder / "qualify.toml").write_text("".join(["[[training]]\n", *lines]))
    command = [sys.executable, "-m", "qualification", "run", "--stage", "training", "--python", str(python), "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=SECONDS)
    result = json.loads(done.stdout)
    stage = result["stages"]["training"]
    findings = [(own["rule"], own["verdict"], own["message"]) for own in stage["findings"] if own["verdict"] != "pass"]
    checks = {own["name"]: own["covered"] for entry in stage.get("checks", {}).values() for own in entry}
    return Checked(result["verdict"], findings, checks, result["scope"]["not_shown"])


def measure(file: Path, known: Iterable[str], asked: Sequence[str], one: Callable[[str, Path], Any]) -> dict[str, Any]:
    """Brings the named results in the file up to date, or all of them, and returns all."""
    known = list(known)
    if unknown := [name for name in asked if name not in known]:
        raise SystemExit(f"nothing is named {unknown[0]}; choose from {', '.join(known)}")
    results = json.loads(file.read_text()) if file.exists() else {}

    def in_scratch(name: str) -> Any:
        with tempfile.TemporaryDirectory(prefix="qualify-benchmark-") as scratch:
            return msgspec.to_builtins(one(name, Path(scratch)))

    with ThreadPoolExecutor(AT_A_TIME) as pool:
        for name, result in zip(asked or known, pool.map(in_scratch, asked or known), strict=True):
            print(f"{name}: done", flush=True)
            results = {own: (results | {name: result})[own] for own in known if own in (name, *results)}
            atomic.write(file, json.dumps(results, indent=1).encode() + b"\n")
    return results


def rewrite_table(page: str, rows: Sequence[Sequence[str]]) -> None:
    """Replaces the body of the table whose heading is the first row."""
    path, (heading, *body) = ROOT / "docs" / page, [f"| {' | '.join(row)} |" for row in rows]
    lines = path.read_text().splitlines()
    start = lines.index(heading) + 2
    end = next((at for at in range(start, len(lines)) if not lines[at].startswith("|")), len(lines))
    atomic.write(path, "\n".join([*lines[:start], *body, *lines[end:], ""]).encode())
