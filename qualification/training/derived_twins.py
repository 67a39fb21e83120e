"""Judges the twins that qualify made itself. Nobody vouched for these, so one that may differ rightly is left out."""

import math

from qualification.checks.check import Result
from qualification.checks.layout import (
    ACCUMULATION,
    CHECKPOINTING,
    DERIVED,
    EVALUATION,
    NUDGED,
    RANKS,
    RESUME,
    TWIN_BASE,
    Derivation,
    DerivedTwin,
)
from qualification.core.findings import WARN, Finding
from qualification.core.folder import Folder
from qualification.history.records import Loop, Observed
from qualification.training import directions, twins
from qualification.training.endings import ending
from qualification.training.twins import Parted

FLOAT16 = 2.0**-10
_FAILED = "the command did not train with qualify's settings; the log of `{}` says why"


def _without_effect(own: DerivedTwin, base: Observed, twin: Observed) -> bool:
    """A twin that qualify failed to change could not have failed."""
    ours, theirs = (run.ranks[0].updates for run in (base, twin))
    loop = twin.ranks[0].loop
    if own.vary.batch and loop and loop.batch != own.vary.batch:
        return True
    if own.name == RANKS:
        return len(twin.ranks) != own.vary.ranks or (len(twin.ranks) > 1 and twin.ranks[0].part is None)
    if own.name == ACCUMULATION:
        return ours[0].backwards * own.vary.accumulation != theirs[0].backwards * own.vary.usual_accumulation
    if own.name == CHECKPOINTING:
        return any(update.recomputed for update in ours) == any(update.recomputed for update in theirs)
    return not any(update.evaluated for update in theirs[1:])


def _skips(run: Observed, accumulation: int, updates: int) -> list[int]:
    """Before each update, the steps that were not taken because a scaled float16 gradient overflowed."""
    taken = run.ranks[0].updates[:updates]
    return [(own.backwards - 1) // accumulation if own.precision == FLOAT16 else 0 for own in taken]


def _regrouped(own: DerivedTwin, parted: Parted, base: Observed, nudged: Observed, twin: Observed) -> Finding | str:
    if parted.link == "schedule" and own.vary.steady:
        return "the program works out another learning rate for it"
    vary = own.vary
    if _skips(base, vary.usual_accumulation, parted.update) != _skips(twin, vary.accumulation, parted.update):
        return "float16 overflowed at other steps"
    # It was to stop before this window, but a step that is skipped uses up rows too.
    if parted.in_last_window and own.updates < base.done and (own.name == RANKS or parted.update < own.updates):
        return "its last window is filled up or cut otherwise"
    if any(update.batch_statistics for update in base.ranks[0].updates):
        return "the model normalises over each batch"
    first, rows = directions.first(base, nudged, twin), directions.compare(base, nudged, twin, parted.update - 1)
    if not (first and first.keep_direction):
        reason = "a row's gradient depends on the rest of its batch, as with in-batch negatives, a balancing loss or"
        return f"{reason} sampling, or the twin got other rows" if first else "no single row's gradient could be seen"
    same_rows = rows and rows.keep_direction
    if parted.link != "gradient" or not rows or not same_rows:
        excuse = parted.link == "gradient" and twins.excuse(base, twin, parted)
        return excuse or parted.finding(own.label, "it trains on other rows" if parted.link == "gradient" else "")
    several = max(base, twin, key=lambda run: len(run.ranks))
    loop = several.ranks[0].loop or Loop("", 0, 0)
    (least, most), margin = rows.weights, 1 + parted.bound
    weights = f"rows count from {least:.3g} to {most:.3g} times as much" if most > least * margin else ""
    if loop.means_ranks if own.name == RANKS else loop.means_batches:
        parts = [run.ranks[0].updates[0].backwards * len(run.ranks) for run in (base, twin)]
        summed = math.isclose(parted.factor, parts[0] / parts[1], rel_tol=parted.bound)
        if weights and not parted.in_last_window and least < margin and most * margin > 1:
            return f"its loss is by design a mean for each micro-batch, so that {weights} when they are regrouped"
        if summed or parted.in_last_window:
            # This is what the framework's mean of losses does. It matters only if the command itself takes one.
            cause = "a short window is divided as if it were full" if parted.in_last_window else "its loss is a sum"
            is_hit = parts[0] > parts[1] and (summed or not least < margin < most * margin**2)
            reason = f"the micro-batches' losses are averaged, and {cause}"
            return parted.finding(own.label, weights, WARN) if is_hit else reason
    return parted.finding(own.label, weights)


def _judge(own: DerivedTwin, folder: Folder, base: Observed, nudged: Observed) -> Result | str:
    twin, problem = ending(folder, DERIVED + own.name)
    if problem:
        return _FAILED.format(DERIVED + own.name)
    found = twins.compare(base, nudged, twin)
    if _without_effect(own, base, twin):
        return "qualify's setting had no effect on the run"
    if not (parted := found.parted):
        # Where the program runs the loop, it may count its steps in batches.
        counts = not found.unfit and own.name != EVALUATION and not own.vary.steady
        if counts and twin.done != (due := min(base.done, own.updates)):
            return Result(found.covered(own.label), [twins.other_count(own.label, twin.done, due)])
        return found.unfit or Result(found.covered(own.label))
    if own.name in (ACCUMULATION, RANKS):
        outcome = _regrouped(own, parted, base, nudged, twin)
    else:
        outcome = (parted.link == "gradient" and twins.excuse(base, twin, parted)) or parted.finding(own.label)
    if isinstance(outcome, Finding):
        return Result(found.covered(own.label), [outcome])
    if found.equal and parted.update > 1:
        limit = f"The {own.name} twin was left out from update {parted.update} on: {outcome}."
        return Result(twins.Comparison(None, found.equal, found.bound).covered(own.label), not_shown=[limit])
    return outcome


def check(folder: Folder, derived: Derivation) -> Result:
    outcomes: dict[str, Result | str] = {name: why for name, why in derived.left_out.items() if name != RESUME}
    (base, unusable), (nudged, unmeasured) = (ending(folder, DERIVED + name) for name in (TWIN_BASE, NUDGED))
    for own in derived.twins:
        failed = _FAILED.format(DERIVED + (TWIN_BASE if unusable else NUDGED))
        outcomes[own.name] = failed if unusable or unmeasured else _judge(own, folder, base, nudged)
    results = [own for own in outcomes.values() if isinstance(own, Result)]
    limits = [f"The {name} twin was left out: {why}." for name, why in outcomes.items() if isinstance(why, str)]
    vary = derived.twin_base
    changes = ["dropout off", "rows in order", *["a steady learning rate"] * vary.steady]
    changes += [f"the first {vary.rows:,} rows"] if vary.rows else []
    covered = "; ".join(own.covered for own in results) + f"; all with {', '.join(changes)}" if results else ""
    findings = [finding for own in results for finding in own.findings]
    return Result(covered, findings, [*limits, *(limit for own in results for limit in own.not_shown)])
