"""Holds a hand-written trace to what its plan states. Its rules belong to the `resume` stage."""

from qualification.checks.rollouts import prompts, scores, weights
from qualification.checks.rollouts.terms import Stated
from qualification.core.findings import Finding
from qualification.history.ledger import Ledger

RULES = (*weights.TRACE_RULES, scores.TRACED_GAP, *prompts.RULES)


def judge(ledger: Ledger, stated: Stated) -> list[Finding]:
    """Every arm of a resume check can share these faults, so comparing the arms would never show one."""
    return [finding for check in (weights, scores, prompts) for finding in check.against_plan(ledger, stated)]
