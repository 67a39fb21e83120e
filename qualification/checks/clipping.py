"""Clipping that comes too late to act, or that acts on gradients which a loss scale still multiplies."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from qualification.checks.check import Check, Evidence, Result
from qualification.checks.layout import PRINCIPLES
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, Finding
from qualification.history.records import Observed
from qualification.io.messages import count

WRONG_CLIP = Rule(
    "training.wrong-clip",
    (FAIL,),
    "Gradients are clipped after the step, or while they are still scaled.",
    "After the last backward pass, unscale the gradients, then clip them, and then step.",
    why="Clipping after the step leaves a run open to the first spike. Before unscaling, it shrinks every gradient to nothing.",
)

# A program may clip scaled gradients on purpose, at a limit that it has multiplied by the scale.
LEAST_SCALE, LEAST_LIMIT = 16, 0.05


class Clip(msgspec.Struct, frozen=True):
    in_time: bool
    """It came between a backward pass and the step that used that gradient."""
    scale: float
    """What the gradient was divided by afterwards."""
    limit: float


def _clips(run: Observed) -> list[list[Clip]]:
    """For each optimizer of each rank. Where no backward pass made the gradient, nothing tells when it is new."""
    found = defaultdict(list)
    for place, rank in enumerate(run.ranks):
        for update in rank.updates:
            for number, step in enumerate(update.steps if update.backwards else ()):
                if clip := step.get("clip"):
                    found[place, min(update.after, default=0), number].append(msgspec.convert(clip, Clip))
    return list(found.values())


def _findings(clips: list[Clip]) -> Iterator[Finding]:
    if len(clips) > 1 and not any(clip.in_time for clip in clips):
        message = "the gradients are clipped, but never between a backward pass and its step, so no step is limited"
        yield WRONG_CLIP("after the step", message)
    scaled = [clip for clip in clips if clip.scale >= LEAST_SCALE and clip.limit < LEAST_LIMIT * clip.scale]
    if 2 * len(scaled) > len(clips):
        scale, limit = scaled[0].scale, scaled[0].limit
        message = f"the gradients are clipped at {limit:.3g} and then divided by {scale:,.0f}, so the limit is {limit / scale:.2g}"
        yield WRONG_CLIP("before unscaling", message, hint="Unscale first, as `scaler.unscale_(optimizer)` does.")


def judge(evidence: Evidence) -> Result:
    # Only the second of these sees clipping that is written by hand.
    by_optimizer = _clips(evidence.history) or _clips(evidence.ending(PRINCIPLES).history)
    if not by_optimizer:
        return Result()
    findings = {finding.where: finding for clips in by_optimizer for finding in _findings(clips)}
    return Result(f"its place and scale in {count(max(map(len, by_optimizer)), 'update')}", list(findings.values()))


CHECK = Check("clipping", (WRONG_CLIP,), judge)
