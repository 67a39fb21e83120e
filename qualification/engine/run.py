"""One run: collect every stage, judge, and seal last."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from qualification import __version__
from qualification.core import plan as plans
from qualification.core.findings import FAIL, PASS, WARN, Finding
from qualification.core.folder import Folder, Recorder, to_json
from qualification.core.git import revision
from qualification.core.plan import Plan
from qualification.core.plan_secrets import redactor_for
from qualification.core.session import Session, Shell
from qualification.core.stage import Entry
from qualification.core.subject import SUBJECT_FILE, Subject, make_subject
from qualification.engine import redact, work
from qualification.engine.collect import Collection, Progress, inspect_interpreter
from qualification.engine.judge import UNJUDGED_FILE, OutOfMemory, judge, judge_stage, presented, sealed_plan
from qualification.engine.version import judges_digest
from qualification.evidence import manifest as files
from qualification.evidence import reports, seal, sign
from qualification.evidence.manifest import Manifest, Run, SubjectRecord
from qualification.io import atomic
from qualification.io.messages import InputError, PlanError
from qualification.launch.local import LocalLauncher
from qualification.stages import STAGES

DEFAULT_PARENT = Path("evidence")
RAW_FOLDER = "raw"

FOUND_FILE = "found-so-far.json"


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
    only: str = ""
    """The name of one entry. The bundle says that the others did not run."""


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


class Interrupted(KeyboardInterrupt):
    def __init__(self, failures: list[Finding]) -> None:
        self.failures = failures


def _require_secrets(stage: str, entry: Entry, subject: Subject) -> None:
    for name in plans.secrets_used(entry):
        if not subject.env.get(name):
            raise PlanError(f"[[{stage}]] {entry.name} uses {{secret:{name}}}; set the variable {name} to that secret")


def prepare(options: Options) -> Prepared:
    if options.plan_text:
        plan, base = plans.parse(options.plan_text, "the command line", STAGES), Path.cwd()
    else:
        plan, base = plans.load(options.plan, STAGES)
    stages = plans.select(plan, options.stages)
    prepared = Prepared(options, plan, base, stages, plan.python(base, options.python))
    subject = prepared.subject(Path())
    for stage in stages:
        for entry in plan.entries(stage):
            STAGES[stage].check_inputs(entry, base)
            _require_secrets(stage, entry, subject)
    redact.for_plan(plan, redactor_for(plan))
    if options.out:
        seal.require_empty(options.out)
    return prepared


def describe(prepared: Prepared) -> dict[str, dict[str, list[str]]]:
    """By stage and entry, what a run would do."""
    subject, hide = prepared.subject(Path("<work>/caches")), redactor_for(prepared.plan)
    return {
        stage: {
            entry.name: [hide.text(line) for line in STAGES[stage].describe(entry, subject)]
            for entry in prepared.plan.entries(stage)
        }
        for stage in prepared.stages
    }


def run(prepared: Prepared, progress: Progress, sealing: Callable[[], None] = lambda: None) -> Result:
    """`sealing` is called when the result is in, and nothing should interrupt any more."""
    options = prepared.options
    if options.sign:
        sign.check_key(options.sign)
    with work.folder(options.work) as work_folder:
        try:
            folder, record = _collect(prepared, work_folder.path, progress)
        finally:
            shutil.rmtree(work_folder.path / RAW_FOLDER, ignore_errors=True)
        manifest = _conclude(folder, record)
        sealing()
        identity = seal.seal(folder)
        if options.sign:
            sign.sign(folder, options.sign)
        doubted = [name for name, stage in manifest.stages.items() if stage.verdict is not PASS]
        work_folder.keep = any(STAGES[name].keeps_work(work_folder.path) for name in doubted)
        return Result(manifest, folder, identity, work_folder.path if work_folder.keep else None)


def _collect(prepared: Prepared, work: Path, progress: Progress) -> tuple[Path, Run]:
    options, plan = prepared.options, prepared.plan
    created, raw = datetime.now(UTC), Recorder(Folder(work / RAW_FOLDER), redactor_for(plan))
    shell = Shell(prepared.subject(work / "caches"), work, launcher := LocalLauncher(options.jobs))
    interpreter = inspect_interpreter(shell, Recorder(Folder(shell.scratch()), raw.redact))
    folder = _claim(options, created)
    outputs = [folder, DEFAULT_PARENT, work, *([options.work] if options.work else [])]
    before = revision(shell, shell.subject.cwd, outputs=outputs)
    raw.record(SUBJECT_FILE, interpreter)
    entries = [(STAGES[name], entry) for name in STAGES for entry in plan.entries(name)]
    imported = tuple(module for _, entry in entries for module in entry.imported_modules)
    lent = {
        name: argv for stage, entry in entries for name, argv in stage.commands(entry, prepared.python, work).items()
    }
    session = Session(shell.subject, work, launcher, interpreter, prepared.base, work, None, imported, lent)
    collection = Collection(plan, session, raw, progress, launcher, options.cold, options.strict, options.only)
    try:
        collection.run(prepared.stages)
    except KeyboardInterrupt:
        raise Interrupted(_leave_unsealed(collection, folder)) from None
    dirty = before.dirty or revision(shell, shell.subject.cwd, untracked=False) != before
    hide, nonce = redact.faithfully(raw.path, folder, plan, prepared.stages, raw.redact), secrets.token_hex(16)
    texts = (plan.subject.name or prepared.base.name, prepared.python, str(shell.subject.cwd))
    name, python, cwd = map(hide.text, texts)
    record = Run(
        format=files.FORMAT,
        nonce=nonce,
        created=created.strftime("%Y-%m-%dT%H:%M:%SZ"),
        subject=SubjectRecord(name, python, cwd, before.commit, dirty),
        requested=tuple(word.lower() for word in options.stages) or ("cpu",),
        stages=tuple(prepared.stages),
        strict=options.strict,
        cold=options.cold,
        jobs=options.jobs,
        qualify=__version__,
        judges=judges_digest(),
        seconds=collection.seconds,
        tables=redact.digests(plan, sealed_plan(Folder(folder)), nonce),
    )
    atomic.write(folder / files.RUN_FILE, to_json(record))
    return folder, record


def _leave_unsealed(collection: Collection, folder: Path) -> list[Finding]:
    """Keeps the logs so far, and the faults and warnings that have been found, which it returns too."""
    raw, plan = collection.out, collection.plan
    with contextlib.suppress(OSError, InputError):
        redact.learn(raw.path, raw.redact)  # A finding may quote a log in which a secret was printed.
    unfinished = (early for early in collection.early if early[:2] not in collection.finished)
    findings = [presented(finding, entry.name, plan, raw.redact.text) for _, entry, finding in unfinished]
    with contextlib.suppress(OSError, InputError, MemoryError):
        stages = list(dict.fromkeys(stage for stage, _ in collection.finished))
        hide = redact.faithfully(raw.path, folder, plan, stages, raw.redact)
        ended, bundle = {(stage, hide.text(entry.name)) for stage, entry in collection.finished}, Folder(folder)
        for stage in stages:
            judged = judge_stage(bundle, sealed_plan(bundle), stage, False)
            findings += [finding for finding in judged.findings if (stage, finding.name) in ended]
    found = [finding for finding in findings if finding.verdict in (FAIL, WARN)]
    with contextlib.suppress(OSError):
        atomic.write(folder / FOUND_FILE, to_json({"format": 1, "findings": found}))
    return found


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


def _conclude(folder: Path, record: Run) -> Manifest:
    bundle = Folder(folder)
    while True:
        try:
            manifest = judge(bundle, sealed_plan(bundle), record, seal.contents(folder).sizes)
            break
        except OutOfMemory as error:  # Written down, so that a larger machine comes to the same verdict.
            atomic.write(folder / error.place / UNJUDGED_FILE, to_json("out of memory"))
    for name, data in {files.MANIFEST_FILE: to_json(manifest), **reports.render(manifest, STAGES)}.items():
        atomic.write(folder / name, data)
    return manifest
