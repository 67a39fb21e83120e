"""Compares the gradients that reached single rows or tokens in two runs, whatever batches those were in."""

import math
import statistics
from dataclasses import dataclass

from qualification.history.records import Observed
from qualification.history.sketches import values_of

_FIELDS, _KEPT = 9, 64
MARGIN, LEAST_TURN = 5, 2e-5
Mark = tuple[tuple[float, ...], float]


@dataclass(frozen=True)
class Rows:
    keep_direction: bool
    weights: tuple[float, float]
    """The least and the most that one counts in the twin, against the command."""


def _marks(run: Observed, index: int) -> list[Mark]:
    """Data-parallel ranks average their gradients after these were taken."""
    ranks = [rank for rank in run.ranks if (rank.team, rank.part) == (run.ranks[0].team, run.ranks[0].part)]
    values = [value for rank in ranks for value in values_of(rank.updates[index].directions)]
    marks = [(tuple(values[at : at + 8]), values[at + 8] / len(ranks)) for at in range(0, len(values), _FIELDS)]
    return sorted((mark for mark in marks if math.isfinite(sum(mark[0]) + mark[1])), reverse=True)


def _nearest(ours: list[Mark], theirs: list[Mark]) -> list[tuple[float, float]]:
    """For each of ours, how far it turned and by what it was multiplied."""
    return sorted(min((math.dist(a, b) / math.sqrt(8), y / x) for b, y in theirs) for a, x in ours[:_KEPT])


def compare(base: Observed, nudged: Observed, twin: Observed, index: int) -> Rows | None:
    """None if no row's gradient was seen."""
    ours, moved, theirs = (_marks(run, index) for run in (base, nudged, twin))
    if not (ours and moved and theirs):
        return None
    noise = statistics.median(turn for turn, _ in _nearest(ours, moved))
    limit = max(LEAST_TURN, MARGIN * noise, 2 * base.ranks[0].updates[index].precision)
    pairs = _nearest(ours, theirs)
    weights = [weight for turn, weight in pairs if turn <= limit]
    return Rows(4 * len(weights) >= 3 * len(pairs), (min(weights, default=0), max(weights, default=0)))


def first(base: Observed, nudged: Observed, twin: Observed) -> Rows | None:
    found = (compare(base, nudged, twin, index) for index in range(min(base.done, nudged.done, twin.done)))
    return next(filter(None, found), None)
