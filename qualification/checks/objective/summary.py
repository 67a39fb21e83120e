"""The measured objective in one line, with the name of its definition and the parts that `intentions` also reads."""

import math
import statistics

from qualification.checks.objective import baselines, gates, reductions
from qualification.checks.objective.ratios import Ratio, Shape
from qualification.checks.objective.reading import Reading
from qualification.checks.objective.scorers import Scorer, Use

UNNAMED = "policy gradient"


def _is_decoupled(reading: Reading) -> bool:
    has_anchor = any(scorer.moved for scorer in reading.scorers.all if reading.is_policy(scorer))
    return reading.correction.shape in (Shape.CAPPED, Shape.GATED) or (
        reading.correction.shape is Shape.FOLLOWS and has_anchor and bool(reading.scorers.used_as(Use.ANCHOR))
    )


def definition(reading: Reading) -> str:
    ratio = reading.ratio
    gate = ratio.gate.definition if ratio.gate and ratio.shape is Shape.GATED else ""
    if gate and gate != gates.CLIP:
        return gate
    if gate and reading.correction.shape is Shape.CAPPED:
        return "dppo"
    if reading.baseline.is_grouped and (gate or ratio.shape is Shape.FLAT):
        return "grpo"
    return "ppo" if gate else UNNAMED


def anchor(reading: Reading) -> str:
    """Empty if there is no ratio, or its old scores were not identified."""
    if reading.ratio.shape in (Shape.FLAT, Shape.UNMEASURED):
        return ""
    if reading.correction.shape is Shape.FLAT or _is_decoupled(reading):
        return "old"
    return "rollout" if reading.correction.shape is Shape.FOLLOWS else ""


def _baseline(reading: Reading) -> str:
    found, has_critic = reading.baseline, bool(reading.sheet.weighings.critics)
    if found.is_grouped:
        among = f"the other {found.size - 1}" if found.kind == baselines.LEAVE_ONE_OUT else found.size
        scale = ", divided by the rollout's deviation" if found.by_batch else ", divided by their deviation"
        return (
            f"baseline over {among} replies to a prompt"
            + {True: scale, False: ", not scaled", None: ""}[found.normalised]
        )
    if found.kind:
        how = f"{'whitened' if found.normalised else 'centred'} over each {found.kind}"
        return f"a critic's advantages, {how}" if has_critic else f"advantages {how}"
    if has_critic:
        return "a critic's advantages"
    return "no baseline" if all(line.pull >= 0 for line in reading.sheet.lines) else "a baseline that fits none"


def _bounds(ratio: Ratio) -> str:
    return " and ".join(f"{bound:.3g}" for bound in (ratio.low, ratio.high) if 0 < bound < math.inf)


def _is_in_doubt(ratio: Ratio) -> bool:
    gate = ratio.gate
    return bool(gate and ratio.shape is Shape.GATED and gate.rivals and gate.definition != gates.CLIP)


def _gate(ratio: Ratio) -> str:
    gate = ratio.gate
    assert gate
    if _is_in_doubt(ratio):
        return "a gate that too few tokens reached to tell its kind"
    if gate.definition == gates.CATEGORICAL_KL:
        return f"gate at a KL of {gate.above}"
    if gate.definition == gates.CLIP:
        return f"clip {gate.below} and {gate.above}" + (f", dual clip {ratio.dual_clip}" if ratio.dual_clip else "")
    distance = "change of probability" if gate.definition == gates.TOTAL_VARIATION else "binary KL"
    return f"gate at a {distance} of {gate.below} and {gate.above}"


def _ratio(reading: Reading) -> str:
    ratio = reading.ratio
    words = {
        Shape.UNMEASURED: "ratio not measured",
        Shape.FLAT: "no ratio, so no clip acts",
        Shape.FOLLOWS: "a ratio without a clip",
        Shape.CAPPED: f"a ratio capped at {_bounds(ratio)}",
        Shape.OF_ROW: "one ratio for the whole reply" + (", clipped" if ratio.is_row_clipped else ""),
        Shape.SCATTERED: "a clip that fits none",
        Shape.OTHER: "a ratio that fits none",
    }
    text = _gate(ratio) if ratio.shape is Shape.GATED else words[ratio.shape]
    return text + (", against the sampler's scores" if anchor(reading) == "rollout" else "")


def _correction(reading: Reading) -> str:
    correction = reading.correction
    if anchor(reading) == "rollout" or reading.ratio.shape in (Shape.OF_ROW, Shape.SCATTERED, Shape.OTHER):
        return ""
    words = {
        Shape.FOLLOWS: "importance weights",
        Shape.CAPPED: f"importance weights truncated at {_bounds(correction)}",
        Shape.GATED: "importance weights that mask what is far off",
        Shape.OF_ROW: "an importance weight for the whole reply",
    }
    return words.get(correction.shape, "")


def kl_coefficient(reading: Reading, scorer: Scorer) -> float | None:
    """Only where it is known what the loss is divided by. It is relative to the advantages, if their scale is known."""
    penalty, baseline = scorer.penalty, reading.baseline
    if not penalty or not penalty.reductions:
        return None
    reduction = next((each for each in baseline.reductions if each in penalty.reductions), penalty.reductions[0])
    row = scorer.moved[0].pair.base.number
    coefficient = penalty.coefficient * reading.shares[penalty.reductions[0]][row] / reading.shares[reduction][row]
    if reduction.name == reductions.SUM:
        return None
    is_biased = baseline.normalised and 1 < baseline.scale < 1.5  # The deviation may be that of the population.
    is_scaled = baseline.scale and reduction == baseline.reductions[0] and not is_biased
    return float(coefficient / baseline.scale if is_scaled else coefficient)


def _kl(reading: Reading) -> str:
    terms = []
    for scorer in reading.scorers.used_as(Use.RAISES):
        coefficient = kl_coefficient(reading, scorer)
        if reading.is_teacher(scorer):
            terms.append("drawn towards a teacher")
        elif scorer.penalty:
            estimator = f"{scorer.penalty.estimator} KL".strip()
            terms.append(f"{estimator} at {coefficient:.2g}" if coefficient else f"{estimator} in the loss")
        else:
            terms.append("KL in the reward")
    if not terms and reading.scorers.used_as(Use.LOWERS):
        return "KL with the wrong sign"
    is_unknown = any(not reading.is_policy(scorer) for scorer in reading.scorers.used_as(Use.UNKNOWN))
    return ", ".join(dict.fromkeys(terms)) or ("KL not measured" if is_unknown else "no KL")


def _entropy(reading: Reading) -> str:
    bonuses = [line.row.bonus for line in reading.sheet.lines]
    middle = statistics.median(bonuses)
    return "" if not middle else "an entropy bonus" if middle > 0 else "an entropy penalty"


def line(reading: Reading) -> str:
    fitting = reading.baseline.reductions
    if abs(reading.baseline.scale - 1) < 0.03:  # A constant divisor would hardly be the very one that a mean has.
        fitting = [each for each in fitting if each.name != reductions.SUM]
    reduction = reductions.described(fitting) or "a reduction that was not identified"
    parts = (_baseline(reading), _ratio(reading), _correction(reading), reduction, _kl(reading), _entropy(reading))
    rivals = reading.ratio.gate.rivals if reading.ratio.gate and _is_in_doubt(reading.ratio) else ()
    return f"{' or '.join([definition(reading), *rivals])}: {'; '.join(filter(None, parts))}"
