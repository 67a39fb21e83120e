"""Freezes the plan's source trees."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from qualification.core.folder import Folder, Recorder
from qualification.core.importing import import_problem
from qualification.core.plan import Plan
from qualification.core.plan_secrets import redactor_for
from qualification.core.session import Shell
from qualification.core.subject import make_subject
from qualification.io import atomic
from qualification.io.messages import InputError, PlanError
from qualification.io.text import read_text
from qualification.launch.local import LocalLauncher
from qualification.stages.sources import pins, rules
from qualification.stages.sources.tree import IMPORT_FOLDER, Config, observe


@dataclass(frozen=True)
class Pinned:
    name: str
    pin: str
    files: int
    commit: str
    patched: bool
    changes: dict[str, list[str]] | None
    """Against the pin that was replaced, if there was one."""


def pin(plan: Plan, base: Path, python: str | None) -> list[Pinned]:
    """Writes nothing unless every tree could be read."""
    entries = [entry for entry in plan.stages.get("sources", ()) if isinstance(entry, Config)]
    if not entries:
        raise PlanError("the plan has no [[sources]] entry, so there is nothing to pin")
    if len({(base / entry.pin).resolve() for entry in entries}) < len(entries):
        raise PlanError("two [[sources]] entries share one `pin` file")
    writes: dict[Path, bytes | None] = {}
    results = []
    with tempfile.TemporaryDirectory(prefix="qualify-") as work:
        subject = make_subject(plan.subject, plan.python(base, python), base, Path(work, "caches"))
        shell = Shell(subject, Path(work), LocalLauncher(1))
        for entry in entries:
            out = Recorder(Folder(shell.scratch()), redactor_for(plan))
            if not (observed := observe(entry, shell, base, out)):
                problem = import_problem(out.folder / IMPORT_FOLDER, rules.NOT_IMPORTABLE, f"importing {entry.module}")
                said = f"{problem.message}: {problem.actual}" if problem else f"cannot import {entry.module}"
                raise InputError(out.redact.text(said))
            (tree, patch), path = observed, base / entry.pin
            if not tree.pin.files:
                raise InputError(f"{entry.name}: no file to pin in {', '.join(tree.roots) or 'a built-in module'}")
            old = _existing(path)
            writes[path] = pins.render(tree.pin)
            if patch or (old and old.patch):
                writes[path.with_name(path.name + ".patch")] = patch.encode() or None
            changes = pins.changes(old, tree.pin) if old else None
            results.append(Pinned(entry.name, entry.pin, len(tree.pin.files), tree.pin.commit, bool(patch), changes))
    for path, data in writes.items():
        if data is None:
            path.unlink(missing_ok=True)
        else:
            atomic.write(path, data)
    return results


def _existing(path: Path) -> pins.Pin | None:
    try:
        return pins.parse(text, str(path)) if path.exists() and (text := read_text(path)).strip() else None
    except InputError as error:
        raise InputError(f"{error}; it is not a pin, so it was left alone") from None
