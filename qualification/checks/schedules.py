"""A schedule that is as long as the batches of an epoch, and that ticks more often than once for each."""

import itertools

import msgspec

from qualification.checks.check import Check, Evidence, Result
from qualification.core.catalogue import Rule
from qualification.core.findings import WARN
from qualification.history.records import Process

SCHEDULE_ENDS = Rule(
    "training.schedule-ends",
    (WARN,),
    "The schedule counts the loader's batches and ticks several times for each, so the rate reaches zero before the data ends.",
    "Make the schedule as long as the steps of the whole run, with every mini-batch and every epoch over a rollout.",
)


class _End(msgspec.Struct):
    ticks: int
    ticks_per_update: int


def _pace(rank: Process) -> tuple[int, int] | None:
    """The batches of an epoch, and the updates that each feeds. None unless that is the same for each."""
    for epoch in rank.epochs[:1]:
        updates = sorted({batch.update for batch in epoch.batches})
        steps = {later - earlier for earlier, later in itertools.pairwise(updates)}
        later = [batch for batch in epoch.batches if batch.update]
        if epoch.size and epoch.batches[0].indices and len(steps) == 1 and len(later) == len(updates) - 1 > 1:
            return -(-epoch.size // (len(epoch.batches[0].indices) * rank.world)), steps.pop()
    return None


def judge(evidence: Evidence) -> Result:
    rank = evidence.history.ranks[0]
    ends, pace = rank.events("schedule_ends", _End), _pace(rank)
    # A framework that runs the loop also ends it where its schedule ends.
    if not ends or not pace or (rank.loop and rank.loop.owns_schedule):
        return Result()
    (batches, updates), end = pace, ends[0]
    ticks = updates * end.ticks_per_update
    findings = []
    # Any other length may be that of a run which is meant to stop within an epoch.
    if end.ticks % batches == 0 and end.ticks % (batches * ticks):
        message = (
            f"the learning rate reaches zero after {end.ticks:,} ticks of the schedule. An epoch has {batches:,} batches, and "
            f"the schedule ticks {ticks} times for each, so that is after {end.ticks / ticks / batches:.2g} of an epoch"
        )
        findings.append(SCHEDULE_ENDS("schedule", message))
    return Result(f"the tick at which the rate reaches zero, against an epoch's {batches * ticks:,} ticks", findings)


CHECK = Check("schedule's length", (SCHEDULE_ENDS,), judge)
