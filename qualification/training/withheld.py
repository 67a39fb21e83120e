"""Decides whether a run that went wrong was stopped by its sandbox, since that is never the subject's fault."""

import re
import shlex

from qualification.core import exits
from qualification.core import rules as common
from qualification.core.findings import Finding
from qualification.core.folder import Folder
from qualification.core.session import LOG_FILE
from qualification.io.messages import some
from qualification.probes.sandbox.policy import CONNECT, ERROR, FAILURE, WRITE
from qualification.runs import shield
from qualification.runs.shield import Refusal, Shield
from qualification.training import rules

TAIL_LINES = 60
_READ_ONLY = re.compile(r"Read-only file system|readonly database")
_UNREACHABLE = re.compile(r"Network is unreachable|Connection refused|name resolution|Name or service not known")
LAYER_TROUBLE = re.compile(r"Invalid cross-device link|Value too large for defined data type")
"""A layer cannot take a file from another, and a user's layer cannot copy what belongs to another user or group."""
_MIRROR_TROUBLE = re.compile(
    r"Cannot call rmtree on a symbolic link|AF_UNIX path too long|Too many levels of symbolic links"
)
_NO_SUDO = '"no new privileges" flag'


def suspects(record: Shield, tail: str) -> list[Refusal]:
    """The refusals that the run did not get over, or that its last words are about. Those that it names come first."""
    complaints = {WRITE: _READ_ONLY.search(tail), CONNECT: _UNREACHABLE.search(tail)}
    named, others = [], []
    for refusal in reversed(record.refusals):
        is_named = refusal.target.rpartition("/")[2].partition(":")[0] in tail
        if refusal.kind not in (WRITE, CONNECT, ERROR):
            continue
        if is_named and complaints.get(refusal.kind):
            named.append(refusal)
        elif not refusal.survived:
            others.append(refusal)
    return named + sorted(others, key=lambda refusal: not complaints.get(refusal.kind))


def blame(run: Folder, what: str) -> Finding | None:
    record, log = shield.read(run), run.place(LOG_FILE)
    tail, shown = exits.last_lines(run, TAIL_LINES), exits.last_lines(run, 12)
    if FAILURE in tail:
        return rules.NO_SANDBOX(log, f"the sandbox could not be set up for {what}", actual=shown)
    if record and (found := suspects(record, tail)):
        targets = [refusal.target for refusal in found if refusal.kind == found[0].kind]
        if found[0].kind == WRITE:
            return rules.WOULD_WRITE(
                log, f"{what} did not go on after a refused write to {some(targets)}", actual=shown
            )
        if found[0].kind == CONNECT:
            message = f"{what} did not go on after it was kept from {some(targets)}"
            return rules.WOULD_CONNECT(log, message, actual=shown, hint=_how_to_allow(targets[0]))
        return common.HARNESS_ERROR(log, "the sandbox could not judge a system call", actual=targets[0])
    if record and not record.enforced:
        return None

    # What follows leaves no refusal behind, and shows only in the run's own words.
    unrecorded = not (record and record.supervised)
    if (unrecorded and _READ_ONLY.search(tail)) or (record and LAYER_TROUBLE.search(tail)):
        return rules.WOULD_WRITE(log, f"{what} could not write where it wanted to", actual=shown)
    if record and not record.layered and _MIRROR_TROUBLE.search(tail):
        return rules.WOULD_WRITE(log, f"{what} could not work in a copy of its files", actual=shown)
    if record and _NO_SUDO in tail:
        hint = "Do what needs another user's rights before the check, and not in the command."
        return rules.WOULD_WRITE(log, f"{what} could not become another user", actual=shown, hint=hint)
    if record and unrecorded and _UNREACHABLE.search(tail):
        return rules.WOULD_CONNECT(log, f"{what} could not reach a host", actual=shown)
    return None


def _how_to_allow(target: str) -> str:
    return (
        f"If every run of the command may really reach it, add `--allow {shlex.quote(target)}`, or put it into `allow` "
        "in the plan. For a running Ray cluster, allow each of its hosts without a port, and this one as `localhost`."
    )
