"""What the end of one observed command means."""

import re

from qualification.core import exits, reference
from qualification.core import rules as common
from qualification.core.command import Exit
from qualification.core.findings import Finding
from qualification.core.folder import Folder
from qualification.core.session import EXIT_FILE, LOG_FILE
from qualification.history import stored
from qualification.history.records import Observed
from qualification.io.messages import count
from qualification.training import rules

STAGE = "training"
_SHIELDED = re.compile(r"Read-only file system|qualify: cannot isolate")


def ending(entry: Folder, name: str, may_idle: bool = False) -> tuple[Observed, Finding | None]:
    """The finding says why the run cannot be relied on."""
    folder, what = entry / name, f"the command ({name})"
    run, log = stored.read(folder), folder.place(LOG_FILE)
    if not stored.exists(folder):
        return run, common.NOT_RUN.of(STAGE)(folder.name, f"there is no record of {what}")
    if run.broken:
        return run, common.HARNESS_ERROR(log, "the observer broke", actual=run.broken[0])
    if run.blocked:
        return run, rules.WOULD_WRITE(log, f"{what} was stopped before it changed {run.blocked[0]}")
    failed, tail = folder.read(EXIT_FILE, Exit).status, exits.last_lines(folder, 12)
    if failed and _SHIELDED.search(exits.last_lines(folder, 60)):
        return run, rules.WOULD_WRITE(log, f"{what} could not write where it wanted to", actual=tail)
    after = f"{what}, after {count(run.done, 'update')}," if run.done else what
    if not run.done and (refusal := exits.refused(folder, STAGE, what)):
        return run, refusal
    if problem := None if run.stopped else exits.problem(folder, STAGE, after):
        return run, problem
    if not run.ranks and not may_idle:
        reason = "no Python process of it stepped a PyTorch optimizer"
        reason = reason if run.processes else "the observer got into no Python process"
        return run, rules.NO_UPDATES(log, f"{what} ended, and {reason}", actual=tail)
    return run, None


def of_reference(problem: Finding) -> Finding:
    return reference.missing_package(problem) or problem
