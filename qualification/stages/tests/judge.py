"""A green run counts only if tests ran, all of them, once, and now."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from qualification.core import exits
from qualification.core.command import Exit
from qualification.core.facts import COUNTS, Fact
from qualification.core.findings import FAIL, INCOMPLETE, Finding, Outcome
from qualification.core.folder import Folder
from qualification.core.session import EXIT_FILE, LOG_FILE
from qualification.io import globs
from qualification.io.messages import InputError, count, some
from qualification.stages.tests import junit, rules
from qualification.stages.tests.collect import OBSERVED_FILE, REPORT_FILE, Config, Observed
from qualification.stages.tests.junit import Case, Report, Status

PYTEST_COLLECTED_NOTHING = 5
CLOCK_SLACK_SECONDS = 2
WIDEST_TIME_ZONE_SECONDS = 14 * 3600
_PYTEST_EXIT = re.compile(r"^!+ _pytest\.outcomes\.Exit: .*|^Exit: .*\n?\Z", re.MULTILINE)
_PYTEST_STOPPED = re.compile(r"^!+ .*(?:stopping after \d+ failures|Interrupt)", re.MULTILINE)
_PYTEST_COLLECTED = re.compile(r"^(?:collecting \.\.\. )?collected (\d+) items?(?:.*/ (\d+) selected)?", re.MULTILINE)


def judge(config: Config, folder: Folder) -> Outcome:
    observed = folder.read(OBSERVED_FILE, Observed)
    tool = f"{config.tool} {observed.tool_version}" if observed.tool_version else "the command"
    facts = Fact("tool", str)(config.tool) | Fact("version", str)(observed.tool_version)
    if stopped := exits.unfinished(folder, "tests", tool):
        return Outcome([stopped], facts=facts)
    bad_exit = exits.problem(folder, "tests", tool, rules.EXIT_STATUS)
    if bad_exit and _did_not_end_by_itself(folder.read(EXIT_FILE, Exit)):
        bad_exit = msgspec.structs.replace(bad_exit, cuts_short=True)
    crash = [bad_exit] if bad_exit else []
    if not config.has_report:
        return Outcome([*crash, *_unreported(config)], f"{tool} {folder.read(EXIT_FILE, Exit).ending}", facts)
    if not folder.has(REPORT_FILE):
        lost = rules.NO_REPORT(folder.place(REPORT_FILE), f"{tool} exited 0 and wrote no report")
        return Outcome(crash or [lost], facts=facts)
    try:
        report = junit.parse(folder.bytes(REPORT_FILE), REPORT_FILE)
    except InputError as error:
        return Outcome([*crash, rules.BAD_REPORT(folder.place(REPORT_FILE), str(error))], facts=facts)

    skipped_last = {
        id for id, case in {case.id: case for case in report.cases}.items() if case.status is Status.SKIPPED
    }
    outcomes = [case for case in report.cases if not (case.id in skipped_last and case.status is Status.PASSED)]
    tally = Counter(case.status for case in outcomes)
    findings = [
        *_failures(report, folder, bad_exit),
        *_gaps(config, report, folder),
        *_reruns(config, report),
        *_staleness(report, observed, folder),
        *_overwritten(report, observed, folder),
    ]
    others = [f"{tally[status]:,} {status}" for status in Status if status is not Status.PASSED and tally[status]]
    coverage = ", ".join([f"{tally[Status.PASSED]:,} of {count(len(outcomes), 'test')} passed", *others])
    facts |= COUNTS({str(status): tally[status] for status in Status})
    return Outcome(findings, coverage if tally[Status.PASSED] or tally[Status.FAILED] else "", facts)


def _did_not_end_by_itself(ended: Exit) -> bool:
    """A signal, or a shell's status for one or for a program that did not start."""
    return not 0 <= (ended.status or 0) < 126


def _named(case: Case, pattern: str) -> bool:
    """Patterns may be JUnit ids, bare test names or pytest's node ids."""
    name, bracket, parameters = pattern.partition("[")
    path, *inner = name.split("::")
    if path.endswith(".py"):
        owner = ".".join([path.removesuffix(".py").replace("/", "."), *inner[:-1]])
        if not inner:
            return globs.matches(case.id, owner) or globs.matches(case.id, f"{owner}[.:]*")
        pattern = f"{owner}::{inner[-1]}{bracket}{parameters}"
    spellings = (case.id, case.id.partition("::")[2], case.id.replace("::", ".", 1))
    return any(globs.matches(text, pattern) or globs.matches(text.partition("[")[0], pattern) for text in spellings)


def _unreported(config: Config) -> Iterator[Finding]:
    if config.tool == "pytest":
        message = "pytest ran without {junit}, so skips and early exits cannot be seen"
        yield rules.UNREPORTED("", message)


def _selected(log: str) -> int:
    """How many tests pytest meant to run, or 0 if it did not say."""
    collected = _PYTEST_COLLECTED.search(log)
    return int(collected[2] or collected[1]) if collected else 0


def _stopped_at_a_failure(report: Report, log: str) -> bool:
    if selected := _selected(log):
        return selected > len(report.cases)
    return bool(_PYTEST_STOPPED.search(log))


def _failures(report: Report, folder: Folder, bad_exit: Finding | None) -> Iterator[Finding]:
    failed = {case.id: case for case in reversed(report.cases) if case.status is Status.FAILED}
    stopped_early = _stopped_at_a_failure(report, folder.text(LOG_FILE))
    for case in reversed(failed.values()):
        cuts_short = stopped_early or case.message.startswith("collection failure")
        if re.search(r"worker '?\w+'? crashed", case.message):
            yield rules.WORKER_CRASHED(
                case.id, "a worker crashed in this test", actual=case.message, cuts_short=cuts_short
            )
        else:
            hint = f"See {folder.place(LOG_FILE)}."
            yield rules.FAILED(case.id, "the test failed", actual=case.message, hint=hint, cuts_short=cuts_short)
    status = folder.read(EXIT_FILE, Exit).status
    if failed and not bad_exit:
        yield rules.DISAGREE(folder.place(EXIT_FILE), "the command exited 0 although its report has failures")
    elif not failed and report.suite_failures:
        message = f"a suite declares {count(report.suite_failures, 'failure')} that no test case shows"
        yield rules.DISAGREE(folder.place(REPORT_FILE), message)
    elif bad_exit and not failed:
        ran = any(case.status is not Status.SKIPPED for case in report.cases)
        if ran or status != PYTEST_COLLECTED_NOTHING:
            yield bad_exit


def _gaps(config: Config, report: Report, folder: Folder) -> Iterator[Finding]:
    """Tests that should have run and did not."""
    place = folder.place(REPORT_FILE)
    ran = [case for case in report.cases if case.status not in (Status.SKIPPED, Status.UNFINISHED)]
    if (distinct := len({case.id for case in ran})) < config.min_tests:
        rule, message = (rules.TOO_FEW, "too few tests ran") if ran else (rules.NONE_RAN, "no test ran")
        yield rule(place, message, expected=f"at least {config.min_tests}", actual=str(distinct))
    for pattern in config.expect:
        if not any(_named(case, pattern) for case in ran):
            yield rules.MISSING(pattern, "an expected test did not run")

    allowed = ("*",) if config.allow_skips is True else config.allow_skips or ()
    skipped = [case for case in report.cases if case.status is Status.SKIPPED]
    if refused := [case for case in skipped if not any(_named(case, pattern) for pattern in allowed)]:
        reasons = some(f"{case.id} ({case.message or 'no reason given'})" for case in refused)
        yield rules.SKIPPED(refused[0].id, f"{count(len(refused), 'test')} skipped", actual=reasons)
    elif skipped:
        yield rules.ALLOWED_SKIPS(place, f"skipped, as the plan allows: {some(case.id for case in skipped)}")

    log = folder.text(LOG_FILE)
    cut_short = _selected(log) > len(report.cases) and all(case.status is not Status.FAILED for case in report.cases)
    if cut_short or _PYTEST_EXIT.search(log[-2000:]) or any(case.status is Status.UNFINISHED for case in report.cases):
        yield rules.EARLY_EXIT(place, "the session ended before all of its tests had run")

    wanted = config.require_property
    if wanted and (bare := [case.id for case in ran if wanted not in case.properties]):
        message = f"{count(len(bare), 'test')} did not record the property `{wanted}`"
        yield rules.NO_PROOF(bare[0], message, actual=some(bare))


def _reruns(config: Config, report: Report) -> Iterator[Finding]:
    failed = {case.id for case in report.cases if case.status is Status.FAILED}
    times = Counter(case.id for case in report.cases if case.status is not Status.UNFINISHED)
    again = {case.id: None for case in report.cases if (case.retried or times[case.id] > 1) and case.id not in failed}
    # An earlier attempt is there because it failed, however the runner files it. Only the last is an outcome.
    last = {case.id: case for case in report.cases}
    for identity in [identity for identity in again if last[identity].status is Status.SKIPPED]:
        tried = last[identity].retried or any(c.id == identity and c.status is not Status.SKIPPED for c in report.cases)
        if tried:
            del again[identity]
            yield rules.FAILED(
                identity,
                "the test was tried again, and the last attempt was skipped, so it never passed",
                actual=last[identity].message,
            )
    if again and config.allow_reruns:
        yield rules.ALLOWED_RERUNS("", f"ran more than once, as the plan allows: {some(again)}")
    if not config.allow_reruns:
        for identity in again:
            yield rules.RERUN(identity, "the test ran more than once before it passed")


def _staleness(report: Report, observed: Observed, folder: Folder) -> Iterator[Finding]:
    written = [observed.report_modified or observed.started]
    for text in report.timestamps:
        with contextlib.suppress(ValueError, OverflowError):
            stamp = datetime.fromisoformat(text)
            zone_slack = 0 if stamp.tzinfo else WIDEST_TIME_ZONE_SECONDS
            if stamp.year > 1970:  # Some runners write the epoch for "no time".
                written.append(stamp.replace(tzinfo=stamp.tzinfo or UTC).timestamp() + zone_slack)
    if min(written) < observed.started - CLOCK_SLACK_SECONDS:
        message = "the report is older than this run, so it was copied from an earlier one"
        yield rules.STALE_REPORT(folder.place(REPORT_FILE), message)


def _overwritten(report: Report, observed: Observed, folder: Folder) -> Iterator[Finding]:
    final = {(case.id, case.status) for case in report.cases}
    for number in range(1, observed.earlier_reports + 1):
        name = f"earlier-{number}.xml"
        lost = [case for case in junit.parse(folder.bytes(name), name).cases if (case.id, case.status) not in final]
        if lost:
            failed = [case for case in lost if case.status is Status.FAILED]
            message = f"a later report replaced this one and hid {count(len(failed or lost), 'failure' if failed else 'result')}"
            verdict = FAIL if failed else INCOMPLETE
            yield rules.OVERWRITTEN(folder.place(name), message, verdict, actual=some(c.id for c in failed or lost))
