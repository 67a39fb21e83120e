"""Whether a critic's values past the end of a finished reply stay out of its advantages."""

import numpy as np

from qualification.checks.check import Check, Evidence, Result, skipped
from qualification.checks.objective import baselines, plan, reading
from qualification.checks.objective.sheets import rms
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL
from qualification.io.messages import count

WRONG_CRITIC = Rule(
    "training.wrong-critic",
    (FAIL,),
    "The critic's values after a reply's stop token change the weights of its tokens.",
    "Set the values past each reply's end to zero before the advantages are computed, and leave them out of whitening.",
    why="Values of padding, which nothing trains, leak into the advantages and bias them by the reply's length.",
)


def judge(evidence: Evidence) -> Result:
    found = reading.measured(evidence)
    if not found or not found.sheet.weighings.critics:
        return Result()
    pairs = [pair for comparison in found.exact(plan.CRITIC) for pair in comparison.pairs]
    finished = [pair for pair in pairs if pair.base.row.is_finished]
    if not finished:
        return skipped("The critic's values past a reply's end were not checked: no reply was seen to stop by itself.")
    size = rms(np.nan_to_num(np.concatenate([pair.base.weights for pair in pairs])))
    changes = {pair: float(np.abs(np.nan_to_num(pair.responses)).max()) / size for pair in pairs}
    moved = [pair for pair, change in changes.items() if change > 5 * baselines.tolerance(found.sheet)]
    findings = []
    if moved:
        worst = max(moved, key=changes.__getitem__)
        replies = count(len(finished), "finished reply", "finished replies")
        message = (
            f"raising the critic's values past the ends of {replies} moved the weights of {count(len(moved), 'row')}"
        )
        actual = f"{found.sheet.place(worst.base)} moved by {changes[worst]:.2g} times the usual weight"
        findings.append(WRONG_CRITIC("values", message, expected="no change", actual=actual))
    return Result(f"the values past the ends of {count(len(finished), 'reply', 'replies')}", findings)


CHECK = Check("critic", (WRONG_CRITIC,), judge, needs_sound_run=True)
