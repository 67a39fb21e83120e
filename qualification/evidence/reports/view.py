"""What every report says, worked out once."""

from collections.abc import Iterable
from dataclasses import dataclass

from qualification.core.findings import Finding, Verdict
from qualification.evidence.manifest import Manifest, SubjectRecord
from qualification.evidence.summary import Summary

OBJECTIVES = ("ppo", "grpo", "dppo", "flow-dppo")
COLUMNS = ("CPU resume", "Recipe", "GPU end to end", "Matched speed")
NOT_RUN, NOT_MEASURED = "not run", "not measured"
MAX_FINDINGS = 200
MEANINGS = {
    Verdict.PASS: "Every check that ran passed.",
    Verdict.FAIL: "At least one check found a fault. Do not train on this.",
    Verdict.INCOMPLETE: "No fault was found, but not everything could be checked. This is not a pass.",
}


@dataclass(frozen=True)
class Row:
    name: str
    cells: tuple[str, ...]


def matrix(run: Manifest) -> list[Row]:
    """Entries of the same name share a row."""
    resumes, recipes = run.entries("resume"), run.entries("recipe")
    campaign = run.campaign_objectives()
    trainers, rows = campaign | resumes, []
    for name in dict.fromkeys([*resumes, *recipes, *campaign, *OBJECTIVES]):
        reference = name in trainers and trainers[name].facts.get("objective")
        if name in trainers | recipes or all(entry.facts.get("objective") != name for entry in resumes.values()):
            label = name if not reference else f"{name} (reference{'' if reference == name else f' {reference}'})"
            cells = [
                str(entries[name].verdict) if name in entries else NOT_RUN for entries in (resumes, recipes, campaign)
            ]
            if name in campaign and campaign[name].facts["rehearsal"]:
                cells[2] = f"{NOT_RUN} (CPU rehearsal: {cells[2]})"
            rows.append(Row(label, (*cells, NOT_MEASURED)))
    return rows


def meaning(run: Manifest | Summary) -> str:
    entries = run.stages["campaign"].entries if "campaign" in run.stages else []
    rehearsed = any(
        entry.facts.get("rehearsal") for entry in (entries.values() if isinstance(entries, dict) else entries)
    )
    return MEANINGS[run.verdict] + " The campaign was a CPU rehearsal." * rehearsed


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """What needs attention, the worst first; then what was waived."""
    order = list(Verdict)[::-1]
    return sorted(
        (f for f in findings if f.verdict is not Verdict.PASS or f.waived), key=lambda f: order.index(f.verdict)
    )


def attention(run: Manifest) -> list[Finding]:
    return ranked(finding for _, finding in run.findings())


def notes(run: Manifest) -> list[Finding]:
    return [f for _, f in run.findings() if f.verdict is Verdict.PASS and not f.waived and not f.rule.endswith(".ok")]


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
