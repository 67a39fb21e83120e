"""Whether the updates of a supervised run lower its loss.

That takes two signs: how the supervised loss enters what is back-propagated, and which way the step then goes.
"""

import math
from typing import NamedTuple

from qualification.checks.check import Check, Evidence, Result
from qualification.checks.principles import run
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL
from qualification.history.principles import MicroBatch, Weighed
from qualification.io.messages import count

ASCENDS = Rule(
    "training.ascends",
    (FAIL,),
    "Every update of a supervised run raises the loss of its own batch, to first order.",
    "Look for a minus sign on the loss or in the step, a negative learning rate, or `maximize=True`.",
    why="Each update makes the model worse, and a log that shows the negated loss looks like progress.",
)

# Momentum and weight decay turn a step away from the gradient, but do not bring it near the opposite.
LEAST_COSINE = 0.05
KNOWN = 0.8
"""A model knows its batch if its loss is under this share of that of chance."""


class _Loss(NamedTuple):
    sign: int
    """Zero if it is not a supervised loss alone."""
    is_known: bool = False


def _sign(*weights: float) -> int:
    return 1 if min(weights) > 0 else -1 if max(weights) < 0 else 0


def _loss(micro_batch: MicroBatch) -> _Loss:
    """Unlearning and adversarial losses lower some probabilities beside raising others, or beside terms of other kinds."""
    predictions = [found for found in micro_batch.predictions if found.is_hard]
    if predictions:
        sign = _sign(*(weight for found in predictions for weight in found.weights))
        explained = sum(found.weights[1] * found.count * found.loss for found in predictions)
        is_alone = bool(explained) and 0.5 < micro_batch.loss / explained < 2
        is_known = any(found.loss < KNOWN * found.chance for found in predictions)
        return _Loss(sign if sign > 0 or is_alone else 0, is_known)
    terms = [term for term in micro_batch.terms if term.weight]
    if not terms or not all(term.is_error for term in terms):
        return _Loss(0)
    chance = sum(abs(term.weight) * term.chance * (1 if term.is_mean else term.rows) for term in terms)
    return _Loss(_sign(*(term.weight for term in terms)), abs(micro_batch.loss) < KNOWN * chance)


def _direction(update: Weighed) -> int:
    """1 if it raises a supervised loss, -1 if it lowers one, and otherwise 0."""
    signs = {_loss(micro_batch).sign for micro_batch in update.micro_batches}
    if len(signs) != 1 or not update.steps_model or abs(update.climb or 0) < LEAST_COSINE:
        return 0
    return signs.pop() * _sign(update.climb or 0) * int(math.copysign(1, update.factor))


def _draws_its_targets(evidence: Evidence) -> bool:
    """A loop that draws its own actions lowers the probability of those that were paid badly."""
    drawn = [math.log(width) for process in evidence.history.processes for width in process.stray_widths if width]
    passes = [micro_batch for rank in run.by_rank(evidence) for update in rank for micro_batch in update.micro_batches]
    chances = {found.chance for found in run.predictions(evidence)} | {
        term.chance for each in passes for term in each.terms
    }
    return any(math.isclose(chance, width) for chance in chances for width in drawn)


def judge(evidence: Evidence) -> Result:
    updates = [update for rank in run.by_rank(evidence) for update in rank if update.climb is not None]
    directions = list(map(_direction, updates))
    if not any(directions) or _draws_its_targets(evidence):
        return Result()
    measured = count(sum(map(bool, directions)), "update")
    # The two sides of an adversarial game take turns, and at least one of them descends.
    is_supervised = all(_loss(micro_batch).sign for update in updates for micro_batch in update.micro_batches)
    if -1 in directions or directions[0] != 1 or not is_supervised:
        return Result(f"{directions.count(-1)} of {measured} lower a supervised loss")
    first = updates[0]
    if all(_loss(micro_batch).is_known for micro_batch in first.micro_batches):
        return Result(
            f"{measured} raise the loss of rows that the model knows, as unlearning does",
            not_shown=[
                "Every update raises the loss of its batch. Unless this run is meant to unlearn, a sign is wrong."
            ],
        )
    cause = "the step goes up the gradient"
    if _loss(first.micro_batches[0]).sign < 0:
        cause = "the loss is negated before its backward pass"
    elif first.factor < 0:
        cause = "the gradient is negated before the step"
    message = f"{measured} raise the loss of their own batch, in a model that has nothing to unlearn: {cause}"
    return Result(f"the direction of {measured}", [ASCENDS("loss", message)])


CHECK = Check("descends", (ASCENDS,), judge, run.runs, needs_sound_run=True)
