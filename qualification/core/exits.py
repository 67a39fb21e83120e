"""The judgement that all stages share: what a command's end means."""

import re

from qualification.core.command import Exit
from qualification.core.findings import Finding, fail, incomplete
from qualification.core.folder import Folder
from qualification.core.session import EXIT_FILE, LOG_FILE

_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def last_lines(folder: Folder, lines: int = 6, log: str = LOG_FILE) -> str:
    text = _COLOUR.sub("", folder.text(log)[-8000:])
    return "\n".join([line[:300] for line in text.splitlines() if line.strip()][-lines:])


def unfinished(folder: Folder, stage: str, what: str) -> Finding | None:
    """Why the command says nothing about the subject, if that is so."""
    record, log = folder.read(EXIT_FILE, Exit), folder.place(LOG_FILE)
    if record.status is None:
        rule = f"{stage}.timeout" if record.timed_out else f"{stage}.stopped"
        hint = "Raise the entry's `timeout` if it was only slow." if record.timed_out else "Run it again."
        return incomplete(rule, log, f"{what} {record.ending}", actual=last_lines(folder), hint=hint)
    if record.status != 0 and _DISK_FULL.search(last_lines(folder, 3)):
        hint = "Free some space, or point --work at a larger disk."
        return incomplete(f"{stage}.disk-full", log, f"{what} ran out of disk space", hint=hint)
    return None


def problem(folder: Folder, stage: str, what: str, rule: str = "crashed") -> Finding | None:
    """None if the command succeeded."""
    record = folder.read(EXIT_FILE, Exit)
    if record.status == 0:
        return None
    return unfinished(folder, stage, what) or fail(
        f"{stage}.{rule}",
        folder.place(LOG_FILE),
        f"{what} {record.ending}",
        expected="exit status 0",
        actual=last_lines(folder),
        repeat=(record.shell_line,),
    )
