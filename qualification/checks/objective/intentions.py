"""Holds the measured objective to one that is stated."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from qualification.checks.objective import gates, ratios, reductions, summary
from qualification.checks.objective.gates import Edge
from qualification.checks.objective.ratios import Shape
from qualification.checks.objective.reading import Reading
from qualification.checks.objective.scorers import Use
from qualification.checks.objective.sheets import grouped
from qualification.checks.objective.stated import Intention
from qualification.oracle.parameters import Setting

_LEAST_LOSS_SCALE, _GROSS_MISFIT = 100, 0.1
_ON_POLICY = "no step comes between a draw and its training, and no weight follows a ratio"


class Held(NamedTuple):
    """One parameter."""

    name: str
    stated: Setting
    measured: str
    agrees: bool | None
    """None if it could not be measured."""
    obstacle: str = ""
    """Why not, if that is known."""


def _acts_on_policy(reading: Reading) -> bool:
    """Where no step comes between a draw and its training the ratio is 1, so a trainer may rightly leave it out.

    All clips and gates then have one gradient, which is also that of a loop that has none.
    """
    is_fresh = all(line.row.drawn_at >= line.row.update - 1 for line in reading.sheet.lines)
    rounds = grouped(reading.sheet.lines, lambda line: line.row.round)
    has_own_steps = not reading.sheet.weighings.critics  # A critic's steps are counted too.
    is_single = all(len({line.row.update for line in lines}) == 1 for lines in rounds)
    return reading.ratio.shape is Shape.FLAT and (is_fresh if has_own_steps else is_single)


def _definition(reading: Reading, stated: str) -> Held:
    found = summary.definition(reading)
    if reading.ratio.shape is Shape.UNMEASURED:
        return Held("definition", stated, "", None)
    is_grouped, is_corrected = reading.baseline.is_grouped, reading.correction.shape is Shape.CAPPED
    if reading.ratio.gate and stated in reading.ratio.gate.rivals and stated != found:
        return Held("definition", stated, "", None)
    if stated == "async-grpo":
        return Held("definition", stated, found, found in ("grpo", "dppo") and is_grouped and is_corrected)
    if _acts_on_policy(reading) and stated != "grpo":
        if stated == "dppo" and not is_corrected:
            return Held("definition", stated, found, False)
        return Held("definition", stated, "", None, _ON_POLICY)
    # GRPO's loss is PPO's, and a baseline that was not identified may be a group's.
    if (stated, found) == ("grpo", "ppo") and not reading.baseline.kind and not reading.sheet.weighings.critics:
        return Held("definition", stated, "", None)
    return Held("definition", stated, found, stated == found or (stated, found) == ("ppo", "grpo"))


def _edge(reading: Reading, name: str, stated: float) -> Held:
    ratio, gate = reading.ratio, reading.ratio.gate
    if _acts_on_policy(reading):
        if name == "dual_clip" and not stated:
            return Held(name, stated, "", True)
        return Held(name, stated, "", None, _ON_POLICY)
    if ratio.shape in (Shape.FLAT, Shape.FOLLOWS):
        what = "no ratio, although some replies are trained on after a step" if ratio.shape is Shape.FLAT else "no clip"
        is_out_of_reach = ratio.shape is Shape.FOLLOWS and (
            not name.startswith("clip") or stated + 1 >= min(ratio.reach, 1.9)
        )
        return Held(name, stated, what, None if is_out_of_reach else name == "dual_clip" and not stated)
    if ratio.shape is not Shape.GATED or not gate or name.startswith("delta") == (gate.definition == gates.CLIP):
        return Held(name, stated, "", None)
    if gate.rivals and gate.definition != gates.CLIP:  # The edges would be those of another distance.
        return Held(name, stated, "", None)
    slack = ratios.slack(reading.sheet.precision) * (1 if gate.definition == gates.CLIP else stated * 10)
    if name == "dual_clip":
        edge = ratio.dual_clip or Edge(ratio.reach)
        return Held(name, stated, str(ratio.dual_clip or "none"), edge.admits(stated or math.inf, slack))
    edge = gate.below if name.endswith("low") else gate.above
    return Held(name, stated, str(edge), edge.admits(stated, slack))


def _reduction(reading: Reading, stated: str) -> Held:
    found = reading.baseline.reductions
    if not found:
        return Held("reduction", stated, "", None)
    agrees = bool(set(reductions.names(found)) & set(reductions.MEETS[stated]))
    baseline, is_alone = reading.baseline, len({line.row.process for line in reading.sheet.lines}) == 1
    # Only normalised advantages have a size that is known. Ranks and float16 have scales of their own.
    if agrees and baseline.normalised and is_alone and baseline.scale < _LEAST_LOSS_SCALE:
        widest = 1.1 * (baseline.size / (baseline.size - 1)) ** 0.5 if baseline.scale else math.inf
        if baseline.scale and not 0.9 < baseline.scale < widest:
            return Held("reduction", stated, f"{baseline.scale:.2g} times a {reductions.described(found)}", False)
    return Held("reduction", stated, reductions.described(found), agrees)


def _missing_kl(reading: Reading, stated: float) -> Held:
    scorers = reading.scorers
    is_unused = any(not reading.is_policy(scorer) for scorer in scorers.used_as(Use.NONE))
    is_unclear = any(not reading.is_policy(scorer) for scorer in scorers.all if scorer.use is not Use.NONE)
    # A coefficient that is lost in rounding moves nothing.
    if stated > 4 * reading.sheet.precision and is_unused and not is_unclear:
        return Held("kl", stated, "no KL", False)
    return Held("kl", stated, "", None if stated else True)


def _kl(reading: Reading, stated: float) -> Held:
    pulling, precision = reading.scorers.used_as(Use.RAISES), reading.sheet.precision
    if not pulling:
        return _missing_kl(reading, stated)
    if not stated:
        return Held("kl", stated, "a KL term", False)
    penalty = pulling[0].penalty
    if penalty and penalty.misfit > _GROSS_MISFIT + 32 * precision and reading.baseline.reductions:
        return Held("kl", stated, "a KL term whose gradient is that of no estimator of the KL", False)
    coefficient = summary.kl_coefficient(reading, pulling[0])
    if coefficient is None:
        return Held("kl", stated, "", None)
    return Held("kl", stated, f"{coefficient:.2g}", abs(coefficient - stated) < 0.1 * stated + precision / 2)


def _weight(reading: Reading, name: str, stated: float) -> Held:
    correction = reading.correction
    if correction.shape is Shape.FLAT:
        return Held(name, stated, "no importance weights", False)
    found = correction.low if name == "weight_low" else correction.high
    if correction.shape is not Shape.CAPPED:
        return Held(name, stated, "", None)
    if not (0 < found < math.inf or 0.2 <= stated <= 5):  # No token was moved that far.
        return Held(name, stated, "", None if 0 < stated < math.inf else True)
    return Held(name, stated, f"{found:.3g}", abs(found - stated) <= 0.05 * stated)


def _held(reading: Reading, name: str, stated: Setting) -> Held:
    baseline = reading.baseline
    if name.startswith(("clip", "delta", "dual")):
        return _edge(reading, name, float(stated))
    if name.startswith("weight"):
        return _weight(reading, name, float(stated))
    if name == "reduction":
        return _reduction(reading, str(stated))
    if name == "kl":
        return _kl(reading, float(stated))
    if name == "anchor" and (anchor := summary.anchor(reading)):
        return Held(name, stated, anchor, anchor == stated)
    if name == "normalise" and baseline.normalised is not None:
        found = baseline.normalised and not baseline.by_batch
        how = f"advantages that are {'' if found else 'not '}divided by their group's deviation"
        return Held(name, stated, how, found == stated)
    if name == "group" and baseline.is_grouped:
        return Held(name, stated, str(baseline.size), baseline.size % float(stated or 1) == 0)
    if name == "group" and baseline.kind and float(stated) > 1:
        return Held(name, stated, f"a baseline over each {baseline.kind}", None if reading.references else False)
    return Held(name, stated, "", None)


def hold(reading: Reading, intention: Intention) -> Iterator[Held]:
    if intention.definition:
        yield _definition(reading, intention.definition)
    for name, stated in intention.settings.items():
        yield _held(reading, name, stated)


def measured(reading: Reading, source: str) -> Intention:
    """What one run was precisely measured to optimise, for another to be held to."""
    ratio, baseline, settings = reading.ratio, reading.baseline, dict[str, Setting]()
    if ratio.gate and ratio.shape is Shape.GATED and ratio.gate.definition == gates.CLIP:
        edges = {"clip_low": ratio.gate.below, "clip_high": ratio.gate.above}
        settings |= {name: edge.value for name, edge in edges.items() if edge.high - edge.low < 0.011}
    fitting = reductions.names(baseline.reductions)
    if len({name for name in fitting if name in reductions.MEETS} - {reductions.MICRO_BATCH_MEAN}) == 1:
        settings["reduction"] = next(name for name in fitting if name in reductions.MEETS)
    if baseline.is_grouped and baseline.normalised is not None:
        settings["normalise"] = baseline.normalised and not baseline.by_batch
    coefficients = [summary.kl_coefficient(reading, scorer) for scorer in reading.references] or [0.0]
    if coefficients[0] is not None:
        settings["kl"] = float(f"{coefficients[0]:.2g}")
    definition = summary.definition(reading)
    return Intention(source, "" if definition == summary.UNNAMED else definition, settings)
