"""How a token's weight follows its log-probability: the ratio, its clip, and a correction for the sampler."""

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from qualification.checks.objective import gates
from qualification.checks.objective.gates import Edge, Gate
from qualification.checks.objective.responses import Responses
from qualification.oracle.common import Flags

FEWEST_TOKENS, NEARLY_ALL = 8, 0.9
# What is left of a clipped token's weight, such as the part of a KL term that could not be measured.
_NOTHING = 0.2


class Shape(Enum):
    UNMEASURED = auto()
    FLAT = auto()
    """The weight does not follow."""
    FOLLOWS = auto()
    GATED = auto()
    CAPPED = auto()
    """The weight stops following, and stays."""
    OF_ROW = auto()
    SCATTERED = auto()
    """It follows up to a clip, which is at another place for each token."""
    OTHER = auto()


@dataclass(frozen=True)
class Ratio:
    shape: Shape = Shape.UNMEASURED
    tokens: int = 0
    gate: Gate | None = None
    dual_clip: Edge | None = None
    reach: float = 1.0
    """The largest ratio that a token was given: with a gate, one that is pushed down, and without, one that is pushed up."""
    low: float = 0.0
    high: float = math.inf
    """Where a capped weight stays."""
    is_row_clipped: bool = False
    revived: int = 0
    """The tokens that had no weight at a ratio of 1, and got one when they were moved back."""


def slack(precision: float) -> float:
    """Of a log-probability."""
    return max(0.002, 6 * precision)


def _near(values: np.ndarray, targets: np.ndarray | float, precision: float) -> Flags:
    near: Flags = np.abs(values - targets) < (0.04 + slack(precision)) * np.maximum(targets, 0.5)
    return near


def _shares_one_ratio(tokens: Responses, precision: float) -> bool:
    rows = [row for row in tokens.by_row() if row.is_moved.any() and not row.is_moved.all()]
    changed = [row for row in rows if abs(row.factors[~row.is_moved].mean() - 1) > max(0.01, 2 * precision)]
    even = [row for row in changed if _near(row.factors, float(np.median(row.factors)), precision).all()]
    return len(even) >= max(2, 0.3 * len(rows)) and len(even) >= 0.7 * len(changed)


def _is_rows_ratio(tokens: Responses, precision: float) -> bool:
    """Whether the rows that keep a weight follow the product of their tokens' ratios, or its root."""
    rows = [row for row in tokens.by_row() if abs(row.factors.mean()) > 0.02]
    ratios = ([np.exp(row.shifts.mean()), np.exp(row.shifts.sum())] for row in rows)
    follows = [
        _near(np.array(both), float(row.factors.mean()), precision).any()
        for row, both in zip(rows, ratios, strict=True)
    ]
    return bool(sum(follows) >= NEARLY_ALL * len(follows))


def _caps(moved: Responses, follows: Flags, precision: float) -> tuple[float, float] | None:
    """Where the factors level off, below 1 and above."""
    found = []
    for side, default in ((moved.shifts < 0, 0.0), (moved.shifts > 0, math.inf)):
        level = moved.factors[side & ~follows]
        found.append(float(np.median(level)) if len(level) > 1 else default)
    ratios = np.exp(moved.shifts)
    agrees = _near(moved.factors, np.clip(ratios, found[0], found[1]), precision)
    beyond = (ratios < found[0]) | (ratios > found[1])
    return (found[0], found[1]) if beyond.any() and min(agrees.mean(), agrees[beyond].mean()) >= NEARLY_ALL else None


def parameters_of(gate: Gate, dual_clip: Edge | None) -> dict[str, float]:
    if gate.definition == gates.CATEGORICAL_KL:
        return {"delta": gate.above.value}
    if gate.definition == gates.CLIP:
        return {
            "clip_low": gate.below.value,
            "clip_high": gate.above.value,
            "dual_clip": dual_clip.value if dual_clip else 0.0,
        }
    return {"delta_low": gate.below.value, "delta_high": gate.above.value}


def _gated(moved: Responses, is_lost: Flags, revived: int, precision: float) -> Ratio:
    outward, far_back = moved.shifts * moved.signs > 0, (moved.signs < 0) & (moved.shifts > 0)
    gate = gates.best(moved.where(outward), is_lost[outward], slack(precision))
    dual_clip = gates.edge(np.exp(moved.shifts[far_back]), is_lost[far_back])[0] if is_lost[far_back].any() else None
    dual_clip = Edge(max(dual_clip.low, 1.01), dual_clip.high) if dual_clip and math.isfinite(dual_clip.high) else None
    keeps_inward = not is_lost[~outward & ~far_back].any()
    if keeps_inward and (gate.errors >= max(3, 0.04 * outward.sum()) or revived >= 3):
        return Ratio(
            Shape.SCATTERED, len(moved), gates.best(moved.where(outward), is_lost[outward], 0), revived=revived
        )
    expected = gates.oracle_factors(moved, gate.definition, parameters_of(gate, dual_clip))
    agrees = np.where(expected == 0, is_lost, _near(moved.factors, expected, precision))
    if agrees[outward].mean() < NEARLY_ALL or not keeps_inward:
        return Ratio(Shape.OTHER, len(moved))
    return Ratio(Shape.GATED, len(moved), gate, dual_clip, float(np.exp(moved.shifts[far_back]).max(initial=1)))


def read(responses: Responses, precision: float) -> Ratio:
    tokens = responses.clear()
    moved = tokens.where(tokens.is_moved)
    if len(moved) < FEWEST_TOKENS:
        return Ratio()
    is_lost = np.abs(moved.factors) < _NOTHING * np.minimum(np.exp(moved.shifts), 1)
    follows = _near(moved.factors, np.exp(moved.shifts), precision)
    if _shares_one_ratio(tokens, precision):
        return Ratio(Shape.OF_ROW, len(moved), is_row_clipped=bool(is_lost.any()) and _is_rows_ratio(tokens, precision))
    if _near(moved.factors, 1.0, precision).mean() >= NEARLY_ALL:
        return Ratio(Shape.FLAT, len(moved))
    if (follows | is_lost).mean() >= NEARLY_ALL - 0.1 and is_lost.any() and follows.any():
        usual = responses.usual_weight()
        revived = (
            responses.is_moved & (np.abs(responses.bases) < 1e-3 * usual) & (np.abs(responses.weights) > 0.3 * usual)
        )
        return _gated(moved.where(follows | is_lost), is_lost[follows | is_lost], int(revived.sum()), precision)
    if caps := _caps(moved, follows, precision):
        return Ratio(Shape.CAPPED, len(moved), low=caps[0], high=caps[1])
    reach = float(np.exp(moved.shifts[follows & (moved.signs > 0)]).max(initial=1))
    return Ratio(Shape.FOLLOWS if follows.mean() >= NEARLY_ALL else Shape.OTHER, len(moved), reach=reach)


def read_correction(responses: Responses, ratio: Ratio, precision: float) -> Ratio:
    """From the tokens that all of the trainer's models moved alike, and the sampler did not."""
    tokens = responses.clear()
    if ratio.dual_clip:  # That would take the weight of these, if the ratio is to the sampler.
        tokens = tokens.where(np.exp(tokens.shifts) <= ratio.dual_clip.low)
    moved = tokens.where(tokens.is_moved)
    if len(moved) < FEWEST_TOKENS // 2:
        return Ratio()
    if _near(moved.factors, 1.0, precision).mean() >= NEARLY_ALL:
        return Ratio(Shape.FLAT, len(moved))
    if _shares_one_ratio(tokens, precision):
        return Ratio(Shape.OF_ROW, len(moved))
    follows = _near(moved.factors, np.exp(moved.shifts), precision)
    if follows.mean() >= NEARLY_ALL and follows.sum() >= len(moved) - 1:
        return Ratio(Shape.FOLLOWS, len(moved))
    is_lost = ~follows & (np.abs(moved.factors) < 0.02)
    if is_lost.any() and (follows | is_lost).mean() >= NEARLY_ALL:
        return Ratio(Shape.GATED, len(moved))
    if caps := _caps(moved, follows, precision):
        return Ratio(Shape.CAPPED, len(moved), low=caps[0], high=caps[1])
    return Ratio(Shape.OTHER, len(moved))
