"""Parameters that learn at first, and then stop."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from qualification.checks.check import Check, Evidence, Result, skipped
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, WARN, Verdict
from qualification.history.records import ZERO, Observed, Process, Update
from qualification.io.messages import count, some

STOPS_LEARNING = Rule(
    "training.stops-learning",
    (FAIL, WARN),
    "A parameter learns in the first updates and in none of the later ones. It fails if the graph is cut behind a layer "
    "that is still called, or if most of the model is left at a learning rate of 0.",
    "If it is meant to rest from then on, set `requires_grad` to false.",
    why="The loss falls at first, so a short trial looks healthy. The rest of the run's compute then does nothing for "
    "these parameters.",
)
# A layer that is called and cut off is plain soon. Dropped layers and rare rewards leave long pauses by chance.
SHORTEST_CUT, SHORTEST_PAUSE = 4, 8
CUT, UNREACHED, ZEROED, HALTED, ROUNDED = (
    "the layer is still called, and is cut off from the loss",
    "no gradient arrives",
    "the gradient is zero",
    "the learning rate is 0",
    "each step is rounded away",
)
_HINTS = {
    CUT: "Look for a detach, or for a value that is computed once and used again.",
    UNREACHED: "Look for a no_grad, or for a branch that is no longer taken.",
    ZEROED: "Look for units that have died, a clamp that always acts, or rewards that no longer vary.",
    HALTED: "Check the schedule's length.",
    ROUNDED: "Keep float32 master weights, or raise the learning rate.",
}


class _Stall(NamedTuple):
    cause: str
    since: int
    """The first update in which it did not learn."""


def _has_gradient(update: Update, place: int) -> bool:
    return update.gradient.get(place, (ZERO,))[0] != ZERO


def _learns(update: Update, place: int) -> bool:
    # Behind float32 masters, a weight may rightly stay as it is for many steps.
    moves = update.after[place][0] != update.weights.get(place) or (update.masters and update.rates.get(place) != 0)
    return _has_gradient(update, place) and moves


def _cause(pause: Sequence[Update], place: int) -> str:
    if all(place not in update.gradient for update in pause):
        # An output that the loss no longer uses has trained layers before it. A cut graph has none.
        return CUT if all(place in update.first for update in pause) else UNREACHED
    if not any(_has_gradient(update, place) for update in pause):
        return ZEROED
    return HALTED if all(update.rates.get(place) == 0 for update in pause) else ROUNDED


def _stall(rank: Process, place: int) -> _Stall | None:
    """Only the steps of its own optimizer count, since optimizers may take turns."""
    steps = [(number, update) for number, update in enumerate(rank.updates, 1) if place in update.after]
    learnt = [index for index, (_, update) in enumerate(steps) if _learns(update, place)]
    if not learnt or place in rank.updates[-1].frozen:  # Another check finds those that never learn.
        return None
    pause = steps[learnt[-1] + 1 :]
    usual_pause = max(later - earlier - 1 for earlier, later in itertools.pairwise([-1, *learnt]))
    cause = _cause([update for _, update in pause], place)
    if len(pause) < (SHORTEST_CUT if cause == CUT else SHORTEST_PAUSE) or len(pause) <= 2 * usual_pause:
        return None
    if cause in (UNREACHED, ZEROED) and rank.parameters[place].kin:  # An expert may get no token for a while.
        return None
    return _Stall(cause, pause[0][0])


def _stalls(run: Observed) -> dict[tuple[str, str], _Stall | None]:
    """By team and name, for each parameter that is stepped. One that any rank goes on training has not stalled."""
    found: dict[tuple[str, str], _Stall | None] = {}
    for rank in run.ranks:
        for place in sorted({place for update in rank.updates for place in update.after}):
            key, stall = (rank.team, rank.parameters[place].name), _stall(rank, place)
            if key not in found or stall is None:
                found[key] = stall
    return found


def judge(evidence: Evidence) -> Result:
    run = evidence.history
    if run.migrated_from:
        return Result()
    if run.done <= SHORTEST_CUT:
        return skipped(f"Whether learning goes on was not checked. That takes {SHORTEST_CUT + 1} updates.")
    stalls, findings = _stalls(run), []
    by_cause: dict[str, dict[str, int]] = defaultdict(dict)
    for (_, name), stall in stalls.items():
        if stall:
            by_cause[stall.cause][name] = stall.since
    for cause, since in by_cause.items():
        is_certain = cause == CUT or (cause == HALTED and 2 * len(since) > len(stalls))
        verdict: Verdict = FAIL if is_certain else WARN
        first, *others = since
        message = f"{count(len(since), 'parameter')} stopped learning: {some(since, 4)}."
        message += f" From update {max(since.values())} on, {cause}."
        hint = f"{_HINTS[cause]} {STOPS_LEARNING.advice}"
        findings.append(STOPS_LEARNING(first, message, verdict, hint, also=tuple(others)))
    return Result(f"the gradients and steps of {count(len(stalls), 'tensor')}, up to update {run.done}", findings)


CHECK = Check("learning goes on", (STOPS_LEARNING,), judge)
