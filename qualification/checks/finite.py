"""Losses, gradients and weights that are NaN or infinite."""

from typing import Literal

from qualification.checks.check import Check, Evidence, Result
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, WARN
from qualification.history.records import Observed
from qualification.history.sketches import is_finite
from qualification.io.messages import count

NOT_FINITE = Rule(
    "training.not-finite",
    (FAIL, WARN),
    "A loss, a gradient or a weight is NaN or infinite. It is a warning if training goes on with finite weights.",
    "Look at that update's batch, and for a division by zero or a logarithm of zero.",
    cuts_short=True,
    why="One such weight spreads through the model within a step or two, and every later checkpoint is useless. Where "
    "the step is skipped instead, its batch teaches nothing.",
)


def _first_bad(run: Observed, link: Literal["gradient", "after"]) -> tuple[int, str] | None:
    """The update, and the parameter's name."""
    bad = (
        (number, name)
        for rank in run.ranks
        for number, update in enumerate(rank.updates, 1)
        for name, measure in rank.named(getattr(update, link)).items()
        if not is_finite(measure)
    )
    return min(bad, default=None)


def judge(evidence: Evidence) -> Result:
    run = evidence.history
    has_losses = any(not update.losses_unseen for rank in run.ranks for update in rank.updates)
    covered = f"the {'losses, ' if has_losses else ''}gradients and weights of {count(run.done, 'update')}"
    gradient, weight = _first_bad(run, "gradient"), _first_bad(run, "after")
    places = []
    if run.bad_losses:
        places.append(f"the loss at update {run.bad_losses[0]}")
    if gradient:
        places.append(f"the gradient of {gradient[1]} at update {gradient[0]}")
    if weight:
        places.append(f"the new value of {weight[1]} at update {weight[0]}")
    if not places:
        return Result(covered)
    is_harmless = not weight and len(run.bad_losses) < run.done
    _, where = gradient or weight or (0, "loss")
    return Result(covered, [NOT_FINITE(where, f"not finite: {'; '.join(places)}", WARN if is_harmless else FAIL)])


CHECK = Check("finite values", (NOT_FINITE,), judge)
