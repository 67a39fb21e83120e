"""The reward verdict: every call returned, the same each time, and with the grade that is known for it."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from qualification.core import exits
from qualification.core import rules as common
from qualification.core.catalogue import Rule
from qualification.core.command import Exit
from qualification.core.facts import COUNTS
from qualification.core.findings import WARN, Finding, Outcome
from qualification.core.folder import Folder
from qualification.core.session import EXIT_FILE, LOG_FILE
from qualification.io.messages import count
from qualification.stages.reward import rules
from qualification.stages.reward.cases import AFTER_REASONING, BEFORE_A_REMARK, NO_ANSWER, Case, Row
from qualification.stages.reward.collect import CALLS_FILE, Calls, Result
from qualification.stages.reward.config import Config

MAX_EXAMPLES = 8
_REPEATS = {
    "later": (rules.VARIES, "its grade changes between calls"),
    "thread": (rules.THREAD_DEPENDENT, "its grade changes off the main thread"),
    "load": (rules.LOAD_DEPENDENT, "its grade changes when many calls come at once"),
    "after": (rules.DEGRADES, "its grade changes after huge answers"),
}


@dataclass(frozen=True)
class Call:
    row: Row
    case: Case
    result: Result
    accepted: bool

    @property
    def outcome(self) -> str:
        return self.result.error or self.result.odd or f"{self.result.reward:g}"

    def __str__(self) -> str:
        return f"line {self.row.line}, {self.case.label}: {self.case.response[:100]!r} for {self.row.answer[:60]!r} gave {self.outcome}"


def judge(config: Config, folder: Folder) -> Outcome:
    record = folder.read(CALLS_FILE, Calls)
    if not record.rows:
        return Outcome([rules.NO_ROWS(config.rows, "it has no rows")])
    made = [
        Call(record.rows[case.row], case, result, result.reward is not None and result.reward >= config.threshold)
        for case, result in zip(record.cases, record.results, strict=False)
    ]
    findings = list(_endings(config, folder, made, len(record.cases)))
    calls = [call for call in made if not call.result.ended]
    if config.url and calls and all("URLError" in call.result.error for call in calls):
        return Outcome([rules.UNREACHABLE(config.url, "the server does not answer", actual=calls[0].outcome)])
    first = [call for call in calls if not call.case.again and call.case.kind != "broken"]
    findings += [*_grades(config, first), *_repeats(config, first, calls), *_broken(config, calls)]
    right, wrong = (
        [call for call in first if call.case.kind in kinds]
        for kinds in (("right", "optional", "long"), ("wrong", "barely", "huge"))
    )
    right += _answered_early(first)
    counts = {"rows": len(record.rows), "right": len(right), "false_rejects": sum(not call.accepted for call in right)}
    counts |= {"wrong": len(wrong), "false_accepts": sum(call.accepted for call in wrong)}
    coverage = (
        f"{config.subject} on {len(record.rows):,} of {count(record.total_rows, 'row')}:"
        f" {counts['false_accepts']:,} false accepts among {count(len(wrong), 'wrong response')},"
        f" {counts['false_rejects']:,} false rejects among {len(right):,} right ones; {len(calls) - len(first):,} further calls"
    )
    # An error on some responses leaves the others graded. If it leaves no right or no wrong one, nothing was told apart.
    graded = {call.case.kind for call in first if call.result.reward is not None and call.case.response}
    is_whole = len(made) == len(record.cases) and graded >= {"right", "wrong"}
    return Outcome(findings, coverage if is_whole else "", COUNTS(counts))


def _answered_early(calls: Sequence[Call]) -> list[Call]:
    """A grader may insist that the answer comes last. One that takes a short remark after it must take a long one."""
    lenient = {call.case.row for call in calls if call.case.label == BEFORE_A_REMARK and call.accepted}
    return [call for call in calls if call.case.kind == "early" and call.case.row in lenient]


def _endings(config: Config, folder: Folder, made: Sequence[Call], planned: int) -> Iterator[Finding]:
    ended = [call for call in made if call.result.ended]
    for call in ended[:1]:
        records, place = folder / call.result.ended, f"{config.rows}:{call.row.line}"
        _, hung, stack = records.text(LOG_FILE).rpartition("Timeout (")
        labels = ", ".join(dict.fromkeys(other.case.label for other in ended))
        if hung:
            frames = "\n".join(
                line.strip() for line in stack.splitlines() if line.startswith("  File") and "/probes/" not in line
            )
            message = f"it did not return within {config.call_timeout:g} s on: {labels}"
            yield rules.HANGS(place, message, actual=frames[:800])
        else:
            message = f"the process {records.read(EXIT_FILE, Exit).ending} on: {labels}"
            yield common.CRASHED.of("reward")(place, message, actual=exits.last_lines(records), cuts_short=False)
    if len(made) < planned:
        last = folder / [name for name in folder.children() if name.startswith("process-")][-1]
        stopped = exits.unfinished(last, "reward", config.subject)
        if not made:
            stopped = exits.problem(last, "reward", f"importing {config.subject}")
        yield stopped or common.NOT_RUN.of("reward")(config.rows, f"{count(planned - len(made), 'call')} were not made")


def _finding(rule: Rule, config: Config, what: str, calls: Sequence[Call], **more: Any) -> Finding:
    kinds = Counter(call.case.label for call in calls)
    examples = {call.case.label: call for call in reversed(calls)}
    shown = "\n".join(f"{number:,} like {examples[label]}" for label, number in kinds.most_common(MAX_EXAMPLES))
    message = f"{count(len(calls), 'response')}: {what}"
    return rule(f"{config.rows}:{calls[0].row.line}", message, actual=shown, **more)


def _grades(config: Config, calls: Sequence[Call]) -> Iterator[Finding]:
    def graded(accepted: bool, *kinds: str) -> list[Call]:
        return [
            call
            for call in calls
            if call.case.kind in kinds and call.result.reward is not None and call.accepted == accepted
        ]

    # Only where short reasoning is taken is it the length that was refused.
    short = {call.case.row for call in graded(True, "optional") if call.case.label == AFTER_REASONING}
    too_long = [call for call in graded(False, "long") if call.case.row in short]
    missed = [call for call in _answered_early(calls) if call.result.reward is not None and not call.accepted]
    why_rejected = ""
    if not graded(True, "right"):
        why_rejected = 'If it wants answers in another form, state `formats`, such as ["#### {answer}"].'
    elif too_long:
        why_rejected = "If your responses are never this long, or length is meant to cost, state `response_length`."
    elif missed:
        why_rejected = (
            "It takes a short remark after the answer, and not a long one. See if it reads only a reply's end."
        )
    checks = [
        (rules.FALSE_ACCEPT, "wrong, and rewarded", graded(True, "wrong", "huge"), ""),
        (
            rules.FALSE_REJECT,
            "right, and not rewarded",
            graded(False, "right") + too_long + missed,
            why_rejected,
        ),
        (
            dataclasses.replace(common.CRASHED.of("reward"), cuts_short=False),
            "it raised an error",
            [c for c in calls if c.result.error],
            "A model can write anything.",
        ),
        (rules.BAD_RESULT, "it returned no finite number", [call for call in calls if call.result.odd], ""),
        (rules.INEXACT, "slightly wrong, and rewarded", graded(True, "barely"), ""),
        (rules.FORMAT_REJECTED, "right but written in another way, and not rewarded", graded(False, "optional"), ""),
    ]
    yield from (_finding(rule, config, what, found, hint=hint) for rule, what, found, hint in checks if found)


def _repeats(config: Config, first: Sequence[Call], calls: Sequence[Call]) -> Iterator[Finding]:
    """The first kind alone, since a grader that varies differs everywhere."""
    before = {(call.case.row, call.case.label): call.result.reward for call in first}
    for again, (rule, what) in _REPEATS.items():
        alike = [call for call in calls if call.case.again == again]
        if changed := [
            call
            for call in alike
            if before.get((call.case.row, call.case.label), call.result.reward) != call.result.reward
        ]:
            yield _finding(rule, config, what, changed)
            return


def _broken(config: Config, calls: Sequence[Call]) -> Iterator[Finding]:
    graded = [call for call in calls if call.case.kind == "broken" and call.result.reward is not None]
    if rewarded := [call for call in graded if call.accepted]:
        yield _finding(rules.SWALLOWS_ERRORS, config, "wrong, and rewarded once the row is broken", rewarded)
    elif zeros := [call for call in graded if call.case.label == NO_ANSWER]:
        yield _finding(
            rules.SWALLOWS_ERRORS, config, "graded, although the row was given without its answer", zeros, verdict=WARN
        )
