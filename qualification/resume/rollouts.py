"""What one arm's trace must say of itself: each rollout used the policy it claims, and the trainer agrees with it.

Both arms can share these faults, so comparing them would never show one.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import TypeVar

from qualification.core.findings import INCOMPLETE, WARN, Finding
from qualification.io.messages import count, some
from qualification.resume import rules
from qualification.resume.config import Config
from qualification.resume.records import TRACE_FILE, Arm
from qualification.resume.trace import Publication, Sample, Update

T = TypeVar("T")


def events(arm: Arm, kind: type[T]) -> list[T]:
    return [event.typed for phase in arm.phases for event in phase.events if isinstance(event.typed, kind)]


def logprob_gaps(arm: Arm) -> tuple[float, float, int] | None:
    """Over all tokens, the largest gap and the mean, with the update of the largest."""
    samples = [event for phase in arm.phases for event in phase.events if event.logprob_gaps[2]]
    if not samples:
        return None
    worst = max(samples, key=lambda event: event.logprob_gaps[0])
    total, tokens = (sum(event.logprob_gaps[part] for event in samples) for part in (1, 2))
    return worst.logprob_gaps[0], total / tokens, worst.update or 0


def branches(arm: Arm) -> dict[str, int]:
    total: Counter[str] = Counter()
    for update in events(arm, Update):
        total.update(update.branches)
    return dict(total)


def check(config: Config, arm: Arm) -> Iterator[Finding]:
    """The first breach of each rule."""
    found: dict[str, Finding] = {}
    for finding in (*_extent(config, arm), *_publications(arm), *_rollouts(config, arm), *_agreement(config, arm)):
        found.setdefault(finding.rule, finding)
    yield from found.values()


def _extent(config: Config, arm: Arm) -> Iterator[Finding]:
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


def altered_on_load(arm: Arm) -> Publication | None:
    """A resume's first publication, if its weights are none that the run ever had."""
    known: set[str | None] = set()
    for phase in arm.phases:
        own = [event.typed for event in phase.events if isinstance(event.typed, Publication | Update)]
        first = own[0] if own and known else None
        if isinstance(first, Publication) and first.update == phase.start and first.digest not in known:
            return first
        known |= {event.digest for event in own if event.digest}
    return None


def _publications(arm: Arm) -> Iterator[Finding]:
    altered = altered_on_load(arm)
    trained = {update.update: update.digest for update in events(arm, Update) if update.digest}
    versions: dict[int, str] = {}
    for publication in events(arm, Publication):
        expected = trained.get(publication.update) or versions.get(publication.version, publication.digest)
        versions.setdefault(publication.version, publication.digest)
        if publication is altered and publication.digest != expected:
            yield rules.ALTERED_WEIGHTS(
                f"trace/publication/{publication.version}/digest",
                f"the weights that the {arm.name} arm loaded are not those that it had after update {publication.update}",
                expected=expected,
                actual=publication.digest,
            )
        elif publication.digest != expected:
            message = f"stale weights were published: version {publication.version} in the {arm.name} arm"
            yield rules.STALE_PUBLICATION(
                f"trace/publication/{publication.version}/digest",
                f"{message} is not what the trainer held after update {publication.update}",
                expected=expected,
                actual=publication.digest,
            )


def _rollouts(config: Config, arm: Arm) -> Iterator[Finding]:
    published = {publication.version: publication for publication in events(arm, Publication)}
    if not published and any(sample.version is not None for sample in events(arm, Sample)):
        message = "samples claim policy versions, but the trace has no publication to hold them to"
        yield rules.NO_PUBLICATION("trace/publication", message, WARN if config.max_policy_lag is None else INCOMPLETE)
    for sample in events(arm, Sample):
        if sample.version is None or not published:
            continue
        place, claim = f"trace/sample/{sample.update}", f"a rollout for update {sample.update} in the {arm.name} arm"
        source = published.get(sample.version)
        if source is None:
            yield rules.WRONG_POLICY(place, f"{claim} claims version {sample.version}, which was never published")
        elif sample.digest not in (None, source.digest):
            message = f"{claim} claims version {sample.version}, but the engine held other, stale weights"
            yield rules.WRONG_POLICY(place, message, expected=source.digest, actual=sample.digest)
        elif not 0 <= (lag := sample.update - 1 - source.update) <= config.allowed_lag:
            limit = f"at most {config.allowed_lag}"
            message = f"{claim} used weights that were {count(lag, 'update')} old"
            yield rules.STALE_ROLLOUT(place, message, expected=limit, actual=str(lag))


def _agreement(config: Config, arm: Arm) -> Iterator[Finding]:
    largest, mean, update = logprob_gaps(arm) or (0.0, 0.0, 0)
    if largest > config.logprob_bound:
        sizes = f"largest {largest:.4g}, mean {mean:.4g}" if math.isfinite(largest) else "other lengths, or not finite"
        yield rules.LOGPROB_GAP(
            f"trace/sample/{update}",
            f"the engine and the trainer disagree on the log-probabilities of update {update} in the {arm.name} arm",
            expected=f"a gap of at most {config.logprob_bound:g}",
            actual=sizes,
        )
