"""What one arm's trace must say of itself."""

from collections import Counter
from collections.abc import Iterator
from typing import TypeVar

from qualification.checks.rollouts import traces
from qualification.checks.rollouts.terms import Stated
from qualification.core.findings import Finding
from qualification.history import ledger
from qualification.history.trace import Sample, Update
from qualification.io.messages import some
from qualification.resume import rules
from qualification.resume.config import Config
from qualification.resume.records import TRACE_FILE, Arm

T = TypeVar("T")


def events(arm: Arm, kind: type[T]) -> list[T]:
    return [event.typed for phase in arm.phases for event in phase.events if isinstance(event.typed, kind)]


def ledger_of(arm: Arm) -> ledger.Ledger:
    return ledger.of_trace([(phase.start, phase.events) for phase in arm.phases], f" in the {arm.name} arm")


def branches(arm: Arm) -> dict[str, int]:
    total: Counter[str] = Counter()
    for update in events(arm, Update):
        total.update(update.branches)
    return dict(total)


def check(config: Config, arm: Arm) -> Iterator[Finding]:
    """The first breach of each rule."""
    states_lag = config.max_policy_lag is not None
    stated = Stated(arm.name, config.logprob_bound, config.allowed_lag, states_lag, config.epoch_size)
    found: dict[str, Finding] = {}
    for finding in (*_extent(arm), *traces.judge(ledger_of(arm), stated)):
        found.setdefault(finding.rule, finding)
    yield from found.values()


def _extent(arm: Arm) -> Iterator[Finding]:
    for phase in arm.phases:
        place = phase.folder.place(TRACE_FILE)
        if not phase.events:
            reason = phase.record.trace_error or "it has no events"
            yield rules.NO_TRACE(place, f"the plan names a trace, but {reason}")
        worked = {event.typed.update for event in phase.events if isinstance(event.typed, Sample | Update)}
        if phase.start and worked and min(worked) <= phase.start:
            message = f"the run resumed after update {phase.start}, and did update {min(worked)} again"
            yield rules.RESTARTED(place, message)
        elif worked and worked != set(range(phase.start + 1, phase.stop + 1)):
            wanted = f"updates {phase.start + 1} to {phase.stop}"
            message = "the trace does not cover the updates that this phase was asked for"
            yield rules.TRACE_GAP(place, message, expected=wanted, actual=some(sorted(worked)))
