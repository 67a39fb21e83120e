"""Ranks or loader workers that are given the same rows."""

import itertools
from collections.abc import Iterator

from qualification.checks import peers
from qualification.checks.check import Check, Evidence, Result, inapplicable
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, WARN, Finding
from qualification.history.records import Epoch, Process
from qualification.io.messages import count

SAME_DATA = Rule(
    "training.same-data",
    (FAIL, WARN),
    "Data-parallel ranks, loader workers or samplers give the same rows or the same random draws.",
    "Give each rank and worker its own share of the rows, and its own seed for what it draws.",
    why="You pay for every rank and worker, and the copies add no information. The batch is in effect smaller than "
    "the one that you tuned for, and the loss curve does not show it.",
)

# Fewer rows than this can come in the same order by chance.
TELLING_ROWS = 8
NO_LOADER = "no torch DataLoader was seen to feed the updates"


def _rows(epoch: Epoch) -> list[tuple[int, str]]:
    return [pair for batch in epoch.batches for pair in zip(batch.indices, batch.rows, strict=False)]


def _same_but_augmented(ours: Epoch, theirs: Epoch) -> bool:
    """Ranks with data of their own have equal row numbers too, but not equal labels."""
    pairs = list(zip(ours.batches, theirs.batches, strict=False))
    if len(ours.indices) < TELLING_ROWS or any(not a.indices or a.indices != b.indices for a, b in pairs):
        return False
    columns = zip(*(zip(a.tensors, b.tensors, strict=False) for a, b in pairs), strict=False)
    return any(len(set(column)) > 2 and all(a == b for a, b in column) for column in columns)


def _may_share(group: list[Process]) -> bool:
    first, second = (next(iter(rank.training_epochs), None) for rank in group[:2])
    if not (first and second) or first.share[1:] > [1] or first.size != second.size:
        return False
    return len(set(first.indices) & set(second.indices)) >= TELLING_ROWS


def _between_ranks(one: Process, other: Process) -> Iterator[Finding]:
    ranks = peers.named(one, other)
    inputs = [(a.batch, b.batch) for a, b in zip(one.updates, other.updates, strict=False) if a.batch]
    if inputs and all(a == b for a, b in inputs):
        yield SAME_DATA("ranks", f"{ranks} give the model the same inputs in all {count(len(inputs), 'update')}")
    for ours, theirs in zip(one.training_epochs, other.training_epochs, strict=False):
        batches = [(a.tensors, b.tensors) for a, b in zip(ours.batches, theirs.batches, strict=False)]
        rows = _rows(ours)
        if len(set(rows)) < len(rows):  # A sampler that repeats a prompt for each of its samples may span ranks.
            continue
        if all(a and a == b for a, b in batches):
            yield SAME_DATA("ranks", f"{ranks} load the same {count(len(batches), 'batch', 'batches')}")
        if ours.share[1:] > [1] and (ours.share, ours.size) == (theirs.share, theirs.size):
            yield SAME_DATA("ranks", f"the samplers of {ranks} both give share {ours.share[0]} of {ours.share[1]}")
        if _same_but_augmented(ours, theirs):
            message = f"{ranks} load the same row numbers in the same order, and a part of each batch is the same"
            yield SAME_DATA("ranks", message, WARN)
        shared = len(set(rows) & set(_rows(theirs)))
        padding = one.world * len(ours.batches[0].indices) if ours.ended is not None else 0
        if shared > padding and not ours.replaces:
            # Ranks that each go through all of the rows, in orders of their own, still learn from all of them.
            lossy = ours.ended is not None and len(rows) < (ours.size or 0) - padding
            message = f"{ranks} both load {shared:,} of the {len(rows):,} rows that each was seen to load in one epoch"
            yield SAME_DATA("ranks", message, FAIL if lossy else WARN)


def _between_workers(rank: Process) -> Iterator[Finding]:
    for one, other in itertools.combinations(rank.workers, 2):
        same = [name for name, states in one.drawn.items() if other.drawn.get(name) == states]
        if same and one.worker != other.worker:
            message = f"two loader workers{rank.label} draw the same numbers from the generator `{same[0]}`"
            yield SAME_DATA("workers", message, hint="Seed it in `worker_init_fn`, from the worker's own seed.")
    for epoch in (epoch for epoch in rank.training_epochs if epoch.workers > 1 and epoch.size is None):
        firsts = [batch.tensors for batch in epoch.batches]
        # Workers take turns. A stream that draws with replacement repeats rows within one worker too.
        given = [
            [row for batch in epoch.batches[n :: epoch.workers] for row in batch.rows] for n in range(epoch.workers)
        ]
        again = sum(map(len, given)) - len(set(itertools.chain(*given)))
        shuffled_alike = again >= 2 * TELLING_ROWS and all(len(set(rows)) == len(rows) for rows in given)
        if shuffled_alike or (firsts[1:] and firsts[0] and firsts[0] == firsts[1]):
            message = f"the {epoch.workers} loader workers{rank.label} each give the same rows"
            yield SAME_DATA("workers", message, hint="Divide an iterable data set by `get_worker_info()`.")


def judge(evidence: Evidence) -> Result:
    run, findings, covered = evidence.history, list[Finding](), []
    groups = [group for group in peers.data_parallel(run) if group[0].updates[0].batch or group[0].training_epochs]
    for group in groups:
        for one, other in itertools.combinations(group, 2):
            findings += _between_ranks(one, other)
    for rank in run.ranks:
        findings += _between_workers(rank)
    if groups:
        covered.append(f"the batches of {sum(map(len, groups))} ranks")
    if (workers := max((epoch.workers for rank in run.ranks for epoch in rank.training_epochs), default=0)) > 1:
        what = "batches and draws" if any(rank.workers for rank in run.ranks) else "batches"
        covered.append(f"the {what} of {workers} loader workers")
    if not covered:
        return inapplicable(
            "Shared data was not looked for. That takes two data-parallel ranks, or two loader workers."
        )
    worst: dict[str, Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.verdict is not FAIL):
        worst.setdefault(finding.where, finding)
    limits = []
    if "ranks" not in worst and any(map(_may_share, groups)):
        limits.append(
            "The ranks load the same row numbers. Data of their own could not be told from other augmentation."
        )
    return Result(" and ".join(covered), list(worst.values()), limits)


CHECK = Check("data not shared", (SAME_DATA,), judge)
