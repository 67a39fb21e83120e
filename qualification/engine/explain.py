"""Every rule of every stage, for `qualify explain` and the manual's rules page."""

from qualification.core import rules as common
from qualification.core.catalogue import Rule, declared_in, find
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


def page() -> str:
    lines = [
        "# Rules",
        "",
        "`qualify explain RULE` prints one of these, and `qualify explain` this page. The usual verdict",
    ]
    lines += ["stands first. A rule whose id starts with `*` can come from any stage, under that stage's name."]
    for prefix in dict.fromkeys(rule.id.partition(".")[0] for rule in catalogue()):
        lines += ["", f"## `{prefix}`", "", "| Rule | Verdict | Meaning | Next step |", "|---|---|---|---|"]
        listed = (rule for rule in catalogue() if rule.id.startswith(f"{prefix}."))
        lines += [f"| `{rule.id}` | {', '.join(rule.verdicts)} | {rule.meaning} | {rule.advice} |" for rule in listed]
    return "\n".join(lines)
