"""By what factor each token's weight changed when log-probabilities were moved, without the KL term's part."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np

from qualification.checks.objective.reductions import Shares
from qualification.checks.objective.scorers import Scorers, gaps_of, pull_of
from qualification.checks.objective.sheets import Comparison, Line, Sheet, array
from qualification.oracle.common import Flags, Floats

# A weight below this share of the usual one would show mostly noise.
_LEAST_WEIGHT = 0.15


@dataclass(frozen=True)
class Responses:
    """Each array has a value for each token."""

    rows: Floats
    """Equal within a row."""
    bases: Floats
    weights: Floats
    logprobs: Floats
    """Before the move."""
    drawn: Floats
    shifts: Floats
    divergences: Floats

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, flags: Flags) -> "Responses":
        return Responses(*(getattr(self, each.name)[flags] for each in fields(self)))

    @property
    def factors(self) -> Floats:
        return self.weights / self.bases

    @property
    def signs(self) -> Floats:
        return np.sign(self.bases)

    @property
    def is_moved(self) -> Flags:
        return np.abs(self.shifts) > 0.015

    def usual_weight(self) -> float:
        return float(np.median(np.abs(self.bases[self.bases != 0]))) if self.bases.any() else 0.0

    def clear(self) -> "Responses":
        return self.where(np.abs(self.bases) > _LEAST_WEIGHT * self.usual_weight())

    def by_row(self) -> list["Responses"]:
        return [self.where(self.rows == row) for row in np.unique(self.rows)]


def own_weights(sheet: Sheet, line: Line, number: int, scorers: Scorers, shares: Shares) -> Floats:
    """`number` is that of the same row in the unchanged run."""
    weights = line.weights
    for scorer in scorers.all:
        if penalty := scorer.penalty:
            share = shares[penalty.reductions[0]][number] if penalty.reductions else 1.0
            pulls = pull_of(penalty.estimator or "k3", gaps_of(sheet, scorer.site, line))
            weights = weights - penalty.coefficient * share * pulls * (weights != 0)
    return weights


def of(comparisons: Iterable[Comparison], scorers: Scorers, shares: Shares) -> Responses:
    columns: list[list[Floats]] = []
    for comparison in comparisons:
        for pair in comparison.pairs:
            base, changed = pair.base, pair.changed
            columns.append(
                [
                    np.full(len(base.weights), len(columns)),
                    own_weights(comparison.base, base, base.number, scorers, shares),
                    own_weights(comparison.changed, changed, base.number, scorers, shares),
                    base.logprobs,
                    array(base.row.drawn_logprobs),
                    pair.shifts,
                    array(changed.row.divergences),
                ]
            )
    table = np.concatenate([np.zeros((len(fields(Responses)), 0)), *map(np.array, columns)], axis=1)
    return Responses(*table[:, np.isfinite(table).all(axis=0)])
