"""What each pass without gradients is for, going by what raising one of its scores does to the weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from qualification.checks.objective.reductions import Reduction, Shares
from qualification.checks.objective.sheets import Comparison, Line, Pair, Sheet, rms
from qualification.history.weighings import Site
from qualification.oracle import divergences
from qualification.oracle.answer import Answer
from qualification.oracle.common import Floats

ESTIMATORS: dict[str, Callable[..., Answer]] = {"k3": divergences.k3, "k2": divergences.k2}
MAJORITY, FEWEST = 0.75, 2


class Use(Enum):
    UNKNOWN = auto()
    NONE = auto()
    ANCHOR = auto()
    """The ratio's old scores: the weight shrinks, whichever its sign."""
    CORRECTION = auto()
    """An importance weight's numerator: it grows."""
    RAISES = auto()
    LOWERS = auto()


@dataclass(frozen=True)
class Raised:
    """One token whose score was raised."""

    pair: Pair
    index: int
    gap: float
    """From the policy's log-probability, before."""
    shift: float

    @property
    def base(self) -> float:
        return float(self.pair.base.weights[self.index])

    @property
    def response(self) -> float:
        return float(self.pair.responses[self.index])

    @property
    def spreads(self) -> bool:
        """The tokens before it moved too, as when the change reaches them through the reward."""
        return bool(self.index and abs(np.nan_to_num(self.pair.responses[self.index - 1])) > 0.2 * abs(self.response))


@dataclass(frozen=True)
class Penalty:
    """A KL term in the loss."""

    estimator: str
    coefficient: float
    reductions: list[Reduction]
    """Empty if none fits. The coefficient then includes a token's share."""
    misfit: float = 0.0
    """Of the estimator and the reduction that fit best, if there are enough tokens to tell."""


@dataclass
class Scorer:
    site: Site
    gap: float
    """The mean size of the gap to the policy's log-probabilities, at the same weights."""
    raised: list[Raised] = field(default_factory=list)
    moved: list[Raised] = field(default_factory=list)
    use: Use = Use.UNKNOWN
    in_reward: bool = False
    penalty: Penalty | None = None


def pull_of(estimator: str, gaps: Floats) -> Floats:
    """The weight that a KL term of coefficient 1 gives a token, by how far the reference's score is above the policy's."""
    batch = {"logprobs": np.zeros_like(gaps), "ref_logprobs": gaps, "mask": np.isfinite(gaps)}
    gradient = ESTIMATORS[estimator](batch).gradient
    assert gradient is not None
    return -gradient


def gaps_of(sheet: Sheet, site: Site, line: Line) -> Floats:
    scores = sheet.scores(site, line)
    return np.full(len(line.logprobs), np.nan) if scores is None else scores - line.logprobs


def _raised(comparison: Comparison, site: Site) -> list[Raised]:
    found = []
    for pair in comparison.pairs:
        before, after = gaps_of(comparison.base, site, pair.base), gaps_of(comparison.changed, site, pair.changed)
        for index in np.flatnonzero(after - before > 0.08):
            if math.isfinite(pair.responses[index]):
                found.append(Raised(pair, int(index), before[index], after[index] - before[index]))
    return found


def _is_most(flags: list[bool]) -> bool:
    return bool(flags) and sum(flags) >= MAJORITY * len(flags)


def is_in_reward(moved: list[Raised]) -> bool:
    """A token counts by how far it moved, since rounding may hide whether a small change spreads."""
    later = [each for each in moved if each.index]
    spreading = sum(abs(each.response) for each in later if each.spreads)
    return bool(later) and spreading >= MAJORITY * sum(abs(each.response) for each in later)


def use_of(changes: list[tuple[float, float]]) -> Use:
    """From pairs of a weight and how it changed."""
    up, down = ([change > 0 for weight, change in changes if weight * sign > 0] for sign in (1, -1))
    if len(changes) < FEWEST:
        return Use.UNKNOWN
    if _is_most([not rises for rises in up]) and _is_most(down):
        return Use.ANCHOR
    if _is_most(up) and _is_most([not rises for rises in down]):
        return Use.CORRECTION
    # An anchor's tokens of one sign all move one way too, but only by a part of their weight.
    if not (up and down) and all(weight and -1.01 < change / weight < 0 for weight, change in changes):
        return Use.UNKNOWN
    if _is_most([change > 0 for _, change in changes]):
        return Use.RAISES
    return Use.LOWERS if _is_most([change < 0 for _, change in changes]) else Use.UNKNOWN


def _penalty(moved: list[Raised], shares: Shares, precision: float) -> Penalty:
    gaps, shifts, responses = np.array([(each.gap, each.shift, each.response) for each in moved]).T
    rows, fits = [each.pair.base.number for each in moved], []
    for name in ESTIMATORS:
        pulls = pull_of(name, gaps + shifts) - pull_of(name, gaps)
        for reduction, share in (*shares.items(), (None, None)):
            expected = pulls if share is None else pulls * share[rows]
            coefficient = float(responses @ expected / (expected @ expected))
            fits.append((rms(responses - coefficient * expected) / rms(responses), name, reduction, coefficient))
    least, name, _, _ = min(fits, key=lambda fit: fit[0])
    good = [fit for fit in fits if fit[1] == name and fit[0] <= min(1.5 * least + 0.002, max(0.02, 32 * precision))]
    known = [(reduction, coefficient) for _, _, reduction, coefficient in good if reduction]
    if known and len(moved) > FEWEST:
        return Penalty(name, known[0][1], [reduction for reduction, _ in known])
    return Penalty(
        "", next(fit[3] for fit in fits if fit[1] == "k3" and not fit[2]), [], least if len(moved) > 2 * FEWEST else 0.0
    )


@dataclass(frozen=True)
class Scorers:
    all: list[Scorer]
    strays: list[tuple[Pair, int]]
    """The tokens whose weights moved, in rows in which no score that is used had been raised."""

    def used_as(self, use: Use) -> list[Scorer]:
        return [scorer for scorer in self.all if scorer.use is use]


def read(base: Sheet, comparison: Comparison | None, shares: Shares) -> Scorers:
    scorers = []
    for site in base.weighings.scorers:
        gaps = np.concatenate([gaps_of(base, site, line) for line in base.lines])
        scorers.append(Scorer(site, float(np.abs(gaps[np.isfinite(gaps)]).mean()) if np.isfinite(gaps).any() else 0.0))
    if not comparison:
        return Scorers(scorers, [])
    for scorer in scorers:
        scorer.raised = _raised(comparison, scorer.site)
    touched = {each.pair for scorer in scorers for each in scorer.raised}
    quiet = np.concatenate([[0.0], *(pair.responses for pair in comparison.pairs if pair not in touched)])
    size = rms(np.nan_to_num(np.concatenate([pair.base.weights for pair in comparison.pairs])))
    noise = max(1e-5 * size, 2 * float(np.nanmedian(np.abs(quiet))))
    for scorer in scorers:
        scorer.moved = [each for each in scorer.raised if abs(each.response) > noise]
        # A token without a weight may be masked, and then nothing can move it.
        if not scorer.moved or 4 * len(scorer.moved) < sum(bool(each.base) for each in scorer.raised):
            scorer.use = Use.NONE if sum(bool(each.base) for each in scorer.raised) >= FEWEST else Use.UNKNOWN
            continue
        scorer.use = use_of([(each.base, each.response) for each in scorer.moved])
        if scorer.use in (Use.RAISES, Use.LOWERS):
            scorer.in_reward = is_in_reward(scorer.moved)
            scorer.penalty = None if scorer.in_reward else _penalty(scorer.moved, shares, base.precision)
    explained = {each.pair for scorer in scorers if scorer.use is not Use.NONE for each in scorer.raised}
    least = max(1e-4, 2 * base.precision) * size
    strays = [
        (pair, int(index))
        for pair in comparison.pairs
        for index in np.flatnonzero(np.abs(np.nan_to_num(pair.responses)) > least)
        if pair not in explained
    ]
    return Scorers(scorers, [] if any(scorer.in_reward for scorer in scorers) else strays)
