"""What every report says, worked out once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from qualification.core.facts import (
    CHECKS,
    NOT_SHOWN,
    OBJECTIVE,
    REHEARSAL,
    STAND_INS,
    UNUSED,
    UPDATES,
    WORTH_ENABLING,
    Check,
    EntryResult,
)
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN, Finding, Verdict
from qualification.core.sections import Column
from qualification.evidence.manifest import Manifest, SubjectRecord
from qualification.evidence.summary import Summary
from qualification.io.messages import count

MAX_FINDINGS, MOST_WORTH_ENABLING = 200, 3
MEANINGS = {
    PASS: "Every check that ran passed.",
    FAIL: "At least one check found a fault. Do not train on this.",
    INCOMPLETE: "No fault was found, but not everything could be checked. This is not a pass.",
}
_MINOR = (
    "It fails only on minor findings or on warnings. Read how much each matters, and waive it if you can live with it."
)


def matrix(run: Manifest, columns: Sequence[Column]) -> dict[str, list[str]]:
    """By label, the cells of a row."""
    objectives = run.values(OBJECTIVE)
    rows = {}
    for name in dict.fromkeys(name for column in columns for name in column.cells):
        cells = [column.cells.get(name, column.absent) for column in columns]
        objective = objectives.get(name) if cells != [column.absent for column in columns] else None
        rows[f"{name} (reference{'' if objective == name else f' {objective}'})" if objective else name] = cells
    return dict(sorted(rows.items(), key=lambda row: row[1] == [column.absent for column in columns]))


def meaning(run: Manifest | Summary) -> str:
    stages = [stage.entries for stage in run.stages.values()]
    facts = (
        entry.facts for entries in stages for entry in (entries.values() if isinstance(entries, dict) else entries)
    )
    rehearsal = " The campaign was a CPU rehearsal." if any(map(REHEARSAL.of, facts)) else ""
    if isinstance(run, Summary):
        return MEANINGS[run.verdict] + rehearsal
    grave = [finding for finding in attention(run) if finding.verdict is FAIL and not finding.minor]
    usual = MEANINGS[run.verdict] if grave or run.verdict is not FAIL else _MINOR
    return " ".join(filter(None, [usual, scope(run)])) + rehearsal


def scope(run: Manifest) -> str:
    """Said first, where it is so."""
    entries = [entry.facts for stage in run.stages.values() for entry in stage.entries.values()]
    if run.verdict is not PASS or any(UPDATES.of(facts) and not OBJECTIVE.of(facts) for facts in entries):
        return ""
    return "No trainer of yours ran: this verdict is on the environment alone, and on what else is listed."


def of_a_pass(run: Manifest) -> str:
    """What it means, in one sentence."""
    entries = [entry.facts for stage in run.stages.values() for entry in stage.entries.values()]
    watched = [facts for facts in entries if CHECKS.of(facts) and not OBJECTIVE.of(facts)]
    apart = ", apart from the warnings above" if any(finding.verdict is WARN for finding in attention(run)) else ""
    if not watched:
        rehearsal = ", and the campaign was a CPU rehearsal" if any(map(REHEARSAL.of, entries)) else ""
        return f"Every check that ran passed{apart}{rehearsal}."
    updates = count(min(UPDATES.of(facts) or 0 for facts in watched), "update")
    where = " on stand-ins for a GPU" if any(STAND_INS.name in facts for facts in watched) else ""
    return f"The checks above found no fault in your first {updates}{where}{apart}."


def worth_enabling(run: Manifest) -> list[str]:
    """The few limits that a terminal has room for. The reports list them all."""
    limits = [f"In the plan but not run: {', '.join(run.scope.not_run)}."] if run.scope.not_run else []
    for entry in (entry for stage in run.stages.values() for entry in stage.entries.values()):
        limits += (WORTH_ENABLING if WORTH_ENABLING.name in entry.facts else NOT_SHOWN).of(entry.facts) or ()
    return list(dict.fromkeys(limits))[:MOST_WORTH_ENABLING]


def columns_of(run: Manifest, columns: Sequence[Column]) -> list[Column]:
    """The reference stack's objectives, and what did not run for them, are no part of a report on another trainer."""
    if run.values(OBJECTIVE):
        return list(columns)
    ran = {name for stage in run.stages.values() for name in stage.entries}
    narrowed = [replace(column, cells={n: cell for n, cell in column.cells.items() if n in ran}) for column in columns]
    return [column for column in narrowed if column.cells]


def versions(run: Manifest) -> dict[str, str]:
    """Without the frameworks that are installed and that no trainer used."""
    unused = [set(UNUSED.of(entry.facts) or ()) for entry in run.having(UNUSED).values()]
    hidden = set.intersection(*unused) if unused else set()
    return {name: version for name, version in run.versions.items() if name not in hidden}


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """What needs attention, the worst first; then what was waived."""
    order = list(Verdict)[::-1]
    return sorted((f for f in findings if f.verdict is not PASS or f.waived), key=lambda f: order.index(f.verdict))


def attention(run: Manifest) -> list[Finding]:
    return ranked(finding for _, finding in run.findings())


def notes(run: Manifest) -> list[Finding]:
    return [f for _, f in run.findings() if f.verdict is PASS and not f.waived and not f.rule.endswith(".ok")]


def label(finding: Finding) -> str:
    return "waived" if finding.waived else str(finding.verdict)


def details(finding: Finding) -> list[tuple[str, str]]:
    where = finding.where + (f" and {len(finding.also)} more" if finding.also else "")
    rows = {
        "where": where,
        "expected": finding.expected,
        "found": finding.actual,
        "matters": finding.matters,
        "next": finding.hint,
    }
    return [
        (name, text)
        for name, text in {**rows, "repeat": "\n".join(finding.repeat), "waived": finding.waived}.items()
        if text
    ]


def revision(subject: SubjectRecord | Summary) -> str:
    if not subject.commit:
        return "no commit (not a Git checkout)"
    return subject.commit + (", with uncommitted changes" if subject.dirty else "")


def checks(entry: EntryResult) -> list[Check]:
    return CHECKS.of(entry.facts) or []
