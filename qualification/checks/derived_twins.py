"""The twins that qualify makes itself. Nobody vouched for these, so one that may differ rightly is left out."""

import dataclasses
import math
from collections.abc import Iterator

from msgspec.structs import replace

from qualification.checks import directions, repeatable, twin_gaps
from qualification.checks.check import Check, Evidence, Result, skipped
from qualification.checks.layout import (
    CONTROL,
    DERIVED,
    NUDGED,
    RESUME,
    TWIN_BASE,
    DerivedTwin,
)
from qualification.checks.twin_gaps import Parted
from qualification.core.findings import WARN, Finding
from qualification.history.records import Loop, Observed
from qualification.probes.observer.settings import (
    ACCUMULATION,
    CHECKPOINTING,
    DYNAMIC_BATCHING,
    ENGINES,
    EVALUATION,
    NUDGE,
    OFFLOAD,
    PACKING,
    RANKS,
    TWIN,
)
from qualification.runs.run import Run

FLOAT16 = 2.0**-10
_ADDED_OTHERWISE = "each row's own gradient is the same in both, so one of them adds up its micro-batches wrongly"
_FAILED = "the command did not train with qualify's settings; the log of `{}` says why"


def _too_noisy(evidence: Evidence) -> str:
    return "" if evidence.ending(CONTROL).problem else twin_gaps.too_noisy(evidence.noise)


def runs(evidence: Evidence) -> Iterator[Run]:
    command, derived = evidence.request.command, evidence.setup.derived
    if not derived.twins or _too_noisy(evidence):
        return
    updates = derived.twin_updates or derived.updates
    yield Run(DERIVED + TWIN_BASE, command, updates, experiments=(TWIN,), vary=derived.twin_base)
    yield Run(DERIVED + NUDGED, command, updates, experiments=(TWIN, NUDGE), vary=derived.twin_base)
    for planned in derived.twins:
        yield Run(DERIVED + planned.name, command, planned.updates, experiments=(TWIN,), vary=planned.vary)


def _without_effect(planned: DerivedTwin, base: Observed, twin: Observed) -> bool:
    """A twin that qualify failed to change could not have failed."""
    ours, theirs = (run.ranks[0].updates for run in (base, twin))
    loop = twin.loop
    if planned.vary.flip and planned.name != CHECKPOINTING:
        if planned.name in (OFFLOAD, PACKING):  # These may change no bit, so only the stack's settings can show them.
            return loop == base.loop
        is_same = all(a.batch == b.batch for a, b in zip(ours, theirs, strict=False))  # A critic's may be, alone.
        return len(base.ranks) == len(twin.ranks) and is_same
    if planned.vary.batch and loop and loop.batch != planned.vary.batch:
        return True
    if planned.name == RANKS:
        return len(twin.ranks) != planned.vary.ranks or (len(twin.ranks) > 1 and twin.ranks[0].part is None)
    if planned.name == ACCUMULATION:
        return ours[0].backwards * planned.vary.accumulation != theirs[0].backwards * planned.vary.usual_accumulation
    if planned.name == CHECKPOINTING:
        return any(update.recomputed for update in ours) == any(update.recomputed for update in theirs)
    return not any(update.evaluated for update in theirs[1:])


def _skips(run: Observed, accumulation: int, updates: int) -> list[int]:
    """Before each update, the steps that were not taken because a scaled float16 gradient overflowed."""
    taken = run.ranks[0].updates[:updates]
    return [
        (update.backwards - 1) // (accumulation or update.backwards) if update.precision == FLOAT16 else 0
        for update in taken
    ]


def _regrouped(planned: DerivedTwin, parted: Parted, base: Observed, nudged: Observed, twin: Observed) -> Finding | str:
    if parted.link == "schedule" and planned.vary.steady:
        return "the program works out another learning rate for it"
    vary = planned.vary
    if _skips(base, vary.usual_accumulation, parted.update) != _skips(twin, vary.accumulation, parted.update):
        return "float16 overflowed at other steps"
    # It was to stop before this window, but a step that is skipped uses up rows too.
    if (
        parted.in_last_window
        and planned.updates < base.done
        and (planned.name == RANKS or parted.update < planned.updates)
    ):
        return "its last window is filled up or cut otherwise"
    if any(update.batch_statistics for update in base.ranks[0].updates):
        return "the model normalises over each batch"
    first, rows = directions.first(base, nudged, twin), directions.compare(base, nudged, twin, parted.update - 1)
    if not (first and first.keep_direction):
        reason = "a row's gradient depends on the rest of its batch, as with in-batch negatives, a balancing loss or"
        return f"{reason} sampling, or the twin got other rows" if first else "no single row's gradient could be seen"
    same_rows = rows and rows.keep_direction
    if parted.link != "gradient" or not rows or not same_rows:
        excuse = parted.link == "gradient" and twin_gaps.excuse(base, twin, parted)
        return excuse or parted.finding(planned.label, "it trains on other rows" if parted.link == "gradient" else "")
    several = max(base, twin, key=lambda run: len(run.ranks))
    loop = several.loop or Loop("", 0, 0)
    (least, most), margin = rows.weights, 1 + parted.bound
    weights = f"rows count from {least:.3g} to {most:.3g} times as much" if most > least * margin else ""
    if loop.means_ranks if planned.name == RANKS else loop.means_batches:
        parts = [run.ranks[0].updates[0].backwards * len(run.ranks) for run in (base, twin)]
        summed = math.isclose(parted.factor, parts[0] / parts[1], rel_tol=parted.bound)
        if weights and not parted.in_last_window and least < margin and most * margin > 1:
            return f"its loss is by design a mean for each micro-batch, so that {weights} when they are regrouped"
        if summed or parted.in_last_window:
            # This is what the framework's mean of losses does. It matters only if the command itself takes one.
            cause = "a short window is divided as if it were full" if parted.in_last_window else "its loss is a sum"
            is_hit = parts[0] > parts[1] and (summed or not least < margin < most * margin**2)
            reason = f"the micro-batches' losses are averaged, and {cause}"
            return parted.finding(planned.label, weights, WARN) if is_hit else reason
    is_same_weight = least * margin > 1 and most < margin
    if planned.name == DYNAMIC_BATCHING and is_same_weight and not parted.factor:
        return parted.finding(planned.label, _ADDED_OTHERWISE)
    return parted.finding(planned.label, weights)


def _of_the_twin_alone(outcomes: dict[str, Result | str]) -> None:
    """If the command adds up its rows alike in any grouping, and the twin adds the same rows otherwise, the twin is wrong."""
    regrouped, dynamic = outcomes.get(ACCUMULATION), outcomes.get(DYNAMIC_BATCHING)
    if not (isinstance(regrouped, Result) and isinstance(dynamic, Result)) or regrouped.findings:
        return
    if dynamic.findings and (finding := dynamic.findings[0]).message.endswith(_ADDED_OTHERWISE):
        message = f"{finding.message}. The command does not use that setting, and agrees with its other micro-batches"
        warning = replace(finding, verdict=WARN, message=message, hint="Leave that setting off.")
        outcomes[DYNAMIC_BATCHING] = dataclasses.replace(dynamic, findings=[warning])


def _compare(planned: DerivedTwin, evidence: Evidence, base: Observed, nudged: Observed) -> Result | str:
    """A reason, if the twin is left out."""
    ending = evidence.ending(DERIVED + planned.name)
    if ending.problem:
        return _FAILED.format(DERIVED + planned.name)
    twin = ending.history
    found = twin_gaps.compare(base, nudged, twin, evidence.noise)
    if _without_effect(planned, base, twin):
        return "qualify's setting had no effect on the run"
    if not (parted := found.parted):
        # Where the program runs the loop, it may count its steps in batches.
        counts = not found.unfit and planned.name != EVALUATION and not planned.vary.steady
        if counts and twin.done != (due := min(base.done, planned.updates)):
            return Result(found.covered(planned.label), [twin_gaps.other_count(planned.label, twin.done, due)])
        return found.unfit or Result(found.covered(planned.label))
    if planned.name not in (CHECKPOINTING, EVALUATION, OFFLOAD):
        outcome = _regrouped(planned, parted, base, nudged, twin)
    else:
        outcome = (parted.link == "gradient" and twin_gaps.excuse(base, twin, parted)) or parted.finding(planned.label)
    if isinstance(outcome, Finding):
        return Result(found.covered(planned.label), [outcome])
    if found.equal and parted.update > 1:
        limit = f"The {planned.name} twin was left out from update {parted.update} on: {outcome}."
        return Result(twin_gaps.Comparison(None, found.equal, found.bound).covered(planned.label), not_shown=[limit])
    return outcome


def judge(evidence: Evidence) -> Result:
    derived = evidence.setup.derived
    if repeatable.obstacle(evidence):  # The check of written twins says so for both.
        return Result()
    if derived.twins and (reason := _too_noisy(evidence)):
        return skipped(f"No twin was derived, since {reason}.")
    outcomes: dict[str, Result | str] = {name: why for name, why in derived.left_out.items() if name != RESUME}
    base, nudged = evidence.ending(DERIVED + TWIN_BASE), evidence.ending(DERIVED + NUDGED)
    for planned in derived.twins:
        if base.problem or nudged.problem:
            outcomes[planned.name] = _FAILED.format(DERIVED + (TWIN_BASE if base.problem else NUDGED))
        else:
            outcomes[planned.name] = _compare(planned, evidence, base.history, nudged.history)
    _of_the_twin_alone(outcomes)
    results = [outcome for outcome in outcomes.values() if isinstance(outcome, Result)]
    limits = [f"The {name} twin was left out: {why}." for name, why in outcomes.items() if isinstance(why, str)]
    if not results:
        return Result(not_shown=limits)
    changes = ["dropout off", "one update for each rollout" if evidence.history.driver else "rows in order"]
    if set(ENGINES).intersection(evidence.history.stand_ins or ()):
        changes.append("replies drawn from the first weights")
    if derived.twin_base.steady:
        changes.append("a steady learning rate")
    if derived.twin_base.rows:
        changes.append(f"the first {derived.twin_base.rows:,} rows")
    covered = "; ".join(result.covered for result in results) + f"; all with {', '.join(changes)}"
    limits += [limit for result in results for limit in result.not_shown]
    return Result(covered, [finding for result in results for finding in result.findings], limits)


CHECK = Check("derived twins", (twin_gaps.NOT_SAME,), judge, runs, needs_sound_run=True, needs_control=True)
