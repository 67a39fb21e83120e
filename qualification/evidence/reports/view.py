"""What every report says, worked out once."""

from collections.abc import Iterable, Sequence

from qualification.core.facts import CHECKS, OBJECTIVE, REHEARSAL, Check, EntryResult
from qualification.core.findings import FAIL, INCOMPLETE, PASS, Finding, Verdict
from qualification.core.sections import Column
from qualification.evidence.manifest import Manifest, SubjectRecord
from qualification.evidence.summary import Summary

MAX_FINDINGS = 200
MEANINGS = {
    PASS: "Every check that ran passed.",
    FAIL: "At least one check found a fault. Do not train on this.",
    INCOMPLETE: "No fault was found, but not everything could be checked. This is not a pass.",
}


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
    facts = (entry.facts for own in stages for entry in (own.values() if isinstance(own, dict) else own))
    return MEANINGS[run.verdict] + (" The campaign was a CPU rehearsal." if any(map(REHEARSAL.of, facts)) else "")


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
    rows = {"where": where, "expected": finding.expected, "found": finding.actual, "next": finding.hint}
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
