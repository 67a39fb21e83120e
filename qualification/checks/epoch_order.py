"""A loader that is meant to shuffle, and gives each epoch in the same order."""

import math
from collections.abc import Iterator

from qualification.checks.check import Check, Evidence, Result, inapplicable, skipped
from qualification.checks.shared_data import NO_LOADER, TELLING_ROWS
from qualification.core.catalogue import Rule
from qualification.core.findings import WARN
from qualification.history.records import Epoch, Process
from qualification.io.messages import count

SAME_ORDER = Rule(
    "training.same-order",
    (WARN,),
    "A loader that is meant to shuffle repeats its order each epoch.",
    "See that `set_epoch` reaches the sampler, or that its generator is not seeded again.",
    why="The model meets the same batches in the same sequence in every epoch. That tends to converge worse than a "
    "new shuffle, and the same rows are always the last that it saw.",
)
# Fewer batches than this can come in the same order by chance.
TELLING_UPDATES = 4


def _order(epoch: Epoch) -> list[object]:
    if epoch.size is None:  # A stream has no row numbers.
        return [row for batch in epoch.batches for row in batch.rows]
    return list(epoch.indices)


def _kept_passes(rank: Process) -> Iterator[tuple[Epoch, int, bool]]:
    """For each shuffled pass that was read whole and then lasted for more updates than it has batches for: the first
    update after those, and whether the model's inputs then repeat in their order."""
    kept = [
        epoch for epoch in rank.epochs if epoch.shuffles and epoch.batches and epoch.ended == epoch.batches[0].update
    ]
    for epoch, following in zip(kept, [*kept[1:], None], strict=False):
        start = epoch.batches[0].update
        updates = rank.updates[start : following.ended if following else None]
        period = math.ceil(len(epoch.batches) / max(updates[0].backwards, 1)) if updates else 0
        inputs = [tuple(update.batch) for update in updates]
        again = inputs[period : 2 * period]
        if len(set(again)) >= TELLING_UPDATES:
            yield epoch, start + period + 1, again == inputs[: len(again)]


def judge(evidence: Evidence) -> Result:
    run, compared, findings = evidence.history, 0, []
    for rank in run.readers:
        latest: dict[object, list[object]] = {}
        for epoch in rank.training_epochs:
            if not epoch.shuffles or len(epoch.batches) < 2:
                continue
            order, before = _order(epoch), latest.get((epoch.kind, epoch.size), [])
            latest[epoch.kind, epoch.size] = order
            length = min(len(order), len(before))
            if len(set(order[:length])) < TELLING_ROWS:
                continue
            compared += 1
            if order[:length] == before[:length]:
                start = epoch.batches[0].update + 1
                message = f"from update {start}{rank.label}, {epoch.kind} repeats the last epoch's order of rows"
                findings.append(SAME_ORDER(epoch.kind, message))
        for epoch, start, repeats in _kept_passes(rank):
            compared += 1
            if repeats:
                message = (
                    f"from update {start}{rank.label}, the model is given the last epoch's batches again in their order"
                )
                hint = (
                    "The loader was read once, and its batches were kept. Go through the loader itself in each epoch."
                )
                findings.append(SAME_ORDER(epoch.kind, message, hint=hint))
    if compared:
        return Result(f"{count(compared, 'epoch')}, each against the one before", findings[:1])
    epochs = [epoch for rank in run.readers for epoch in rank.training_epochs]
    if any(epoch.shuffles for epoch in epochs):
        return skipped("The order of epochs was not compared: that takes `updates` that reach into a second epoch.")
    reason = "the loader was not seen to shuffle" if epochs else NO_LOADER
    return inapplicable(f"The order of epochs was not compared: {reason}.")


CHECK = Check("order reshuffled", (SAME_ORDER,), judge)
