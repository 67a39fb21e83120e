"""One run: collect every stage, judge, and seal last."""

import contextlib
import dataclasses
import errno
import os
import secrets
import shutil
import tempfile
import time
import traceback
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

import msgspec

from qualification import __version__
from qualification.core import exits
from qualification.core import plan as plans
from qualification.core.findings import PASS
from qualification.core.folder import Folder, Recorder, to_json
from qualification.core.git import revision
from qualification.core.plan import Plan
from qualification.core.plan_secrets import redactor_for, without_secrets
from qualification.core.session import Session, Shell
from qualification.core.stage import Entry
from qualification.core.subject import SUBJECT_FILE, Interpreter, Subject, make_subject
from qualification.engine.judge import HARNESS_ERROR_FILE, WITHHELD_FILE, entry_folder, judge, judge_stage, sealed_plan
from qualification.engine.version import judges_digest
from qualification.evidence import manifest as files
from qualification.evidence import reports, seal, sign
from qualification.evidence.manifest import Manifest, Run, SubjectRecord
from qualification.io import atomic
from qualification.io.messages import PlanError
from qualification.launch.local import LocalLauncher
from qualification.launch.warm import WarmPool
from qualification.stages import STAGES

DEFAULT_PARENT = Path("evidence")
INTERPRETER_SECONDS = 120


class Progress(Protocol):
    def started(self, label: str) -> None: ...

    def doing(self, label: str, detail: str, lasting: bool) -> None: ...

    def finished(self, label: str) -> None: ...


@dataclass(frozen=True)
class Options:
    stages: Sequence[str] = ()
    plan: Path | None = None
    python: str | None = None
    out: Path | None = None
    work: Path | None = None
    jobs: int = 1
    cold: bool = False
    strict: bool = False
    sign: Path | None = None
    plan_text: str = ""
    """A plan that is in no file. Its paths are relative to the current folder."""


@dataclass(frozen=True)
class Prepared:
    """A request that has passed every check which needs nothing to run."""

    options: Options
    plan: Plan
    base: Path
    stages: list[str]
    python: str

    def subject(self, caches: Path) -> Subject:
        return make_subject(self.plan.subject, self.python, self.base, caches)


@dataclass(frozen=True)
class Result:
    manifest: Manifest
    folder: Path
    id: str
    work: Path | None
    """The work folder, if it was kept."""


def prepare(options: Options) -> Prepared:
    if options.plan_text:
        plan, base = plans.parse(options.plan_text, "the command line", STAGES), Path.cwd()
    else:
        plan, base = plans.load(options.plan, STAGES)
    stages = plans.select(plan, options.stages)
    prepared = Prepared(options, plan, base, stages, plan.python(base, options.python))
    prepared.subject(Path())
    for stage in stages:
        for entry in plan.entries(stage):
            STAGES[stage].check_inputs(entry, base)
    if options.out:
        seal.require_empty(options.out)
    return prepared


def describe(prepared: Prepared) -> dict[str, dict[str, list[str]]]:
    """By stage and entry, what a run would do."""
    subject, redact = prepared.subject(Path("<work>/caches")), redactor_for(prepared.plan)
    return {
        stage: {
            entry.name: [redact.text(line) for line in STAGES[stage].describe(entry, subject)]
            for entry in prepared.plan.entries(stage)
        }
        for stage in prepared.stages
    }


def run(prepared: Prepared, progress: Progress) -> Result:
    options = prepared.options
    if options.sign:
        sign.check_key(options.sign)
    if options.work:
        options.work.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix="qualify-", dir=options.work)).resolve()
    keep_work = False
    try:
        folder, record = _collect(prepared, work, progress)
        manifest, identity = _conclude(folder, record)
        if options.sign:
            sign.sign(folder, options.sign)
        doubted = [name for name, stage in manifest.stages.items() if stage.verdict is not PASS]
        keep_work = any(STAGES[name].keeps_work(work) for name in doubted)
        return Result(manifest, folder, identity, work if keep_work else None)
    finally:
        if not keep_work:
            shutil.rmtree(work, ignore_errors=True)


def inspect_interpreter(shell: Shell, out: Recorder) -> Interpreter:
    answer = shell.probe("interpreter", {}, INTERPRETER_SECONDS, out)
    if answer is None and shell.subject.env.get("LD_PRELOAD"):  # A broken hook is for `native` to explain.
        answer = shell.probe("interpreter", {}, INTERPRETER_SECONDS, out, {"LD_PRELOAD": ""})
    try:
        return msgspec.convert(answer, Interpreter)
    except msgspec.ValidationError:
        said = exits.last_lines(out.folder, 1) or "it gave no answer"
        raise PlanError(f"{shell.subject.python} does not work as Python 3.9 or later: {said}") from None


def _collect(prepared: Prepared, work: Path, progress: Progress) -> tuple[Path, Run]:
    options, plan = prepared.options, prepared.plan
    created, redact = datetime.now(UTC), redactor_for(plan)
    shell = Shell(prepared.subject(work / "caches"), work, launcher := LocalLauncher(options.jobs))
    interpreter = inspect_interpreter(shell, Recorder(Folder(shell.scratch()), redact))
    folder = _claim(options, created)
    outputs = [folder, DEFAULT_PARENT, work, *([options.work] if options.work else [])]
    before = revision(shell, shell.subject.cwd, outputs=outputs)
    bundle = Recorder(Folder(folder.absolute()), redact)
    bundle.write(files.PLAN_FILE, without_secrets(plan).encode())
    bundle.record(SUBJECT_FILE, interpreter)
    # Entries are filed under their sealed names, which is where the judges will look.
    sealed = sealed_plan(bundle.folder)
    entries = [(STAGES[name], entry) for name in STAGES for entry in plan.entries(name)]
    imported = tuple(module for _, entry in entries for module in entry.imported_modules)
    lent = {name: argv for own, entry in entries for name, argv in own.commands(entry, prepared.python, work).items()}
    session = Session(shell.subject, work, launcher, interpreter, prepared.base, work, None, imported, lent)
    seconds: dict[str, float] = {}
    for stage in prepared.stages:
        started = time.monotonic()
        if doubted := _doubted(bundle.folder, sealed, stage, seconds, options.strict):
            for entry in sealed.entries(stage):
                (bundle / entry_folder(stage, entry)).record(WITHHELD_FILE, doubted)
            continue
        places = [entry_folder(stage, entry) for entry in sealed.entries(stage)]
        with contextlib.closing(WarmPool(launcher, work / "warm")) as warm:
            own = dataclasses.replace(session, warm=None if options.cold else warm)
            _collect_stage(stage, dict(zip(places, plan.entries(stage), strict=True)), own, bundle, progress, launcher)
        seconds[stage] = round(time.monotonic() - started, 2)
    dirty = before.dirty or revision(shell, shell.subject.cwd, untracked=False) != before
    name = plan.subject.name or prepared.base.name
    record = Run(
        format=files.FORMAT,
        nonce=secrets.token_hex(16),
        created=created.strftime("%Y-%m-%dT%H:%M:%SZ"),
        subject=SubjectRecord(name, prepared.python, str(shell.subject.cwd), before.commit, dirty),
        requested=tuple(word.lower() for word in options.stages) or ("cpu",),
        stages=tuple(prepared.stages),
        strict=options.strict,
        cold=options.cold,
        jobs=options.jobs,
        qualify=__version__,
        judges=judges_digest(),
        seconds=seconds,
    )
    bundle.record(files.RUN_FILE, record)
    return folder, bundle.folder.read(files.RUN_FILE, Run)


def _doubted(bundle: Folder, plan: Plan, stage: str, done: Iterable[str], strict: bool) -> list[str]:
    """The stages that had to pass before this one, and did not."""
    needed = [name for name in done if STAGES[name].group in STAGES[stage].after]
    return [name for name in needed if judge_stage(bundle, plan, name, strict).verdict is not PASS]


def _claim(options: Options, created: datetime) -> Path:
    """Makes the bundle's folder. Making `stages` in it is the lock against a second run with the same folder."""
    name = f"{created:%Y%m%dT%H%M%SZ}-{'-'.join(dict.fromkeys(options.stages)).lower() or 'cpu'}"
    numbered = (DEFAULT_PARENT / (name if number == 1 else f"{name}-{number}") for number in range(1, 1000))
    for folder in [options.out] if options.out else numbered:
        try:
            os.makedirs(folder / files.STAGES_FOLDER)
        except FileExistsError:
            continue
        except (NotADirectoryError, PermissionError, FileNotFoundError) as error:
            raise PlanError(f"{folder}: {error.strerror}; choose another folder with --out") from None
        return folder
    raise PlanError(f"{folder}: another run is writing there")


def _collect_stage(
    stage: str,
    entries: dict[str, Entry],
    session: Session,
    bundle: Recorder,
    progress: Progress,
    launcher: LocalLauncher,
) -> None:
    lasting = STAGES[stage].narrates

    def collect(place: str) -> None:
        entry, out = entries[place], bundle / place
        label = stage if entry.name == stage else f"{stage} {bundle.redact.text(entry.name)}"
        work = session.work / place.removeprefix(f"{files.STAGES_FOLDER}/")
        own = dataclasses.replace(session, work=work, say=lambda detail: progress.doing(label, detail, lasting))
        launcher.check()
        progress.started(label)
        try:
            STAGES[stage].collect(entry, own, out)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            out.write(HARNESS_ERROR_FILE, traceback.format_exc().encode(errors="replace"))
        progress.finished(label)

    # Collectors run off the main thread, so that an interrupt finds it waiting here and can cancel them all.
    pool = ThreadPoolExecutor(2 * launcher.jobs if STAGES[stage].concurrent else 1)
    try:
        list(pool.map(collect, entries))
    except BaseException:
        launcher.cancel()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _conclude(folder: Path, record: Run) -> tuple[Manifest, str]:
    bundle = Folder(folder)
    manifest = judge(bundle, sealed_plan(bundle), record, seal.contents(folder).sizes)
    for name, data in {files.MANIFEST_FILE: to_json(manifest), **reports.render(manifest, STAGES)}.items():
        atomic.write(folder / name, data)
    return manifest, seal.seal(folder)
