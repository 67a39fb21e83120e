"""Runs the command with a report path that has never existed, and keeps every version written to it."""

import contextlib
import shlex
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from packaging.utils import canonicalize_name

from qualification.core.folder import Recorder
from qualification.core.session import Session
from qualification.core.stage import Argv, Entry, Seconds
from qualification.core.subject import Subject
from qualification.io import placeholders
from qualification.io.messages import InputError
from qualification.io.text import MIB, decode, read_bytes
from qualification.stages.tests import junit

REPORT_FILE = "junit.xml"
OBSERVED_FILE = "observed.json"
MAX_REPORT_BYTES = 256 * MIB
MAX_EARLIER_REPORTS = 20


class Config(Entry, frozen=True, kw_only=True):
    command: Argv
    timeout: Seconds = 1800
    expect: tuple[str, ...] = ()
    min_tests: Annotated[int, msgspec.Meta(ge=1)] = 1
    allow_skips: bool | tuple[str, ...] = False
    allow_reruns: bool = False
    require_property: str = ""

    def __post_init__(self) -> None:
        placeholders.check("command", self.command, {"python": "", "junit": ""})
        if not self.has_report and (self.expect or self.min_tests > 1 or self.require_property):
            raise ValueError("`expect`, `min_tests` and `require_property` need {junit} in the command")

    @property
    def has_report(self) -> bool:
        return "junit" in placeholders.used(self.command)

    @property
    def tool(self) -> str:
        """The module or program that the command starts."""
        return self.command[2] if self.command[1:2] == ("-m",) and self.command[2:] else Path(self.command[0]).name


class Observed(msgspec.Struct, frozen=True):
    started: float
    tool_version: str
    report_modified: float | None
    earlier_reports: int


def describe(config: Config, subject: Subject) -> list[str]:
    return [shlex.join(placeholders.fill_all(config.command, {"python": subject.python}))]


def collect(config: Config, session: Session, out: Recorder) -> None:
    report = session.scratch() / REPORT_FILE
    argv = placeholders.fill_all(config.command, {"python": session.subject.python, "junit": report})
    version = _tool_version(config, session)
    started = time.time()
    with _versions_of(report) as versions:
        session.run(session.command(argv, config.timeout), out)
    final = _read(report) if report.exists() else None
    earlier = [data for data in versions if data != final]
    for number, data in enumerate(earlier, 1):
        out.write(f"earlier-{number}.xml", data)
    if final is not None:
        out.write(REPORT_FILE, final)
    out.record(
        OBSERVED_FILE, Observed(started, version, None if final is None else report.stat().st_mtime, len(earlier))
    )


def _read(report: Path) -> bytes:
    data = read_bytes(report, MAX_REPORT_BYTES)
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):  # Secrets cannot be found in UTF-16.
        text = decode(data, report)
        return (text.partition("?>")[2] if text.startswith("<?xml") else text).encode()
    return data


def _tool_version(config: Config, session: Session) -> str:
    """From the subject's metadata: an arbitrary command is never run with --version."""
    beside_python = (Path(session.subject.python).parent / config.command[0]).is_file()
    found = session.interpreter.installed().get(canonicalize_name(config.tool))
    return found.version if found and (config.command[0] == "{python}" or beside_python) else ""


@contextlib.contextmanager
def _versions_of(report: Path) -> Iterator[list[bytes]]:
    """Retries and shards that share a path leave only the last report, so the path is watched while they run."""
    versions: list[bytes] = []
    done = threading.Event()

    def watch() -> None:
        seen = None
        while not done.wait(0.01) and len(versions) < MAX_EARLIER_REPORTS:
            with contextlib.suppress(OSError, InputError):
                status = report.stat()
                if seen != (seen := (status.st_mtime_ns, status.st_size)):
                    data = _read(report)
                    junit.parse(data, REPORT_FILE)
                    versions.append(data)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield versions
    finally:
        done.set()
        watcher.join()
