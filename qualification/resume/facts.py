"""What reports draw from a resume check: a grid of state group against update, and both arms' curves."""

import math
import re
from collections.abc import Mapping
from typing import Any

from qualification.resume import rollouts
from qualification.resume.compare import Comparison
from qualification.resume.config import GROUPS
from qualification.resume.records import Arm
from qualification.resume.trace import Update

_LOGGED = re.compile(r"(.*log_history/\d+/)(loss|reward|grad_norm)$")


def grid(comparison: Comparison) -> dict[str, dict[str, str]]:
    """By group and update: equal, tolerated or differs. A cell that is absent was not compared."""
    cells: dict[str, dict[str, str]] = {}
    for group in (*GROUPS, "other", "logs"):
        for update, groups in sorted(comparison.compared.items()):
            own = [d for d in comparison.differences if d.update == update and d.group == group]
            if update and (own or group in groups):
                state = "equal" if not own else "tolerated" if all(d.tolerated for d in own) else "differs"
                cells.setdefault(group, {})[str(update)] = state
    return cells


def curves(arm: Arm) -> dict[str, dict[str, float]]:
    """By metric and update, from the trace or else from a log that the checkpoint holds."""
    points = [
        (name, update.update, value)
        for update in rollouts.events(arm, Update)
        for name, value in (("loss", update.loss), ("reward", update.mean_reward), ("grad_norm", update.grad_norm))
    ]
    values = arm.snapshots[arm.phases[-1].stop].values
    for key, summary in values.items() if not points else ():
        if (match := _LOGGED.match(key)) and (step := values.get(match[1] + "step")) and step.number:
            points.append((match[2], int(step.number), summary.number))
    found: dict[str, dict[str, float]] = {}
    for name, update, value in points:
        if value is not None and math.isfinite(value):
            found.setdefault(name, {})[str(update)] = value
    return found


def of_splits(truth: Arm, comparisons: Mapping[Arm, Comparison]) -> dict[str, Any]:
    splits = [
        {"after": list(arm.chain), "exact": not result.decisive, "grid": grid(result), "curves": curves(arm)}
        for arm, result in comparisons.items()
    ]
    return {"curves": curves(truth), "splits": splits}
