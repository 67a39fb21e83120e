"""What a resume shows in an RL stack, where one process reads the prompts and others cut each rollout into batches."""

import msgspec
from msgspec.structs import replace

from qualification.core.findings import Finding
from qualification.history.records import Batch, Observed
from qualification.io.messages import count

# Beyond its lag, a driver may hold the prompts that are being sampled, and the next ones.
_IN_HAND = 2


class _Reseeded(msgspec.Struct, frozen=True):
    done: int
    state: str


def _reads(run: Observed) -> list[Batch]:
    return [batch for epoch in run.readers[0].epochs for batch in epoch.batches]


def _prompts(run: Observed, after: int, before: int) -> list[int]:
    """The rows that the driver read while the count of updates was in that range."""
    return [index for batch in _reads(run) if after <= batch.update < before for index in batch.indices]


def with_prompts(finding: Finding, unbroken: Observed, run: Observed, start: int, update: int) -> Finding:
    """For a run that was resumed after `start`, and whose model is given another batch at `update`."""
    due, read = _prompts(unbroken, start, update), _prompts(run, 0, update - start)
    if not (unbroken.driver and due and read):
        return finding
    if read != due:
        return replace(finding, message=f"{finding.message} The driver read other prompts.")
    return replace(
        finding,
        message=f"{finding.message} The driver read the same prompts, so the replies or their order differ.",
        hint="See that the engine is sent the loaded weights, and that the generators which sample and shuffle are saved.",
        matters="Much, if the engine holds other weights. Little, if it only draws other replies, or they are shuffled anew.",
    )


def _leads(reads: list[Batch], period: int, ahead: int = 0) -> set[int]:
    """How many batches of prompts had been read and not trained on, for each count of updates at which it read."""
    last = {batch.update: number for number, batch in enumerate(reads, start=1)}
    return {ahead + number - update // period for update, number in last.items()}


def _agree(first: list[Batch], second: list[Batch]) -> bool:
    return all(ours.indices == theirs.indices for ours, theirs in zip(first, second, strict=False))


def misplaced(unbroken: Observed, first_saver: Observed, run: Observed, start: int) -> str:
    """How a resumed run lost its place in the prompts, if it did. Their order repeats even where the replies do not."""
    if not (unbroken.loop and unbroken.driver and first_saver.driver and run.driver):
        return ""
    loop, due, read = unbroken.loop, _reads(unbroken), _reads(run)
    usual, trained = _leads(due, loop.period), start // loop.period
    # A driver that filters its prompts reads as many as chance decides.
    is_steady = bool(usual) and max(usual) - min(usual) <= min(loop.lag, 1)
    if not (is_steady and read and _agree(due, _reads(first_saver))):
        return ""
    lead = max(usual)
    most = max(lead, loop.lag + _IN_HAND)
    places = [place for place in range(len(due)) if _agree(due[place:], read)]
    leads = {place: min(_leads(read, loop.period, place - trained)) for place in places}
    if any(place >= trained and leads[place] <= most for place in places):
        return ""
    if not places:
        return "the driver reads other prompts than the unbroken run does there" if len(due) > trained + most else ""
    if places[-1] < trained:
        return (
            f"the driver reads {count(trained - places[-1], 'batch', 'batches')} of prompts again that were trained on"
        )
    ahead = min(leads[place] for place in places if place >= trained)
    return (
        f"the driver skips prompts: it stays at least {ahead} batches of them ahead of the trainer, where the unbroken "
        f"run is never more than {lead} ahead"
    )


def loses_shuffle(unbroken: Observed, run: Observed, start: int) -> bool:
    """Whether a rank's generator had another state than in the unbroken run, just before qualify seeded it anew."""
    for ours, theirs in zip(unbroken.ranks, run.ranks, strict=False):
        due = [event.state for event in ours.events("reseeded", _Reseeded) if event.done == start]
        found = [event.state for event in theirs.events("reseeded", _Reseeded) if event.done == 0]
        if due and found and due[0] != found[0]:
            return True
    return False
