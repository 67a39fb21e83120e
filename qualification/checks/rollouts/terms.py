"""What a ledger is held to."""

from collections.abc import Iterable
from dataclasses import dataclass

from qualification.core.findings import Finding
from qualification.history.joining import LOWERING
from qualification.history.ledger import Ledger
from qualification.history.records import Observed


@dataclass(frozen=True)
class Stated:
    """What a plan says of a trainer that writes a trace. An observed run's bounds are measured."""

    arm: str
    logprob_bound: float
    allowed_lag: int
    states_lag: bool
    epoch_size: int | None


def reinforces(ledger: Ledger) -> bool:
    """Plain fine-tuning on samples may rightly score them at another temperature, or add tokens of its own."""
    return any(entry.scored.discouraged for entry in ledger.entries)


def lowers_tokens(run: Observed) -> bool:
    """Training that only ever raises tokens is supervised, whatever is sampled on the side."""
    batches = (batch for process in run.processes for batch in process.batches)
    marks = (mark for batch in batches for row in batch.rows for mark, _ in row.marks)
    slopes = (update.slopes for process in run.processes for update in process.updates if update.slopes)
    return any(mark in LOWERING for mark in marks) or any(each.hidden_lowered for each in slopes)


def firsts(findings: Iterable[Finding]) -> list[Finding]:
    """One of each rule and place."""
    found: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        found.setdefault((finding.rule, finding.where), finding)
    return list(found.values())
