"""Whether a token's ratio is taken against that token's own old score."""

from collections.abc import Iterator

import numpy as np

from qualification.checks.check import Check, Evidence, Result, skipped
from qualification.checks.objective import baselines, reading, summary
from qualification.checks.objective.ratios import Shape
from qualification.checks.objective.reading import FEWEST_STATES, Reading
from qualification.checks.objective.scorers import FEWEST, Scorer, Use, use_of
from qualification.checks.objective.sheets import grouped
from qualification.checks.rollouts import scores
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, WARN, Finding
from qualification.io.messages import count

WRONG_RATIO = Rule(
    "training.wrong-ratio",
    (FAIL, WARN),
    "The old scores in the ratio are another token's, another temperature's or another model's. It is a warning if they "
    "are computed so late that the ratio ignores how old the draws are.",
    "Keep each token's old score with its token, through every sort, shift and shuffle. Take it at the sampler's "
    "temperature, from the weights that drew the token.",
    why="The clip then drops tokens that have not moved and lets through those that have, so it no longer bounds an "
    "update.",
)
_IGNORED = "and the ratio ignores that: moving the trainer's scores away from the sampler's changes no weight"
_LAG_HINT = "Take the ratio against the sampler's scores, or weigh by them."


def _other_temperature(scorer: Scorer) -> float:
    """How far the old score in the ratio moves with the model's own. A token that is pushed up meets no clip here."""
    slopes = [
        -np.log1p(each.response / each.base) / each.shift
        for each in scorer.moved
        if each.base > 0 and each.response > -each.base and not each.spreads
    ]
    slope = float(np.median(slopes)) if len(slopes) >= FEWEST else 1.0
    return slope if abs(slope - 1) > 0.08 else 0.0


def _misplaced(found: Reading) -> str:
    strays, unused = found.scorers.strays, found.scorers.used_as(Use.NONE)
    idle = [scorer for scorer in unused if found.is_policy(scorer)]
    if not idle or len(strays) < FEWEST:
        return ""
    use = use_of([(float(pair.base.weights[index]), float(pair.responses[index])) for pair, index in strays])
    if use in (Use.RAISES, Use.LOWERS) and len(idle) < len(unused):  # They are the reference's that are misplaced.
        return ""
    raised = {each.pair: each.index for scorer in idle for each in scorer.raised}
    offsets = [index - raised[pair] for pair, index in strays if pair in raised]
    where = "tokens of other rows"
    if 4 * len(offsets) >= 3 * len(strays) and len(set(offsets)) == 1:
        where = f"the token {abs(offsets[0])} {'later' if offsets[0] > 0 else 'earlier'} in the same row"
    example = found.sheet.place(strays[0][0].base)
    return f"raising a token's old score leaves its own weight alone, and moves that of {where}, as in {example}"


def faults(found: Reading) -> Iterator[Finding]:
    ratio, anchors = found.ratio, found.scorers.used_as(Use.ANCHOR)
    is_uneven = not baselines.has_row_advantages(found.sheet)
    # The old scores may also be in an importance weight, a reward or a teacher's advantage.
    is_plain = not (found.sheet.weighings.critics or found.scorers.used_as(Use.RAISES))
    is_ratio_alone = found.correction.shape is not Shape.CAPPED and (ratio.shape is Shape.SCATTERED or is_plain)
    if cause := _misplaced(found):
        yield WRONG_RATIO("old scores", f"the old scores are other tokens': {cause}")
    for scorer in anchors:
        follows = found.follows_policy(scorer)
        policy_states = {stamp.stamp for stamp in found.evidence.history.stamps if stamp.trains}
        is_frozen = (
            len(follows) >= FEWEST_STATES and found.states_of(scorer) == 1 and follows[0] and not any(follows[1:])
        )
        if scorer.gap > found.rounding:
            message = f"at the same weights, the old scores are {scorer.gap:.2g} from the trained ones on average"
            yield WRONG_RATIO("old scores", f"{message}, so they are another model's or another context's")
        elif is_frozen and len(policy_states) >= FEWEST_STATES:
            yield WRONG_RATIO(
                "old scores", f"the model that gives the old scores is the same in all {len(follows)} rollouts"
            )
        elif is_ratio_alone and is_uneven and (slope := _other_temperature(scorer)):
            message = f"the old scores are taken at another temperature: they move {slope:.2f} times as far as the trained ones"
            yield WRONG_RATIO("old scores", message)
    if ratio.shape is Shape.SCATTERED and is_uneven and ratio.gate:
        message = f"the clip is not at one ratio: when {count(ratio.tokens, 'token')} were moved, the best edges left "
        message += f"{ratio.gate.errors} on the wrong side"
        if ratio.revived:
            message += f", and {ratio.revived} more were clipped before any weight had changed"
        yield WRONG_RATIO("clip", f"{message}. So the old scores are not these tokens' own.")


def _late_rows(evidence: Evidence) -> int:
    """Those that were first trained on only after a step, and after a newer rollout that is trained on too."""
    rows = [row for joined in evidence.joined for row in joined.rows if row.turns]
    draws = sorted({row.turns[0].rollout.began for row in rows})
    steps = sorted({row.batch.last_step for row in rows})
    firsts = {id(row.turns[0].reply): row for row in sorted(rows, key=lambda row: -row.batch.began)}
    late = 0
    for row in firsts.values():
        step = next((step for step in steps if step > row.turns[-1].rollout.ended), row.batch.began)
        late += any(step < draw < row.batch.began for draw in draws)
    return late if 4 * late >= len(firsts) else 0


def _lagging_updates(evidence: Evidence) -> set[int]:
    """Those whose sampler held older weights, where that is meant. Otherwise it is a fault of the sampler's."""
    is_stated = bool(evidence.allowed_lag)
    return {entry.update for entry in evidence.ledger.entries if entry.lag and (is_stated or entry.overlapped)}


def _warnings(found: Reading) -> Iterator[Finding]:
    updates = _lagging_updates(found.evidence)
    lagging = sum(len(joined.rows) for joined in found.evidence.joined if joined.update in updates)
    if found.correction.shape is Shape.FLAT and lagging:
        message = f"{count(lagging, 'reply', 'replies')} were drawn with older weights, {_IGNORED}"
        yield WRONG_RATIO("lag", message, WARN, _LAG_HINT)
    if found.correction.shape is Shape.FLAT and (late := _late_rows(found.evidence)):
        # Old scores that are taken as soon as a reply is drawn are the sampler's, whichever model gives them.
        lines = [line for line in found.sheet.lines if line.row.round]
        clocks = {
            (scoring.text, scoring.clock)
            for scorer in found.scorers.used_as(Use.ANCHOR)
            for scoring in scorer.site.scorings
        }
        if 2 * sum((line.row.text, line.row.drawn_at) in clocks for line in lines) < len(lines):
            message = f"{count(late, 'reply', 'replies')} were drawn with older weights, {_IGNORED}"
            yield WRONG_RATIO("lag", message, WARN, _LAG_HINT)
    rounds = grouped(found.sheet.lines, lambda line: line.row.round)
    for scorer in found.scorers.used_as(Use.ANCHOR):
        clocks = {(scoring.text, scoring.clock) for scoring in scorer.site.scorings}
        later = [line for lines in rounds for line in lines if line.row.update > lines[0].row.update]
        is_fresh = later and all((line.row.text, line.row.update - 1) in clocks for line in later)
        if is_fresh and found.is_policy(scorer) and found.correction.shape is Shape.FLAT:
            message = "the old scores are computed again for each update of a rollout, so the ratio is always 1 and no clip acts"
            yield WRONG_RATIO("old scores", message, WARN, "Compute them once, before the rollout's first step.")


def judge(evidence: Evidence) -> Result:
    found = reading.measured(evidence)
    if not found:
        return Result()
    if not found.ratio.tokens:
        return skipped(
            "The ratio was not measured: too few tokens had a weight, or the run did not repeat its rollouts."
        )
    findings = list(_warnings(found))[:1]
    # A sampler that disagrees with the trainer is the cause of any ratio against its scores that is off.
    if summary.anchor(found) == "old" or found.scorers.used_as(Use.ANCHOR) or not scores.judge(evidence).findings:
        findings = list(faults(found))[:1] or findings
    return Result(f"the weights of {count(found.ratio.tokens, 'token')} whose log-probabilities were moved", findings)


CHECK = Check("ratio", (WRONG_RATIO,), judge, needs_sound_run=True)
