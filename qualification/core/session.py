"""What a collector may use: the subject, a scratch folder and the means to run commands."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from qualification.core.command import PROBES, Command, Exit, Launcher, NotWarm, WarmLauncher
from qualification.core.findings import Finding
from qualification.core.folder import Recorder
from qualification.core.subject import Interpreter, Subject
from qualification.io import placeholders

EXIT_FILE = "exit.json"
LOG_FILE = "output.log"
ANNEX_PREFIX = "annex-"


class Advance(NamedTuple):
    """Of an entry's runs. The total may still change, since what they show decides what else is run."""

    done: int
    total: int
    seconds_left: float | None


@dataclass(frozen=True)
class Shell:
    subject: Subject
    work: Path
    launcher: Launcher

    def scratch(self) -> Path:
        self.work.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self.work, prefix="scratch-"))

    def command(
        self, argv: Sequence[str], timeout: float, env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> Command:
        environment = {**self.subject.env, **(env or {})}
        argv = placeholders.fill_secrets(argv, environment)
        return Command(argv, cwd or self.subject.cwd, environment, timeout, self.scratch() / LOG_FILE)

    def run(self, command: Command, out: Recorder) -> Exit:
        return keep(command, self.launcher.run(command), out)

    def output(
        self, argv: Sequence[str], timeout: float = 30, cwd: Path | None = None, env: Mapping[str, str] | None = None
    ) -> str | None:
        """What a helper program printed, or None if it is absent or failed. Nothing is recorded."""
        command = self.command(argv, timeout, {"LC_ALL": "C", **(env or {})}, cwd)
        return command.log.read_text(errors="replace") if self.launcher.run(command).status == 0 else None

    def run_python(self, command: Command, preload: Sequence[str], out: Recorder) -> Exit:
        """A session can start it warm."""
        return self.run(command, out)

    def probe(
        self,
        name: str,
        request: Any,
        timeout: float,
        out: Recorder,
        env: Mapping[str, str] | None = None,
        preload: Sequence[str] = (),
    ) -> Any | None:
        """Runs probes/NAME.py in the subject's interpreter. None if it gave no answer; `out` then says why."""
        folder = self.scratch()
        question, answer = folder / "request.json", folder / "answer.json"
        question.write_text(json.dumps(request))
        argv = [self.subject.python, "-B", str(PROBES / "call.py"), name, str(question), str(answer)]
        self.run_python(self.command(argv, timeout, env), preload, out)
        try:
            return json.loads(answer.read_bytes())
        except (FileNotFoundError, ValueError):
            return None


@dataclass(frozen=True)
class Session(Shell):
    interpreter: Interpreter
    base: Path
    """The plan's folder, which its paths are relative to."""
    shared: Path
    """Scratch space that outlives one entry."""
    warm: WarmLauncher | None = None
    imported_modules: tuple[str, ...] = ()
    """The modules that the plan's entries import."""
    commands: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By name, the commands that the plan's entries lend to one another."""
    say: Callable[[str], None] = print
    advance: Callable[[Advance], None] = lambda advance: None
    found: Callable[[Finding], None] = lambda finding: None
    """Takes a fault that is known before the entry ends, so that an interruption does not lose it."""

    @contextlib.contextmanager
    def annex(self, parent: str | None = None) -> Iterator[Path]:
        """A folder with a short path. It is linked from the work folder, to be swept with that if the run is killed."""
        with tempfile.TemporaryDirectory(prefix="q", dir=parent, ignore_cleanup_errors=True) as name:
            (link := self.shared / f"{ANNEX_PREFIX}{Path(name).name}").symlink_to(name)
            try:
                yield Path(name)
            finally:
                link.unlink()

    def run_python(self, command: Command, preload: Sequence[str], out: Recorder) -> Exit:
        with contextlib.suppress(NotWarm):
            if self.warm and preload:
                return keep(command, self.warm.run(command, self.subject.python, preload), out)
        return self.run(command, out)


def keep(command: Command, record: Exit, out: Recorder) -> Exit:
    out.keep_log(LOG_FILE, command.log)
    out.record(EXIT_FILE, record)
    return record
