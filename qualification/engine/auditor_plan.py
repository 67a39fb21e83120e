"""Holds a sealed plan against the auditor's own."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import msgspec

from qualification.core import plan as plans
from qualification.core import plan_secrets
from qualification.core import rules as common
from qualification.core.findings import INCOMPLETE, Finding, overall
from qualification.core.plan import Plan
from qualification.core.redactor import REDACTED
from qualification.evidence import rules
from qualification.evidence.manifest import Manifest, Run, StageResult
from qualification.stages import STAGES


def _comparable(text: str) -> Plan:
    return plans.parse(plan_secrets.unnumbered(text), "the plan", STAGES)


def _differing(ours: Any, theirs: Any) -> list[str]:
    return [name for name in ours.__struct_fields__ if getattr(ours, name) != getattr(theirs, name)]


def _restored(sealed: Plan, expected: Plan, run: Run) -> Plan:
    """Puts the auditor's table where the sealed one differs from it only in a secret, and its digest is the same."""

    def restore(table: str, parts: Any, candidates: Any) -> Any:
        for number, part in enumerate(parts):
            digest = run.tables.get(f"{table}/{number}")
            alike = (
                other
                for other in (candidates if digest else ())
                if all(REDACTED in repr(getattr(part, key)) or key == "timeout" for key in _differing(part, other))
            )
            yield next((other for other in alike if plan_secrets.digest(other, run.nonce) == digest), part)

    return dataclasses.replace(
        sealed,
        subject=next(restore("subject", [sealed.subject], [expected.subject])),
        stages={
            name: tuple(restore(name, parts, expected.stages.get(name, ()))) for name, parts in sealed.stages.items()
        },
        waivers=tuple(restore("waive", sealed.waivers, expected.waivers)),
    )


def weaker(sealed: Plan, expected: Plan, run: Run) -> Iterator[Finding]:
    """The sealed plan may check more than the auditor's, but nothing less and nothing else."""
    expected = _comparable(plan_secrets.without_secrets(expected))
    sealed = _restored(_comparable(sealed.text), expected, run)

    if keys := [
        key for key in _differing(expected.subject, sealed.subject) if key not in ("name", "python", "secrets")
    ]:
        yield rules.OTHER_PLAN("subject", f"the run had another subject.{keys[0]} than your plan")
    for stage, entries in expected.stages.items():
        theirs = {
            entry.name: entry
            for entry in (sealed.entries(stage) if stage in run.stages else sealed.stages.get(stage, ()))
        }
        for entry in entries:
            if entry.name not in theirs:
                yield rules.OTHER_PLAN(f"{stage}/{entry.name}", "your plan has this entry, and the run's plan does not")
            elif keys := [key for key in _differing(entry, theirs[entry.name]) if key != "timeout"]:
                message = f"the run's plan sets these differently from yours: {', '.join(keys)}"
                yield rules.OTHER_PLAN(f"{stage}/{entry.name}", message)
    allowed = {(waiver.rule, waiver.where, waiver.name) for waiver in expected.waivers}
    for waiver in sealed.waivers:
        if (waiver.rule, waiver.where, waiver.name) not in allowed:
            message = f"the run's plan waives this at {waiver.where}, and yours does not"
            yield rules.OTHER_PLAN(f"waive/{waiver.rule}", message)


def with_unrun(manifest: Manifest, expected: Plan) -> Manifest:
    stages = dict(manifest.stages)
    for name in (name for name in STAGES if name in expected.stages and name not in stages):
        absent = common.NOT_RUN.of(name)("", "your plan has this entry, and the run left its stage out")
        findings = tuple(msgspec.structs.replace(absent, name=entry.name) for entry in expected.stages[name])
        stages[name] = StageResult(INCOMPLETE, findings, "", 0.0, {})
    return msgspec.structs.replace(manifest, stages=stages, verdict=overall(stage.verdict for stage in stages.values()))
