"""A loader that is meant to shuffle, and gives each epoch in the same order."""

from qualification.checks.check import Check, Evidence, Result, skipped
from qualification.checks.shared_data import NO_LOADER, TELLING_ROWS
from qualification.core.catalogue import Rule
from qualification.core.findings import WARN
from qualification.history.records import Epoch
from qualification.io.messages import count

SAME_ORDER = Rule(
    "training.same-order",
    (WARN,),
    "A loader that is meant to shuffle repeats its order each epoch.",
    "See that `set_epoch` reaches the sampler, or that its generator is not seeded again.",
)


def _order(epoch: Epoch) -> list[object]:
    if epoch.size is None:  # A stream has no row numbers.
        return [row for batch in epoch.batches for row in batch.rows]
    return list(epoch.indices)


def judge(evidence: Evidence) -> Result:
    run, compared, findings = evidence.history, 0, []
    for rank in run.ranks:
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
    if compared:
        return Result(f"{count(compared, 'epoch')}, each against the one before", findings[:1])
    epochs = [epoch for rank in run.ranks for epoch in rank.training_epochs]
    if any(epoch.shuffles for epoch in epochs):
        reason = "that takes `updates` that reach into a second epoch"
    else:
        reason = "the loader was not seen to shuffle" if epochs else NO_LOADER
    return skipped(f"The order of epochs was not compared: {reason}.")


CHECK = Check("order reshuffled", (SAME_ORDER,), judge)
