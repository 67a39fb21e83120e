"""Gradients that are not cleared between updates."""

from qualification.checks.check import Check, Evidence, Result, skipped
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL
from qualification.io.messages import count, some

STALE_GRADIENT = Rule(
    "training.stale-gradient",
    (FAIL,),
    "An update starts on the gradient of the one before it.",
    "Clear the gradients of every optimizer between a step and the next backward pass.",
    why="Each step follows the sum of all earlier gradients, taken at weights that the model no longer has. Adam and "
    "clipping hide the growing size, so the loss may still fall while the model ends up worse.",
)


def judge(evidence: Evidence) -> Result:
    run = evidence.history
    if run.done < 2:
        return skipped("Stale gradients were not looked for. That takes two updates.")
    seen = max(sum(not update.leftovers_unseen for update in rank.updates[1:]) for rank in run.ranks)
    if not seen:
        return skipped(
            "Stale gradients were not looked for: they are kept where qualify cannot read them between steps."
        )
    covered = f"what the gradients held before {count(seen, 'update')}"
    stale = [
        (number, rank, update) for rank in run.ranks for number, update in enumerate(rank.updates, 1) if update.stale
    ]
    if not stale:
        return Result(covered)
    number, rank, update = min(stale, key=lambda found: found[0])
    names = [rank.parameters[place].name for place in sorted(update.stale)]
    message = f"update {number}{rank.label} adds to the gradient that an earlier step used, in {some(names, 3)}"
    return Result(covered, [STALE_GRADIENT(names[0], message, also=tuple(names[1:]))])


CHECK = Check("gradients cleared", (STALE_GRADIENT,), judge)
