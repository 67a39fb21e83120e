"""A schedule that ticks too often, or whose learning rate reaches zero while the run goes on."""

import itertools
from collections.abc import Iterator

import msgspec

from qualification.checks.check import Check, Evidence, Result
from qualification.checks.layout import CONTINUOUS, SCHEDULE
from qualification.core.catalogue import Rule
from qualification.core.findings import WARN, Finding
from qualification.history.records import Process
from qualification.io.messages import count
from qualification.runs.run import Run

SCHEDULE_ENDS = Rule(
    "training.schedule-ends",
    (WARN,),
    "The learning rate reaches zero long before the data ends, or the schedule ticks for each micro-batch.",
    "Tick once for each step, and make the schedule as long as the steps of the whole run.",
    why="The rest of the run costs as much as before and learns nothing, and the warm-up is shorter than was meant.",
)

ZERO_RATE = 1e-6
"""As a share of the peak."""
# A schedule may end a little before its run, as when its length was rounded down.
FEWEST_SPARE, SPARE_SHARE = 4, 0.25


class _End(msgspec.Struct):
    ticks: int
    ticks_per_update: int
    rebounds: bool = False

    @property
    def update(self) -> int:
        """The first whose rate is zero."""
        return -(-self.ticks // self.ticks_per_update) + 1


def _end(rank: Process) -> _End | None:
    """A framework that runs the loop also ends it where its schedule ends."""
    if rank.loop and rank.loop.owns_schedule:
        return None
    return next(iter(rank.events("schedule_ends", _End)), None)


def _well_past(update: int) -> int:
    return update + max(FEWEST_SPARE, int(SPARE_SHARE * update))


def runs(evidence: Evidence) -> Iterator[Run]:
    """Only the run itself can show whether it goes on past its schedule's end."""
    history, request = evidence.history, evidence.request
    if not (end := _end(history.ranks[0])) or not history.stopped or history.driver:
        return
    if request.updates < (updates := _well_past(end.update)) <= evidence.setup.affordable:
        yield Run(SCHEDULE, request.command, updates, only_rates=True, may_hang=True)


def _pace(rank: Process) -> tuple[int, int] | None:
    """The batches of an epoch, and the updates that each feeds. None unless that is the same for each."""
    for epoch in rank.epochs[:1]:
        updates = sorted({batch.update for batch in epoch.batches})
        steps = {later - earlier for earlier, later in itertools.pairwise(updates)}
        later = [batch for batch in epoch.batches if batch.update]
        if epoch.size and epoch.batches[0].indices and len(steps) == 1 and len(later) == len(updates) - 1 > 1:
            return -(-epoch.size // (len(epoch.batches[0].indices) * rank.world)), steps.pop()
    return None


def _shorter_than_the_data(end: _End, batches: int, updates: int) -> Iterator[Finding]:
    ticks = updates * end.ticks_per_update
    # Any other length may be that of a run which is meant to stop within an epoch.
    if end.ticks % batches == 0 and end.ticks % (batches * ticks):
        message = (
            f"the learning rate reaches zero after {end.ticks:,} ticks of the schedule. An epoch has {batches:,} batches, and "
            f"the schedule ticks {ticks} times for each, so that is after {end.ticks / ticks / batches:.2g} of an epoch"
        )
        hint = "Make the schedule as long as the steps of the whole run, with every mini-batch and every epoch over a rollout."
        yield SCHEDULE_ENDS("schedule", message, hint=hint)


def _rates(rank: Process) -> list[float]:
    return [max((group.get("lr", 0.0) for group in update.schedule), default=0.0) for update in rank.updates]


def _ticks_for_micro_batches(rank: Process) -> Iterator[Finding]:
    """A step that an overflow skips has a tick before the next backward pass too, but most steps are not skipped."""
    ticking = [update for update in rank.updates if update.more.get("ticks_within")]
    if len(ticking) > max(0.75 * len(rank.updates), 1) and len(set(_rates(rank))) > 1:
        passes = ticking[-1].backwards
        message = f"the schedule ticks between the {passes} micro-batches of an update, and so runs ahead of the steps"
        yield SCHEDULE_ENDS("schedule", message, hint="Tick it only after the optimizer's step.")


def _goes_on_at_zero(rank: Process, rebounds: bool) -> Iterator[Finding]:
    """A cycle may touch zero on purpose. A cosine that is not told of restarts only rises again because it is over."""
    rates = _rates(rank)
    least, peak = ZERO_RATE * max(rates), rates.index(max(rates))
    zeros = [number for number, rate in enumerate(rates, 1) if rate <= least * 1.001 and number > peak + 1]
    if not (least and zeros) or len(rates) < _well_past(zeros[0]):
        return
    if rebounds or len(zeros) == len(rates) - zeros[0] + 1:
        spare = count(len(rates) - zeros[0], "more update")
        message = f"the learning rate reaches zero at update {zeros[0]:,}, and the run goes on for at least {spare}"
        yield SCHEDULE_ENDS("schedule", message)


def judge(evidence: Evidence) -> Result:
    rank = evidence.history.ranks[0]
    end, pace = _end(rank), _pace(rank)
    findings, covered, limits = list[Finding](), [], []
    if end and pace:
        findings += _shorter_than_the_data(end, *pace)
        ticks = pace[0] * pace[1] * end.ticks_per_update
        covered.append(f"the tick at which the rate reaches zero, against an epoch's {ticks:,} ticks")
    if "ticks_within" in rank.updates[0].more and len(set(_rates(rank))) > 1:
        longer = evidence.ending(SCHEDULE)
        followed = rank if longer.problem else longer.history.ranks[0]
        findings += [*_ticks_for_micro_batches(rank), *_goes_on_at_zero(followed, bool(end and end.rebounds))]
        covered.append(f"the rates of {count(followed.done, 'update')}")
        is_cut_short = evidence.history.stopped and not evidence.ending(CONTINUOUS).problem and longer.problem
        if end and is_cut_short and rank.done < _well_past(end.update):
            limits.append(f"The rate reaches zero at update {end.update:,}. See that the run is no longer than that.")
    return Result("; ".join(covered), findings[:1], limits)


CHECK = Check("schedule's length", (SCHEDULE_ENDS,), judge, runs)
