"""The numbers behind the report's drawings of a measured objective."""

import math

import numpy as np

from qualification.checks.objective import gates
from qualification.checks.objective.ratios import Shape
from qualification.checks.objective.reading import Reading
from qualification.core.sections import Bars, Figures, Scatter

MOST_POINTS, MOST_REPLIES, WIDEST_RATIO = 240, 16, 1.8


def _group(found: Reading) -> Bars | None:
    groups = [group for group in found.sheet.groups if all(line.row.weighted for line in group)]
    lines = max(groups, key=lambda group: len({round(line.pull, 9) for line in group}), default=found.sheet.replies)
    lines = sorted(lines[:MOST_REPLIES], key=lambda line: (line.row.reward or 0, line.pull))
    share = found.shares[found.baseline.reductions[0]] if found.baseline.reductions else None
    weights = [line.pull / (1 if share is None else share[line.number]) for line in lines]
    series = {
        "weight" if share is None else "weight, without the reduction's divisor": [
            float(f"{value:.3g}") for value in weights
        ]
    }
    if all(line.row.reward is not None for line in lines):
        series = {"reward": [float(f"{line.row.reward:.3g}") for line in lines], **series}
    return Bars("The replies to one prompt" if groups else "The first replies", series)


def _ratio(found: Reading) -> Scatter | None:
    tokens, gate = found.ratio_responses.clear(), found.ratio.gate
    tokens = tokens.where(tokens.is_moved & (np.exp(tokens.shifts) < WIDEST_RATIO) & (np.abs(tokens.factors) < 3))
    if not len(tokens):
        return None
    step = math.ceil(len(tokens) / MOST_POINTS)
    points = np.stack([np.exp(tokens.shifts), tokens.factors * tokens.signs], 1).round(3)[::step].tolist()
    edges = []
    if gate and gate.definition == gates.CLIP and found.ratio.shape is Shape.GATED:
        edges = [round(edge, 3) for edge in (1 - gate.below.value, 1 + gate.above.value) if 0 < edge < WIDEST_RATIO]
    by_sign = {
        name: [(x, y) for (x, y), of_token in zip(points, tokens.signs[::step], strict=True) if of_token == sign]
        for name, sign in (("pushed up", 1), ("pushed down", -1))
    }
    return Scatter(
        "Each token's weight against its ratio, in units of its weight at 1, and any clip's edges", by_sign, edges
    )


def of(found: Reading) -> Figures:
    return Figures(_group(found), _ratio(found))
