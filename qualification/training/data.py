"""From one run: the rows that reached each rank, and their order."""

import itertools
from collections import Counter
from collections.abc import Iterator

from qualification.checks.check import Result, skipped
from qualification.core.findings import FAIL, WARN, Finding
from qualification.history.records import Epoch, Observed, Rank
from qualification.io.messages import count
from qualification.training import rules
from qualification.training.replicas import peers

# Fewer rows than this can come in the same order by chance.
TELLING_ROWS = 8
_NO_LOADER = "no torch DataLoader was seen to feed the updates"


def data_parallel(run: Observed) -> list[list[Rank]]:
    """Where no wrapper says so, ranks with unequal weights may be parts of one model, which rightly share a batch."""
    alike = [
        [r for r in g if r.part is not None or r.weights(r.updates[0]) == g[0].weights(g[0].updates[0])]
        for g in peers(run)
    ]
    return [group for group in alike if len(group) > 1]


def _rows(epoch: Epoch) -> list[tuple[int, str]]:
    return [pair for batch in epoch.batches for pair in zip(batch.indices, batch.rows, strict=False)]


def _same_but_augmented(ours: Epoch, theirs: Epoch) -> bool:
    """Ranks with data of their own have equal row numbers too, but not equal labels."""
    pairs = list(zip(ours.batches, theirs.batches, strict=False))
    if len(ours.indices) < TELLING_ROWS or any(not a.indices or a.indices != b.indices for a, b in pairs):
        return False
    columns = zip(*(zip(a.tensors, b.tensors, strict=False) for a, b in pairs), strict=False)
    return any(len(set(column)) > 2 and all(a == b for a, b in column) for column in columns)


def _may_share(group: list[Rank]) -> bool:
    first, second = (next(iter(rank.training_epochs), None) for rank in group[:2])
    if not (first and second) or first.share[1:] > [1] or first.size != second.size:
        return False
    return len(set(first.indices) & set(second.indices)) >= TELLING_ROWS


def _between_ranks(one: Rank, other: Rank) -> Iterator[Finding]:
    ranks = f"ranks {one.rank} and {other.rank}"
    inputs = [(a.batch, b.batch) for a, b in zip(one.updates, other.updates, strict=False) if a.batch]
    if inputs and all(a == b for a, b in inputs):
        yield rules.SAME_DATA("ranks", f"{ranks} give the model the same inputs in all {count(len(inputs), 'update')}")
    for ours, theirs in zip(one.training_epochs, other.training_epochs, strict=False):
        batches = [(a.tensors, b.tensors) for a, b in zip(ours.batches, theirs.batches, strict=False)]
        rows = _rows(ours)
        if len(set(rows)) < len(rows):  # A sampler that repeats a prompt for each of its samples may span ranks.
            continue
        if all(a and a == b for a, b in batches):
            yield rules.SAME_DATA("ranks", f"{ranks} load the same {count(len(batches), 'batch', 'batches')}")
        if ours.share[1:] > [1] and (ours.share, ours.size) == (theirs.share, theirs.size):
            yield rules.SAME_DATA(
                "ranks", f"the samplers of {ranks} both give share {ours.share[0]} of {ours.share[1]}"
            )
        if _same_but_augmented(ours, theirs):
            message = f"{ranks} load the same row numbers in the same order, and a part of each batch is the same"
            yield rules.SAME_DATA("ranks", message, WARN)
        shared = len(set(rows) & set(_rows(theirs)))
        padding = one.world * len(ours.batches[0].indices) if ours.ended is not None else 0
        if shared > padding and not ours.replaces:
            # Ranks that each go through all of the rows, in orders of their own, still learn from all of them.
            lossy = ours.ended is not None and len(rows) < (ours.size or 0) - padding
            message = f"{ranks} both load {shared:,} of the {len(rows):,} rows that each was seen to load in one epoch"
            yield rules.SAME_DATA("ranks", message, FAIL if lossy else WARN)


def _between_workers(rank: Rank) -> Iterator[Finding]:
    for one, other in itertools.combinations(rank.workers, 2):
        same = [name for name, states in one.drawn.items() if other.drawn.get(name) == states]
        if same and one.worker != other.worker:
            message = f"two loader workers{rank.label} draw the same numbers from the generator `{same[0]}`"
            yield rules.SAME_DATA("workers", message, hint="Seed it in `worker_init_fn`, from the worker's own seed.")
    for epoch in (epoch for epoch in rank.training_epochs if epoch.workers > 1 and epoch.size is None):
        firsts = [batch.tensors for batch in epoch.batches]
        # Workers take turns. A stream that draws with replacement repeats rows within one worker too.
        given = [[r for batch in epoch.batches[n :: epoch.workers] for r in batch.rows] for n in range(epoch.workers)]
        again = sum(map(len, given)) - len(set(itertools.chain(*given)))
        shuffled_alike = again >= 2 * TELLING_ROWS and all(len(set(own)) == len(own) for own in given)
        if shuffled_alike or (firsts[1:] and firsts[0] and firsts[0] == firsts[1]):
            message = f"the {epoch.workers} loader workers{rank.label} each give the same rows"
            yield rules.SAME_DATA("workers", message, hint="Divide an iterable data set by `get_worker_info()`.")


def same_data(run: Observed) -> Result:
    groups = [group for group in data_parallel(run) if group[0].updates[0].batch or group[0].training_epochs]
    workers = max((epoch.workers for rank in run.ranks for epoch in rank.training_epochs), default=0)
    found = [
        f for group in groups for one, other in itertools.combinations(group, 2) for f in _between_ranks(one, other)
    ]
    found += [finding for rank in run.ranks for finding in _between_workers(rank)]
    covered = [f"the batches of {sum(map(len, groups))} ranks"] if groups else []
    what = "batches and draws" if any(rank.workers for rank in run.ranks) else "batches"
    covered += [f"the {what} of {workers} loader workers"] if workers > 1 else []
    if not covered:
        return skipped("Shared data was not looked for. That takes two data-parallel ranks, or two loader workers.")
    worst: dict[str, Finding] = {}
    for finding in sorted(found, key=lambda own: own.verdict is not FAIL):
        worst.setdefault(finding.where, finding)
    doubt = "The ranks load the same row numbers. Data of their own could not be told from other augmentation."
    limits = [doubt] if "ranks" not in worst and any(map(_may_share, groups)) else []
    return Result(" and ".join(covered), list(worst.values()), limits)


def _order(epoch: Epoch) -> list[object]:
    streamed = [row for batch in epoch.batches for row in batch.rows]
    return list(streamed if epoch.size is None else epoch.indices)


def same_order(run: Observed) -> Result:
    compared, findings = 0, []
    for rank in run.ranks:
        last: dict[object, list[object]] = {}
        for epoch in (epoch for epoch in rank.training_epochs if epoch.shuffles and epoch.batches[1:]):
            order, before = _order(epoch), last.get((epoch.kind, epoch.size), [])
            last[epoch.kind, epoch.size], length = order, min(len(order), len(before))
            if len(set(order[:length])) >= TELLING_ROWS:
                compared += 1
                if order[:length] == before[:length]:
                    start = epoch.batches[0].update + 1
                    message = f"from update {start}{rank.label}, {epoch.kind} repeats the last epoch's order of rows"
                    findings.append(rules.SAME_ORDER(epoch.kind, message))
    if compared:
        return Result(f"{count(compared, 'epoch')}, each against the one before", findings[:1])
    epochs = [epoch for rank in run.ranks for epoch in rank.training_epochs]
    reason = "the loader was not seen to shuffle" if epochs else _NO_LOADER
    reason = "that takes `updates` that reach into a second epoch" if any(own.shuffles for own in epochs) else reason
    return skipped(f"The order of epochs was not compared: {reason}.")


def _whole_epochs(run: Observed) -> Iterator[tuple[Epoch, ...]]:
    groups = [run.ranks] if len(run.ranks) == 1 and run.ranks[0].world == 1 else data_parallel(run)
    for group in groups:
        for epochs in zip(*filter(None, (rank.training_epochs for rank in group)), strict=False):
            plain = all(own.ended is not None and own.indices and not (own.replaces or own.subset) for own in epochs)
            if plain and epochs[0].size and len({own.size for own in epochs}) == 1:
                yield epochs


def rows(run: Observed) -> Result:
    whole, findings = list(_whole_epochs(run)), {}
    for epochs in whole:
        given = Counter(index for epoch in epochs for index in epoch.indices)
        size, kind = epochs[0].size or 0, epochs[0].kind
        slack = sum(max(len(batch.indices) for batch in epoch.batches) for epoch in epochs)
        lost, extra = size - len(given), given.total() - len(given) * min(given.values())
        # A sampler that gives each prompt several times drops a last, short group of that many batches.
        if lost >= slack * min(given.values()):
            findings["lost"] = rules.ROWS_LOST(kind, f"an epoch of {kind} leaves out {lost:,} of {size:,} rows")
        if extra >= slack:
            findings["extra"] = rules.ROWS_REPEATED(kind, f"an epoch of {kind} repeats {extra:,} of {size:,} rows")
    if whole:
        return Result(f"every row's turns in {count(len(whole), 'whole epoch')}", list(findings.values()))
    reason = "that takes `updates` that cover a whole epoch of a sampler over all rows"
    return skipped(f"Rows were not counted: {reason if run.ranks[0].training_epochs else _NO_LOADER}.")
