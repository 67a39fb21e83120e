"""Reads the baseline and the reduction from the weights of the unchanged run.

A weight is an advantage times a share. Only the right reduction leaves advantages that have a baseline's invariants.
"""

import statistics
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from qualification.checks.objective.reductions import SUM, Reduction, Shares
from qualification.checks.objective.sheets import Line, Sheet, grouped, rms
from qualification.oracle import advantages
from qualification.oracle.common import Floats

GROUP, LEAVE_ONE_OUT, MICRO_BATCH, RANK, UPDATE, ROLLOUT = "group", "others", "micro-batch", "rank", "update", "rollout"
SCOPES: dict[str, Callable[[Line], Hashable]] = {
    MICRO_BATCH: lambda line: line.row.batch,
    RANK: lambda line: (line.row.update, line.row.process),
    UPDATE: lambda line: line.row.update,
    "rank's rollout": lambda line: (line.row.round, line.row.process),
    ROLLOUT: lambda line: line.row.round,
}
"""The finest first."""
# What trainers add to a group's deviation. It shows where a group's rewards are nearly equal.
_EPSILONS = (1e-6, 5e-5)


@dataclass(frozen=True)
class Baseline:
    kind: str = ""
    """`GROUP`, `LEAVE_ONE_OUT`, or one of `SCOPES`. Empty if none was identified."""
    size: int = 0
    """Of a group."""
    normalised: bool | None = None
    by_batch: bool = False
    """A group's advantages are divided by the deviation of the whole rollout."""
    reductions: list[Reduction] = field(default_factory=list)
    """All that fit."""
    scale: float = 0.0
    """Of the weights, over what the first of them and the known rewards give. Zero if that is not known."""

    @property
    def is_grouped(self) -> bool:
        return self.kind in (GROUP, LEAVE_ONE_OUT)


def tolerance(sheet: Sheet) -> float:
    return max(0.01, 4 * sheet.precision)


def has_row_advantages(sheet: Sheet) -> bool:
    """Whether the tokens of a row all have one weight."""
    spreads = []
    for line in sheet.lines:
        weights = line.weights[np.isfinite(line.weights) & (line.weights != 0)]
        if len(weights) > 1:
            spreads.append(np.ptp(weights) / np.abs(weights).max())
    return bool(np.mean(np.array(spreads or [0]) < max(0.01, 16 * sheet.precision)) >= 0.8)


def _usual_groups(sheet: Sheet) -> list[list[Line]]:
    """A prompt that is in a batch twice makes two groups, which look like one."""
    size = statistics.mode(map(len, sheet.groups)) if sheet.groups else 0
    return [group for group in sheet.groups if len(group) == size]


def _advantages(lines: list[Line], share: Floats) -> Floats:
    return np.array([line.pull / share[line.number] for line in lines])


def _expected(groups: list[list[Line]]) -> Iterator[tuple[tuple[str, bool, bool], Floats]]:
    """By kind, whether it is normalised, and whether by the batch."""
    rewards = [np.array([[line.row.reward for line in group]]) for group in groups]
    by_round = grouped(zip(groups, rewards, strict=True), lambda pair: pair[0][0].row.round)
    spreads = {same[0][0][0].row.round: np.concatenate([paid[0] for _, paid in same]).std(ddof=1) for same in by_round}
    centred = [advantages.group({"rewards": paid}, normalise=False).value[0] for paid in rewards]
    scaled = (values / (spreads[group[0].row.round] + 5e-5) for group, values in zip(groups, centred, strict=True))
    for epsilon in _EPSILONS:
        yield (GROUP, True, False), np.concatenate(
            [advantages.group({"rewards": paid}, eps=epsilon).value[0] for paid in rewards]
        )
    yield (GROUP, False, False), np.concatenate(centred)
    yield (GROUP, True, True), np.concatenate(list(scaled))
    yield (LEAVE_ONE_OUT, True, False), np.concatenate(
        [advantages.leave_one_out({"rewards": paid}).value[0] for paid in rewards]
    )


def _from_rewards(sheet: Sheet, shares: Shares) -> Baseline | None:
    groups = [group for group in _usual_groups(sheet) if all(line.row.reward is not None for line in group)]
    lines = [line for group in groups for line in group]
    weighted = np.array([bool(line.row.weighted) for line in lines])
    if len(groups) < 2 or weighted.sum() < 4:
        return None
    fits = []
    for estimator, expected in _expected(groups):
        for reduction, share in shares.items():
            found, wanted = _advantages(lines, share)[weighted], expected[weighted]
            scale = float(found @ wanted / max(wanted @ wanted, 1e-300))
            if scale > 0:
                fits.append((rms(found - scale * wanted) / rms(found), estimator, reduction, scale))
    fits = [fit for fit in fits if fit[0] < tolerance(sheet)]
    if not fits:
        return None
    # Where several fit, the one that needs no further factor is the likeliest.
    least = min(fit[0] for fit in fits)
    _, (kind, normalised, by_batch), best, scale = min(
        fits, key=lambda fit: (fit[0] > 2 * least + 1e-4, abs(np.log(fit[3])))
    )
    reductions = list(dict.fromkeys([best, *(fit[2] for fit in fits if fit[1] == (kind, normalised, by_batch))]))
    size = len(groups[0])
    if not normalised and abs(scale * (size - 1) / size - 1) < 0.01:
        kind, scale = LEAVE_ONE_OUT, 1.0
    return Baseline(kind, size, normalised, by_batch, reductions, 0.0 if best.name == SUM else scale)


def _is_constant(values: Floats, bound: float) -> bool:
    return bool(np.abs(values / np.median(values) - 1).max() < bound)


def _from_groups(sheet: Sheet, shares: Shares) -> Baseline | None:
    """A masked row would hide its part of the sum."""
    groups = [group for group in _usual_groups(sheet) if all(line.row.weighted for line in group)]
    sizes = [rms(np.array([line.pull for line in group])) for group in groups]
    # In a group that is paid alike, what is left is rounding.
    groups = [group for group, size in zip(groups, sizes, strict=True) if size > 0.02 * max(sizes)]
    if len(groups) < 2:
        return None
    bound, spreads = tolerance(sheet), {}
    for reduction, share in shares.items():
        values = [_advantages(group, share) for group in groups]
        if rms(np.array([each.mean() / rms(each) for each in values])) < bound / 2:
            spreads[reduction] = np.array([each.std(ddof=1) for each in values])
    if not spreads:
        return None
    size = len(groups[0])
    if even := [reduction for reduction, values in spreads.items() if _is_constant(values, 2 * bound)]:
        # Rewards of two values may give all groups one deviation. Only its size tells then.
        is_unit = any(0.97 < np.median(spreads[reduction]) < 1.03 * (size / (size - 1)) ** 0.5 for reduction in even)
        return Baseline(GROUP, size, True if is_unit or (size > 3 and len(groups) > 7) else None, reductions=even)
    in_one_update = [number for number, group in enumerate(groups) if len({line.row.update for line in group}) == 1]
    beside = [same for same in grouped(in_one_update, lambda number: groups[number][0].row.update) if len(same) > 1]
    if beside and any(all(_is_constant(values[same], 2 * bound) for same in beside) for values in spreads.values()):
        return Baseline(GROUP, size)  # The reduction is none that is known, and may be what hides the deviation.
    if not beside and len(in_one_update) == len(groups):
        return Baseline(GROUP, size, reductions=list(spreads))
    return Baseline(GROUP, size, False, reductions=list(spreads))


def _moments(lines: list[Line], share: Floats, by_tokens: bool) -> tuple[float, float]:
    """The mean in units of the root mean square, and that."""
    of_rows = share[[line.number for line in lines]]
    if by_tokens:
        tokens = sum(line.row.tokens for line in lines)
        mean = float(np.sum([line.pull * line.row.tokens for line in lines] / of_rows)) / tokens
        size = float(np.sum([line.row.squares for line in lines] / of_rows**2) / tokens) ** 0.5
    else:
        mean, size = float(_advantages(lines, share).mean()), rms(_advantages(lines, share))
    return mean / size, size


def _centred(sheet: Sheet, shares: Shares, scope: str) -> dict[Reduction, bool]:
    """The reductions under which the advantages of each such part sum to zero, each with whether they are whitened."""
    lines = [line for line in sheet.lines if line.row.round < max(sheet.weighings.whole_rounds, 1)]
    parts = [part for part in grouped(lines, SCOPES[scope]) if any(line.row.weighted for line in part)]
    found: dict[Reduction, bool] = {}
    for reduction, share in shares.items() if parts else ():
        for by_tokens in (True, False):
            means, sizes = np.array([_moments(part, share, by_tokens) for part in parts]).T
            if np.abs(means).max() < tolerance(sheet) / 4:
                found[reduction] = found.get(reduction, False) or bool(((sizes > 0.85) & (sizes < 1.02)).all())
    return found


def finest_scope(sheet: Sheet, shares: Shares) -> str:
    """The smallest part of a rollout over which the advantages may have been centred."""
    return next((scope for scope in SCOPES if _centred(sheet, shares, scope)), ROLLOUT)


def _from_batches(sheet: Sheet, shares: Shares) -> Baseline | None:
    # A single group that sums to zero is a batch that does, too.
    if sheet.groups and sum(any(line.row.weighted for line in group) for group in sheet.groups) < 2:
        return None
    for scope in SCOPES:
        if found := _centred(sheet, shares, scope):
            whitened = [reduction for reduction, is_whitened in found.items() if is_whitened]
            sizes = {name: len(grouped(sheet.lines, key)) for name, key in SCOPES.items()}
            widest = [name for name in SCOPES if sizes[name] == sizes[scope]][-1]
            return Baseline(widest, normalised=bool(whitened), reductions=whitened or list(found))
    return None


def read(sheet: Sheet, shares: Shares) -> Baseline:
    return _from_rewards(sheet, shares) or _from_groups(sheet, shares) or _from_batches(sheet, shares) or Baseline()
