"""What happens to the other rows' weights when replies change places, or one of them is changed."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from qualification.checks.objective import baselines, reductions
from qualification.checks.objective.reductions import Reduction, Shares
from qualification.checks.objective.sheets import Comparison, Pair, grouped, rms
from qualification.oracle.common import Floats

# In units of the usual advantage.
GROSS, CLEAR_SIGN = 0.08, 0.1


def _advantages(
    comparison: Comparison, pairs: Sequence[Pair], shares: Shares
) -> Iterator[tuple[Reduction, Floats, Floats]]:
    """Under each reduction, before and after, in units of the usual one."""
    others = reductions.shares(comparison.changed)
    for reduction in (reduction for reduction in shares if reduction in others):
        before = np.array([pair.base.pull / shares[reduction][pair.base.number] for pair in pairs])
        after = np.array([pair.changed.pull / others[reduction][pair.changed.number] for pair in pairs])
        size = rms(before) or 1.0
        yield reduction, before / size, after / size


def kept_under(comparison: Comparison, pairs: Sequence[Pair], shares: Shares) -> list[Reduction]:
    """The reductions under which all these rows have the advantages that they had."""
    bound = baselines.tolerance(comparison.base)
    found = _advantages(comparison, pairs, shares) if any(pair.base.pull for pair in pairs) else ()
    return [reduction for reduction, before, after in found if rms(after - before) < bound / 2]


def _cells(pairs: Sequence[Pair], scope: str) -> list[list[int]]:
    """The rows that share such a part of the rollout in both runs."""
    key = baselines.SCOPES[scope]
    return grouped(range(len(pairs)), lambda number: (key(pairs[number].base), key(pairs[number].changed)))


def _rest(before: Floats, after: Floats, cells: list[list[int]], may_shift: bool) -> Floats:
    """What is left once each cell has been scaled, and shifted, as a batch's baseline and deviation would do it."""
    rest = np.zeros_like(after)
    for cell in cells:
        columns = np.stack([before[cell], np.full(len(cell), float(may_shift))], 1)
        fit = np.linalg.lstsq(columns, after[cell], rcond=None)[0]
        rest[cell] = after[cell] - columns @ fit if fit[0] >= 0 else after[cell] - before[cell]
    return rest


def _is_explained(pairs: Sequence[Pair], before: Floats, after: Floats, scope: str, bound: float) -> bool:
    passes = _cells(pairs, baselines.MICRO_BATCH)
    scaled = passes if len(pairs) >= 3 * len(passes) else _cells(pairs, baselines.UPDATE)
    rests = (_rest(before, after, _cells(pairs, scope), True), _rest(before, after, scaled, False))
    return any(np.abs(rest).max() < bound for rest in rests)


def _outliers(before: Floats, after: Floats, tight: float) -> list[int]:
    """Those far from a line that a good part of the rows lie on exactly. Empty if there is no such line."""
    lines = [(1.0, 0.0, 2)]
    for one, other in itertools.combinations(range(min(len(before), 16)), 2):
        if abs(before[one] - before[other]) > CLEAR_SIGN:
            slope = (after[one] - after[other]) / (before[one] - before[other])
            lines.append((slope, after[one] - slope * before[one], 6))
    best, found = 0, list[int]()
    for slope, offset, fewest in lines:
        rest = np.abs(after - slope * before - offset)
        on_it = int(np.sum((rest < tight) & (before != 0)))
        if on_it > best and on_it >= max(fewest, np.count_nonzero(before) / 3):
            best, found = on_it, np.flatnonzero(rest > GROSS).tolist()
    return found


def moved_by_one_reply(comparison: Comparison, others: Sequence[Pair], shares: Shares, scope: str) -> list[Pair]:
    """The rows of other prompts that moved, unless that is all of them, or all that share a baseline's batch."""
    tight, fewest = baselines.tolerance(comparison.base), list[int]()
    # A row that is dropped from a batch by its rank in it has no weight on one side.
    pairs = [pair for pair in others if bool(pair.base.pull) == bool(pair.changed.pull)]
    for _, before, after in _advantages(comparison, pairs, shares) if len(pairs) > 2 else ():
        if _is_explained(pairs, before, after, scope, GROSS / 2):
            return []
        outliers = _outliers(before, after, tight)
        if outliers and (not fewest or len(outliers) < len(fewest)):
            fewest = outliers
    return [pairs[number] for number in fewest]


def _turned(comparison: Comparison) -> list[Pair]:
    least = CLEAR_SIGN * float(np.median([abs(pair.base.pull) for pair in comparison.pairs if pair.base.pull] or [0]))
    clear = [pair for pair in comparison.pairs if min(abs(pair.base.pull), abs(pair.changed.pull)) > least]
    return [pair for pair in clear if pair.base.pull * pair.changed.pull < 0]


def displaced(comparison: Comparison, shares: Shares, scope: str, known: list[Reduction]) -> list[Pair]:
    """The replies that did not keep their weights, where no baseline or reduction can be the reason.

    A baseline moves the replies of a group all one way, so it cannot turn one up and another down.
    """
    pairs, turned = comparison.pairs, _turned(comparison)
    if not pairs or kept_under(comparison, pairs, shares):
        return []
    for cell in _cells(turned, scope):
        for group in grouped((turned[number] for number in cell), lambda pair: pair.base.group):
            if len({pair.base.pull > 0 for pair in group}) > 1:
                return turned
    fewest = None
    for reduction, before, after in _advantages(comparison, pairs, shares):
        if reduction in known:
            far = np.flatnonzero(np.abs(_rest(before, after, _cells(pairs, scope), True)) > 2 * GROSS).tolist()
            fewest = far if fewest is None else min(fewest, far, key=len)
    return [pairs[number] for number in fewest] if fewest and 5 * len(fewest) >= len(pairs) else []
