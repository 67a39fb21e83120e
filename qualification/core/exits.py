"""The judgement that all stages share: what a command's end means."""

import re

from qualification.core import reference, rules
from qualification.core.catalogue import Rule
from qualification.core.command import Exit
from qualification.core.findings import Finding
from qualification.core.folder import Folder
from qualification.core.session import EXIT_FILE, LOG_FILE

PORT_TAKEN = re.compile(rb"EADDRINUSE|[Aa]ddress already in use")
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")
# As argparse, click, Transformers, Hydra, Python and our own keeper say it.
_USAGE = re.compile(
    r"^.*(?:: error: (?:unrecognized arguments|the following arguments are required|argument |ambiguous option)"
    r"|No such option|not used by the HfArgumentParser|Could not override '|python[\d.]*: can't open file).*"
    r"|^cannot start .*",
    re.MULTILINE,
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def last_lines(folder: Folder, lines: int = 6, log: str = LOG_FILE) -> str:
    text = _COLOUR.sub("", folder.text(log)[-8000:])
    return "\n".join([line[:300] for line in text.splitlines() if line.strip()][-lines:])


def unfinished(folder: Folder, stage: str, what: str) -> Finding | None:
    """Why the command says nothing about the subject, if that is so."""
    record, log = folder.read(EXIT_FILE, Exit), folder.place(LOG_FILE)
    if record.status is None:
        rule = rules.TIMEOUT if record.timed_out else rules.STOPPED
        return rule.of(stage)(log, f"{what} {record.ending}", actual=last_lines(folder))
    if record.status != 0 and _DISK_FULL.search(last_lines(folder, 3)):
        return rules.DISK_FULL.of(stage)(log, f"{what} ran out of disk space")
    return None


def refused(folder: Folder, stage: str, what: str) -> Finding | None:
    """A trainer that does not take the plan's arguments has not been tried at all."""
    record = folder.read(EXIT_FILE, Exit)
    if not record.status or not (said := _USAGE.search(last_lines(folder, 40))):
        return None
    message = f"{what} did not start, because the plan's command does not fit the program"
    return rules.BAD_COMMAND.of(stage)(
        folder.place(LOG_FILE), message, actual=said[0].strip(), repeat=(record.shell_line,)
    )


def problem(folder: Folder, stage: str, what: str, rule: Rule = rules.CRASHED) -> Finding | None:
    """None if the command succeeded."""
    record = folder.read(EXIT_FILE, Exit)
    if record.status == 0:
        return None
    return unfinished(folder, stage, what) or rule.of(stage)(
        folder.place(LOG_FILE),
        f"{what} {record.ending}",
        expected="exit status 0",
        actual=last_lines(folder),
        repeat=(record.shell_line,),
    )


def call_problem(folder: Folder, stage: str, what: str, answer_file: str) -> Finding | None:
    """None if the process gave its answer and ended well."""
    if crash := problem(folder, stage, f"the process that calls {what}"):
        return reference.missing_package(crash) or crash
    if not folder.has(answer_file):
        message = f"{what} ended the process"
        return rules.CRASHED.of(stage)(folder.place(LOG_FILE), message, actual=last_lines(folder))
    return None
