"""Rows that an epoch leaves out or repeats."""

from collections import Counter
from collections.abc import Iterator

from qualification.checks import peers
from qualification.checks.check import Check, Evidence, Result, inapplicable, skipped
from qualification.checks.shared_data import NO_LOADER
from qualification.core.catalogue import Rule
from qualification.core.findings import WARN
from qualification.history.records import Epoch, Observed
from qualification.io.messages import count

ROWS_LOST = Rule(
    "training.rows-lost",
    (WARN,),
    "An epoch leaves out more of the data set than a short last batch explains.",
    "Check how the sampler divides the rows among the ranks.",
    why="The model sees less data than you count on. If the same rows are left out in each epoch, it never learns "
    "from them.",
)
ROWS_REPEATED = Rule(
    "training.rows-repeated",
    (WARN,),
    "An epoch gives some rows more often than others, and more of them than padding explains.",
    "Check the sampler. If it draws with replacement on purpose, waive this.",
    why="The repeated rows weigh more than the others, so the mix of data is not the one that you chose, and the "
    "model memorises them sooner.",
)


def _covers_all_rows(epoch: Epoch) -> bool:
    return epoch.ended is not None and bool(epoch.indices) and not (epoch.replaces or epoch.subset)


def _whole_epochs(run: Observed) -> Iterator[tuple[Epoch, ...]]:
    """Each as the shares of the ranks that divide it."""
    is_alone = len(run.readers) == 1 and run.readers[0].world == 1
    for group in [run.readers] if is_alone else peers.data_parallel(run):
        for shares in zip(*(rank.training_epochs for rank in group if rank.training_epochs), strict=False):
            if all(map(_covers_all_rows, shares)) and shares[0].size and len({share.size for share in shares}) == 1:
                yield shares


def _grows(run: Observed, epoch: Epoch) -> bool:
    """Whether a later pass of the same loader gives more rows, as under a curriculum."""
    for rank in run.readers:
        alike = [other for other in rank.training_epochs if (other.kind, other.size) == (epoch.kind, epoch.size)]
        lengths = [len(other.batches) for other in alike]
        if any(other is epoch for other in alike):
            return max(lengths) > lengths[0] and lengths[:-1] == sorted(lengths[:-1])
    return False


def judge(evidence: Evidence) -> Result:
    run = evidence.history
    whole, findings, limits = list(_whole_epochs(run)), {}, set()
    for shares in whole:
        given = Counter(index for share in shares for index in share.indices)
        size, kind = shares[0].size or 0, shares[0].kind
        slack = sum(max(len(batch.indices) for batch in share.batches) for share in shares)
        lost, extra = size - len(given), given.total() - len(given) * min(given.values())
        # A sampler that gives each prompt several times drops a last, short group of that many batches.
        loses_rows = lost >= slack * min(given.values())
        if loses_rows and _grows(run, shares[0]):
            limits.add("The epochs grow, as under a curriculum. Raise `updates` to see one that has every row.")
        elif loses_rows:
            findings["lost"] = ROWS_LOST(kind, f"an epoch of {kind} leaves out {lost:,} of {size:,} rows")
        if extra >= slack:
            findings["extra"] = ROWS_REPEATED(kind, f"an epoch of {kind} repeats {extra:,} of {size:,} rows")
    if whole:
        return Result(f"every row's turns in {count(len(whole), 'whole epoch')}", list(findings.values()), list(limits))
    if not run.readers[0].training_epochs:
        return inapplicable(f"Rows were not counted: {NO_LOADER}.")
    return skipped("Rows were not counted: that takes `updates` that cover a whole epoch of a sampler over all rows.")


CHECK = Check("rows per epoch", (ROWS_LOST, ROWS_REPEATED), judge)
