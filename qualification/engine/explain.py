"""Every rule of every stage, for `qualify explain` and the manual's rules page."""

import dataclasses
from typing import Any

from qualification.core import rules as common
from qualification.core.catalogue import Rule, declared_in, find
from qualification.engine import examples
from qualification.evidence import rules as of_evidence
from qualification.io import tables
from qualification.io.messages import PlanError
from qualification.stages import STAGES


def catalogue() -> list[Rule]:
    return [
        *(rule for stage in STAGES.values() for rule in declared_in(stage.rules)),
        *declared_in(common),
        *declared_in(of_evidence),
    ]


def explain(identity: str) -> Rule:
    identity, rules = identity.strip().lower().replace("_", "-"), catalogue()
    stage = identity.partition(".")[0]
    if rule := find((rule for rule in rules if stage in (*STAGES, "*") or not rule.id.startswith("*")), identity):
        return rule
    advice = tables.suggestion(identity, [rule.id for rule in rules]).partition("choose")[0]
    raise PlanError(f"there is no rule `{identity}`; {advice or '`qualify explain` alone lists them'}")


def as_data(rule: Rule) -> dict[str, Any]:
    return {**dataclasses.asdict(rule), "example": examples.by_rule().get(rule.id)}


def _section(rule: Rule) -> list[str]:
    paragraphs = [
        f"### `{rule.id}` ({' or '.join(rule.verdicts)})",
        rule.meaning,
        f"**Why it matters.** {rule.why}",
    ]
    if example := examples.by_rule().get(rule.id):
        paragraphs += ["Example:", f"```{example.language}\n{example.faulty}```"]
        paragraphs += ["Fixed:", f"```{example.language}\n{example.fixed}```"]
    return [*paragraphs, f"**Next.** {rule.advice}"]


def page() -> str:
    rules = catalogue()
    prefixes = list(dict.fromkeys(rule.id.partition(".")[0] for rule in rules))
    paragraphs = [
        "# Rules",
        "`qualify explain RULE` prints one of these, and `qualify explain` this page. The usual verdict\n"
        "stands first. A rule whose id starts with `*` can come from any stage, under that stage's name.",
    ]
    for prefix in prefixes:
        paragraphs.append(f"## `{prefix}`")
        for rule in rules:
            if rule.id.startswith(f"{prefix}."):
                paragraphs += _section(rule)
    return "\n\n".join(paragraphs)
