"""The published faults in casebook/, and running qualify on either side of one."""

import shutil
from pathlib import Path
from typing import Literal

import msgspec

from benchmarks import checking, overlays

FOLDER = Path(__file__).with_name("casebook")
Side = Literal["buggy", "fixed"]
SIDES: tuple[Side, Side] = ("buggy", "fixed")


class Case(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    fault: str
    buggy: list[str]
    fixed: list[str]
    command: list[str]
    updates: int
    rules: list[str]
    """One of these should fire on the faulty release, and none on the fixed one. Empty if no rule is meant for it."""
    measured: dict[Side, str]
    """Without qualify."""
    env: dict[str, str] = {}
    same: list[str] = []
    resume: list[str] = []
    splits: list[int | list[int]] = []
    others: dict[str, str] = {}
    """Another fault that both releases have: words of its finding, and how it was measured without qualify."""

    def fires(self, checked: checking.Checked) -> bool:
        return any(
            rule in self.rules and not any(words in message for words in self.others)
            for rule, _, message in checked.findings
        )


def load() -> dict[str, Case]:
    return {
        path.parent.name: msgspec.json.decode(path.read_bytes(), type=Case)
        for path in sorted(FOLDER.glob("*/case.json"))
    }


def python_of(case: Case, side: Side) -> Path:
    return overlays.interpreter(getattr(case, side))


def check(name: str, side: Side, scratch: Path, written: bool = False) -> checking.Checked:
    """From the bare command, or with the case's own twin or resume and nothing derived."""
    case = load()[name]
    shutil.copytree(FOLDER / name, scratch, dirs_exist_ok=True)
    entry: dict[str, object] = {"command": case.command, "updates": case.updates, "env": case.env}
    if written:
        entry |= {"derive": False, "same": [{"command": case.same}] * bool(case.same)}
        entry |= {"resume": case.resume, "splits": case.splits} if case.resume else {}
    return checking.run(entry, python_of(case, side), scratch)
