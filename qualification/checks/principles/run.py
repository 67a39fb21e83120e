"""The run that these checks share."""

from collections.abc import Iterator

from qualification.checks import layout
from qualification.checks.check import Evidence
from qualification.history import principles
from qualification.history.principles import Prediction, Weighed
from qualification.probes.observer.settings import PRINCIPLES, TWIN
from qualification.runs.run import Run

# Layers that start at zero hide what they will later pass on, and a warm-up starts with a step of no size.
FEWEST_UPDATES = 4


def is_wanted(evidence: Evidence) -> bool:
    """A run that trains on its own draws has the ledger, and rightly lowers the probability of some."""
    return evidence.setup.has_principles and not (evidence.trains_on_draws or evidence.history.driver)


def runs(evidence: Evidence) -> Iterator[Run]:
    if not is_wanted(evidence):
        return
    request = evidence.request
    accumulates = any(update.backwards > 1 for update in evidence.history.ranks[0].updates)
    updates = request.updates if accumulates else min(request.updates, FEWEST_UPDATES)
    yield Run(layout.PRINCIPLES, request.command, updates, experiments=(TWIN, PRINCIPLES), may_hang=True)


def by_rank(evidence: Evidence) -> list[list[Weighed]]:
    """Nothing, unless the run was made and got through its updates."""
    if __name__ not in evidence.memos:
        ending = evidence.ending(layout.PRINCIPLES)
        ranks = ending.history.ranks if is_wanted(evidence) and not ending.problem else []
        evidence.memos[__name__] = list(map(principles.of_process, ranks))
    found: list[list[Weighed]] = evidence.memos[__name__]
    return found


def predictions(evidence: Evidence) -> list[Prediction]:
    passes = (micro_batch for rank in by_rank(evidence) for update in rank for micro_batch in update.micro_batches)
    return [prediction for micro_batch in passes for prediction in micro_batch.predictions]
