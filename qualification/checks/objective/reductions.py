"""The ways in which a loss may be averaged. Each gives every row the share that one of its tokens has in the update."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from qualification.checks.objective.sheets import Line, Sheet, grouped
from qualification.oracle.common import Floats

TOKEN_MEAN, SAMPLE, SUM, MICRO_BATCH_MEAN = "token-mean", "sample", "sum", "micro-batch-mean"
ROLLOUT_MEAN, RANK_MEAN, PADDED_MEAN = "rollout-mean", "rank-mean", "padded-mean"
WITH_MASKED_ROWS = "token-mean-with-masked-rows"
WORDS = {
    TOKEN_MEAN: "token mean",
    SAMPLE: "mean over each reply's tokens",
    SUM: "sum over tokens",
    ROLLOUT_MEAN: "token mean over the whole rollout",
    WITH_MASKED_ROWS: "token mean that also counts the tokens of masked rows",
    RANK_MEAN: "token mean on each rank",
    PADDED_MEAN: "mean over tokens and padding",
    MICRO_BATCH_MEAN: "token mean in each micro-batch",
}
"""The likeliest first."""
MEETS = {
    **dict.fromkeys(("token-mean", "token"), (TOKEN_MEAN, ROLLOUT_MEAN)),
    **dict.fromkeys(("sample", "nonempty-sample"), (SAMPLE,)),
    **dict.fromkeys(("sum", "sample-sum"), (SUM,)),
    MICRO_BATCH_MEAN: (MICRO_BATCH_MEAN,),
}
"""By a reduction that is stated, those that count as it."""


ALL_ROWS, WEIGHTED_ROWS, FINISHED_ROWS = "all", "weighted", "finished"


class Reduction(NamedTuple):
    name: str
    counts: str = ALL_ROWS
    """The rows that are in its divisor. A row without a weight may be masked, or may have no advantage."""


Shares = dict[Reduction, Floats]


def _totals(lines: list[Line], amounts: list[int], key: Callable[[Line], Hashable]) -> Floats:
    totals = Counter[Hashable]()
    for line, amount in zip(lines, amounts, strict=True):
        totals[key(line)] += amount
    return np.array([max(totals[key(line)], 1) for line in lines], dtype=np.float64)


def _distinct(lines: list[Line], key: Callable[[Line], Hashable], what: Callable[[Line], Hashable]) -> Floats:
    sizes = {key(same[0]): len(set(map(what, same))) for same in grouped(lines, key)}
    return np.array([sizes[key(line)] for line in lines], dtype=np.float64)


def _update(line: Line) -> int:
    return line.row.update


def _pass(line: Line) -> int:
    return line.row.batch


def _shares(lines: list[Line], counted: list[bool]) -> dict[str, Floats]:
    tokens = [line.row.tokens * counts for line, counts in zip(lines, counted, strict=True)]
    lengths = np.array([line.row.tokens for line in lines], dtype=np.float64)
    ranks, passes = _distinct(lines, _update, lambda line: line.row.process), _distinct(lines, _update, _pass)
    updates = _distinct(lines, lambda line: line.row.round, _update)
    longest = {same[0].row.batch: max(line.row.tokens for line in same) for same in grouped(lines, _pass)}
    padded = _totals(lines, [longest[line.row.batch] for line in lines], _pass)
    # Ranks average their gradients, after the weights were read.
    return {
        TOKEN_MEAN: ranks / _totals(lines, tokens, _update),
        SAMPLE: ranks / (lengths * _totals(lines, list(map(int, counted)), _update)),
        SUM: ranks,
        ROLLOUT_MEAN: ranks * updates / _totals(lines, tokens, lambda line: line.row.round),
        RANK_MEAN: 1 / _totals(lines, tokens, lambda line: (line.row.update, line.row.process)),
        PADDED_MEAN: ranks / (passes * padded),
        MICRO_BATCH_MEAN: ranks / (passes * _totals(lines, tokens, _pass)),
    }


def _masked(sheet: Sheet) -> set[int]:
    """The rows that have no weight although their reward is not their group's mean."""
    texts = set()
    for group in sheet.groups:
        rewards = [line.row.reward for line in group if line.row.reward is not None]
        for line in group if len(rewards) == len(group) else ():
            if not line.row.weighted and abs((line.row.reward or 0) - np.mean(rewards)) > 1e-4:
                texts.add((line.row.round, line.row.text))
    return {line.number for line in sheet.lines if (line.row.round, line.row.text) in texts}


def shares(sheet: Sheet) -> Shares:
    lines, masked = sheet.lines, _masked(sheet)
    counted = {
        ALL_ROWS: [True] * len(lines),
        WEIGHTED_ROWS: [bool(line.row.weighted) for line in lines],
        FINISHED_ROWS: [bool(line.row.weighted) or line.row.is_finished for line in lines],
    }
    found = {
        Reduction(name, rows): values
        for rows, flags in counted.items()
        for name, values in _shares(lines, flags).items()
    }
    if masked:
        unmasked = _shares(lines, [line.number not in masked for line in lines])
        found[Reduction(WITH_MASKED_ROWS)] = found[Reduction(TOKEN_MEAN)]
        found |= {Reduction(name): unmasked[name] for name in (TOKEN_MEAN, ROLLOUT_MEAN, RANK_MEAN)}
    return found


def names(found: list[Reduction]) -> list[str]:
    return [name for name in WORDS if any(reduction.name == name for reduction in found)]


def described(found: list[Reduction]) -> str:
    """Those that are variants of a token mean are named only where that itself does not fit."""
    fitting = names(found)
    plain = [name for name in fitting if name in (TOKEN_MEAN, SAMPLE, SUM)] or fitting[:1]
    return " or ".join(WORDS[name] for name in plain)
