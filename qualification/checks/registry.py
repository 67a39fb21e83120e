"""Every check of training, in the order in which results list them."""

from collections.abc import Callable

from qualification.checks import (
    clipping,
    derived_twins,
    dropout,
    early_end,
    epoch_order,
    epoch_rows,
    finite,
    learning,
    modes,
    padding,
    processes,
    repeatable,
    replicas,
    resume,
    schedules,
    seed,
    shared_data,
    stale_gradients,
    stalls,
    stand_ins,
    twins,
    unseeded,
)
from qualification.checks.check import Check, Evidence, Result
from qualification.checks.layout import CONTINUOUS
from qualification.checks.objective import critics, objective, old_scores, references, rewards
from qualification.checks.principles import accumulation, causality, descent, targets
from qualification.checks.rollouts import apart, contexts, joined, scores, stops, tokens, weights
from qualification.core import rules as common
from qualification.core.catalogue import Rule
from qualification.io.messages import InputError
from qualification.runs.run import Run

CHECKS: list[Check] = [
    processes.CHECK,
    stand_ins.CHECK,
    early_end.CHECK,
    finite.CHECK,
    learning.CHECK,
    stalls.CHECK,
    schedules.CHECK,
    stale_gradients.CHECK,
    clipping.CHECK,
    modes.CHECK,
    descent.CHECK,
    targets.CHECK,
    causality.CHECK,
    accumulation.CHECK,
    replicas.CHECK,
    shared_data.CHECK,
    epoch_order.CHECK,
    epoch_rows.CHECK,
    joined.CHECK,
    scores.CHECK,
    tokens.CHECK,
    contexts.CHECK,
    stops.CHECK,
    weights.CHECK,
    apart.CHECK,
    apart.REPLIES,
    objective.CHECK,
    old_scores.CHECK,
    rewards.CHECK,
    references.CHECK,
    critics.CHECK,
    repeatable.CHECK,
    seed.CHECK,
    unseeded.CHECK,
    resume.CHECK,
    twins.CHECK,
    derived_twins.CHECK,
    dropout.CHECK,
    padding.CHECK,
]


def rules() -> list[Rule]:
    return list(dict.fromkeys(rule for check in CHECKS for rule in check.rules))


def unreadable(name: str, error: InputError) -> Result:
    return Result(findings=[common.HARNESS_UNREADABLE(name, f"could not judge `{name}`: {error}")])


def contained(name: str, judge: Callable[[], Result]) -> Result:
    """A check that breaks costs its own result and no other, and the subject is not blamed."""
    try:
        return judge()
    except MemoryError:  # It says something of the machine that judges, and nothing of the check.
        raise
    except InputError as error:
        return unreadable(name, error)
    except Exception as error:
        message = f"the check `{name}` broke: {type(error).__name__}: {error}"
        return Result(findings=[common.HARNESS_ERROR(name, message)])


def _has_control(evidence: Evidence) -> bool:
    try:
        return not repeatable.obstacle(evidence)
    except Exception:  # `results` reports it.
        return False


def runs(evidence: Evidence, assuming_control: bool = False) -> list[Run]:
    """All that the checks want, given the runs so far. A run's parent comes before it."""
    if evidence.ending(CONTINUOUS).problem:
        return []
    has_control = assuming_control or _has_control(evidence)
    wanted: dict[str, Run] = {}
    for check in CHECKS:
        if check.needs_control and not has_control:
            continue
        try:
            wanted |= {run.name: run for run in check.runs(evidence)}
        except Exception:  # `results` asks again, and reports it.
            continue
    return list(wanted.values())


def results(evidence: Evidence) -> dict[str, Result]:
    """By name. A check that has nothing to say of such a run is left out."""
    is_sound = not evidence.ending(CONTINUOUS).problem

    def result_of(check: Check) -> Result:
        def judge() -> Result:
            if is_sound:
                list(check.runs(evidence))  # If this breaks, its runs were never made.
            return check.judge(evidence)

        return contained(check.name, judge)

    found = {check.name: result_of(check) for check in CHECKS if is_sound or not check.needs_sound_run}
    return {name: result for name, result in found.items() if result != Result()}
