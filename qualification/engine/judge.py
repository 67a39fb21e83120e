"""From a bundle's raw files to its manifest.

Pure: it reads the bundle and nothing else, no clock, host or network. An entry passes only if its judge states what
it covered. A waiver can excuse a fault that was found, never something that was not examined.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence

import msgspec

from qualification import frameworks
from qualification.core import plan as plans
from qualification.core import rules as common
from qualification.core.facts import NOT_SHOWN, REHEARSAL, EntryResult
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN, Finding, Outcome, Verdict, overall
from qualification.core.folder import Folder
from qualification.core.plan import Plan, Waiver
from qualification.core.stage import Entry
from qualification.core.subject import SUBJECT_FILE, Interpreter
from qualification.evidence import manifest as files
from qualification.evidence.manifest import Manifest, Run, Scope, StageResult
from qualification.io import globs
from qualification.io.messages import InputError
from qualification.io.text import printable
from qualification.stages import STAGES

HARNESS_ERROR_FILE, WITHHELD_FILE = "harness-error.log", "withheld.json"
REDACTED_FILE, UNJUDGED_FILE = "redacted.json", "unjudged.json"
MAX_TEXT = 4000
_QUOTING, _QUOTING_LISTS = ("where", "message", "expected", "actual", "hint"), ("also", "repeat")
_NOTED_PACKAGES = ("torch", "numpy")


class OutOfMemory(MemoryError):
    """It says something of the machine that judges, and nothing of the evidence."""

    def __init__(self, place: str) -> None:
        super().__init__(f"while judging {place}")
        self.place = place


def sealed_plan(bundle: Folder) -> Plan:
    return plans.parse(bundle.text(files.PLAN_FILE), files.PLAN_FILE, STAGES)


def entry_folder(stage: str, entry: Entry) -> str:
    return f"{files.STAGES_FOLDER}/{stage}" + ("" if STAGES[stage].single else f"/{entry.slug}")


def judge(bundle: Folder, plan: Plan, run: Run, sizes: Mapping[str, int]) -> Manifest:
    interpreter = bundle.read(SUBJECT_FILE, Interpreter)
    stages = {name: judge_stage(bundle, plan, name, run.strict, run.seconds.get(name, 0.0)) for name in run.stages}
    not_run = tuple(name for name in plan.stages if name not in stages)
    installed = interpreter.installed()
    platform = {"python": interpreter.markers["python_full_version"], "libc": interpreter.libc}
    platform["machine"] = interpreter.markers["platform_machine"]
    identity = [*platform.values(), *sorted(f"{key}=={found.version}" for key, found in installed.items())]
    noted = {name: installed[name].version for name in (*_NOTED_PACKAGES, *frameworks.packages()) if name in installed}
    return Manifest(
        format=run.format,
        verdict=overall(stage.verdict for stage in stages.values()),
        created=run.created,
        nonce=run.nonce,
        subject=run.subject,
        environment=hashlib.sha256("\n".join(identity).encode(errors="replace")).hexdigest(),
        versions={"qualify": run.qualify, **platform, **noted},
        scope=Scope(run.stages, not_run, run.strict, tuple(_not_shown(stages, not_run))),
        stages=stages,
        sizes=dict(sizes),
    )


def judge_stage(bundle: Folder, plan: Plan, stage: str, strict: bool, seconds: float = 0.0) -> StageResult:
    waivers = [waiver for waiver in plan.waivers if waiver.stage == stage]
    used: set[Waiver] = set()
    findings: list[Finding] = []
    entries = {}
    for name, outcome in _outcomes(bundle, plan, stage):
        of_entry = [_waived(_tidy(finding, name), waivers, used) for finding in outcome.findings]
        if all(finding.verdict in (PASS, WARN) for finding in of_entry):
            closing = common.OK.of(stage)("", outcome.coverage)
            if not outcome.coverage:
                closing = common.EXAMINED_NOTHING.of(stage)("", "nothing was examined, so nothing can pass")
            elif cause := next((finding for finding in of_entry if finding.cuts_short), None):
                closing = common.CUT_SHORT.of(stage)(
                    cause.where, f"{cause.rule} is waived, but it kept checks from running"
                )
            of_entry.insert(0, _tidy(closing, name))
        verdict = overall((finding.verdict for finding in of_entry), strict)
        entries[name] = EntryResult(verdict, printable(outcome.coverage), outcome.facts)
        findings += of_entry
    for waiver in waivers:
        if waiver not in used:
            message = f"the waiver of {waiver.rule} excused nothing (its reason: {waiver.reason})"
            findings.append(_tidy(common.WAIVE_UNUSED(waiver.where, message), "waive"))
    passed = sum(entry.verdict is PASS for entry in entries.values())
    coverage = (
        next(iter(entries.values())).coverage if len(entries) == 1 else f"{passed} of {len(entries)} entries pass"
    )
    if any(REHEARSAL.of(entry.facts) for entry in entries.values()) and len(entries) > 1:
        coverage = f"CPU rehearsal: {coverage}"
    verdict = overall((finding.verdict for finding in findings), strict)
    return StageResult(verdict, tuple(findings), coverage, seconds, entries)


def _outcomes(bundle: Folder, plan: Plan, stage: str) -> Iterator[tuple[str, Outcome]]:
    for entry in plan.entries(stage):
        outcome = judge_entry(stage, entry, bundle / entry_folder(stage, entry))
        for name, part in outcome.parts.items() or [(entry.name, Outcome())]:
            source = part if outcome.parts else outcome
            yield name, msgspec.structs.replace(source, findings=[*outcome.findings, *part.findings])


def judge_entry(stage: str, entry: Entry, folder: Folder) -> Outcome:
    if not folder.has():
        return Outcome([common.NOT_RUN.of(stage)(folder.name, "planned, but there is no record of it")])
    if folder.has(WITHHELD_FILE):
        return Outcome([common.NOT_STARTED.of(stage)("", "not started, because the stages before it did not all pass")])
    if folder.has(UNJUDGED_FILE):
        return Outcome([common.HARNESS_ERROR(folder.name, "the machine ran out of memory while judging")])
    if folder.has(REDACTED_FILE):
        verdict = FAIL if folder.read(REDACTED_FILE, Verdict) is FAIL else INCOMPLETE
        message = "what was judged depends on a secret's value, which the evidence cannot hold"
        if verdict is FAIL:
            message += "; with it, the entry failed"
        return Outcome([common.HARNESS_REDACTED(folder.name, message, verdict)])
    crash = []
    if folder.has(HARNESS_ERROR_FILE):
        reason = folder.text(HARNESS_ERROR_FILE).strip().rpartition("\n")[2]
        crash = [common.HARNESS_ERROR(folder.place(HARNESS_ERROR_FILE), f"could not collect: {reason}")]
    try:
        outcome = STAGES[stage].judge(entry, folder)
    except MemoryError:
        raise OutOfMemory(folder.name) from None
    except InputError as error:
        return Outcome(crash or [common.HARNESS_UNREADABLE(folder.name, f"could not judge: {error}")])
    except Exception as error:  # A judge that breaks must not take the other stages' results with it.
        message = f"could not judge: {type(error).__name__}: {error}"
        return Outcome(crash or [common.HARNESS_ERROR(folder.name, message)])
    return msgspec.structs.replace(outcome, findings=[*crash, *outcome.findings])


def presented(finding: Finding, name: str, plan: Plan, hide: Callable[[str], str]) -> Finding:
    """One that was found in records from which no secret had been removed yet."""
    texts = {key: hide(getattr(finding, key)) for key in _QUOTING}
    lists = {key: tuple(map(hide, getattr(finding, key))) for key in _QUOTING_LISTS}
    return _waived(_tidy(msgspec.structs.replace(finding, **texts, **lists), hide(name)), plan.waivers, set())


def _tidy(finding: Finding, name: str) -> Finding:
    """Findings quote the subject, so their text is bounded and cannot steer a terminal."""
    texts = {key: getattr(finding, key) for key in _QUOTING}
    texts = {key: printable(text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + "…") for key, text in texts.items()}
    lists = {key: tuple(map(printable, getattr(finding, key))) for key in _QUOTING_LISTS}
    return msgspec.structs.replace(finding, name=printable(name), **texts, **lists)


def _waived(finding: Finding, waivers: Sequence[Waiver], used: set[Waiver]) -> Finding:
    """A cause with several places is excused only when all of them are."""
    fitting = [w for w in waivers if globs.matches(finding.rule, w.rule) and globs.matches(finding.name, w.name)]
    if finding.verdict not in (FAIL, WARN) or not fitting:
        return finding
    excuses = {
        at: next((w for w in fitting if globs.matches(at, w.where)), None) for at in (finding.where, *finding.also)
    }
    used.update(filter(None, excuses.values()))
    if remaining := [place for place, waiver in excuses.items() if not waiver]:
        return msgspec.structs.replace(finding, where=remaining[0], also=tuple(remaining[1:]))
    reasons = dict.fromkeys(waiver.reason for waiver in excuses.values() if waiver)
    return msgspec.structs.replace(finding, verdict=PASS, waived=printable("; ".join(reasons)))


def _not_shown(stages: Mapping[str, StageResult], not_run: Sequence[str]) -> list[str]:
    entries = [entry for stage in stages.values() for entry in stage.entries.values()]
    limits = [limit for stage in reversed(STAGES.values()) for limit in stage.limits(entries)]
    if not_run:
        limits.append(f"In the plan but not run: {', '.join(not_run)}.")
    limits += [limit for entry in entries for limit in NOT_SHOWN.of(entry.facts) or ()]
    return [printable(limit) for limit in dict.fromkeys(limits)]
