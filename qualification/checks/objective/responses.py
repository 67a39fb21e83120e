"""By what factor each token's weight changed when log-probabilities were moved, without the KL term's part."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np

from qualification.checks.objective.reductions import Shares
from qualification.checks.objective.scorers import Scorers, gaps_of, pull_of
from qualification.checks.objective.sheets import Comparison, Line, Pair, Sheet, array, grouped
from qualification.oracle.common import Flags, Floats

# A weight below this share of the usual one would show mostly noise.
_LEAST_WEIGHT = 0.15
_DRIFTS = tuple(1.1**power for power in sorted(range(-16, 17), key=abs))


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


def _kl_part(sheet: Sheet, line: Line, number: int, scorers: Scorers, shares: Shares) -> Floats:
    """`number` is that of the same row in the unchanged run."""
    part = np.zeros(len(line.weights))
    for scorer in scorers.all:
        if penalty := scorer.penalty:
            share = shares[penalty.reductions[0]][number] if penalty.reductions else 1.0
            pulls = pull_of(penalty.estimator or "k3", gaps_of(sheet, scorer.site, line))
            part += penalty.coefficient * share * pulls * (line.weights != 0)
    return part


def _plain(table: Floats) -> int:
    """How many tokens have no weight, the one that they had, or that times their ratio."""
    tokens = Responses(*table[:, np.isfinite(table).all(axis=0)]).clear()
    distances = np.abs(tokens.factors - np.array([0 * tokens.shifts, 0 * tokens.shifts + 1, np.exp(tokens.shifts)]))
    return int(np.sum(distances.min(axis=0) < 0.005))


def _of_round(comparison: Comparison, pairs: list[Pair], scorers: Scorers, shares: Shares) -> Floats:
    whole, parts = list[Floats](), list[Floats]()
    for pair in pairs:
        base, changed, nothing = pair.base, pair.changed, np.zeros(len(pair.base.weights))
        measured = (base.logprobs, array(base.row.drawn_logprobs), pair.shifts, array(changed.row.divergences))
        whole.append(np.array([nothing + base.number, base.weights, changed.weights, *measured]))
        before = _kl_part(comparison.base, base, base.number, scorers, shares)
        after = _kl_part(comparison.changed, changed, base.number, scorers, shares)
        parts.append(np.array([nothing, before, after, *[nothing] * len(measured)]))
    table, part = np.concatenate(whole, axis=1), np.concatenate(parts, axis=1)
    # A controller may have changed the KL's coefficient since the rollout in which it was measured.
    return max((table - drift * part for drift in (_DRIFTS if part.any() else (1.0,))), key=_plain)


def of(comparisons: Iterable[Comparison], scorers: Scorers, shares: Shares) -> Responses:
    tables = [np.zeros((len(fields(Responses)), 0))]
    for comparison in comparisons:
        rounds = grouped(comparison.pairs, lambda pair: pair.base.row.round)
        tables += [_of_round(comparison, pairs, scorers, shares) for pairs in rounds]
    table = np.concatenate(tables, axis=1)
    return Responses(*table[:, np.isfinite(table).all(axis=0)])
