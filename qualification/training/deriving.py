"""Chooses the twins and resumes that a known framework allows, from what the first run showed of its settings."""

import math
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from qualification.checks.layout import RESUME, Derivation, DerivedTwin, Search
from qualification.history.options import Options
from qualification.history.records import Loop, Observed
from qualification.io.messages import count
from qualification.probes.observer.settings import ACCUMULATION, CHECKPOINTING, EVALUATION, RANKS, Variation
from qualification.training import guessing
from qualification.training.config import Config

# In updates. An epoch above the longest is cut to the short one, and a derived run goes on for some past its end.
SHORT_EPOCH, LONGEST_EPOCH, PAST_THE_END = 4, 5, 4
# In an RL stack, the rollouts of an epoch and of a run, and the updates of a twin.
STACK_EPOCH, STACK_ROLLOUTS, STACK_TWIN_UPDATES = 3, 6, 4


@dataclass(frozen=True)
class _Change:
    label: str
    settings: dict[str, Any]
    """Fields of a `Variation`."""


@dataclass(frozen=True)
class _Epoch:
    """That of the derived runs."""

    whole_updates: int
    ends_short: bool
    """One more update follows them, with fewer rows."""
    cut_to_rows: int = 0


def _grouped(batch: int, accumulation: int, ranks: int = 0) -> _Change:
    label = f"{count(accumulation, 'micro-batch', 'micro-batches')} of {batch}"
    if ranks:
        label = f"{count(ranks, 'rank')} with {label}"
    return _Change(label, {"batch": batch, "accumulation": accumulation, "ranks": ranks})


def _accumulation(loop: Loop) -> _Change | str:
    if not loop.batch:
        return "its batch size is not known"
    if loop.accumulation > 1 and not loop.halves:
        return _grouped(loop.batch * loop.accumulation, 1)
    if loop.batch > 1 and not (loop.halves and loop.batch % 2):
        parts = next(divisor for divisor in range(2, loop.batch + 1) if loop.batch % divisor == 0)
        return _grouped(loop.batch // parts, loop.accumulation * parts)
    return "its batches cannot be regrouped"


def _ranks(loop: Loop, history: Observed) -> _Change | str:
    first = history.ranks[0]
    if not loop.batch:
        return "its batch size is not known"
    if first.world > 1:
        if first.part is None or any(rank.part != first.part for rank in history.ranks):
            return "its ranks are not data-parallel"
        return _grouped(loop.batch * first.world, loop.accumulation, 1)
    if first.devices == 1:
        return "two ranks need a GPU each, and the command sees only one"
    if loop.batch % 2 == 0:
        return _grouped(loop.batch // 2, loop.accumulation, 2)
    if loop.accumulation % 2 == 0 and ACCUMULATION not in loop.fixed:
        return _grouped(loop.batch, loop.accumulation // 2, 2)
    return "an update's rows cannot be halved"


def _checkpointing(loop: Loop, history: Observed) -> _Change | str:
    if any(update.recomputed for rank in history.ranks for update in rank.updates):
        return _Change("activation checkpointing off", {"recompute": False})
    if loop.can_recompute:
        return _Change("activation checkpointing on", {"recompute": True})
    return "the model has no switch for it"


def _changes(loop: Loop, history: Observed) -> dict[str, _Change | str]:
    """By twin, what it changes, or the reason why there is no such twin."""
    changes = {
        ACCUMULATION: _accumulation(loop),
        CHECKPOINTING: _checkpointing(loop, history),
        EVALUATION: _Change("evaluation between updates", {"evaluate": True}),
        RANKS: _ranks(loop, history),
    }
    return {name: loop.fixed.get(name, change) for name, change in changes.items()}


def _epoch(loop: Loop, world: int) -> _Epoch:
    """One that is cut ends with as short an update as the real one, so that it has no fault which that lacks."""
    rows_per_update = loop.batch * loop.accumulation * world
    if not rows_per_update:
        return _Epoch(0, False)
    whole, rest = divmod(loop.rows * loop.repeats, rows_per_update)
    if whole + bool(rest) <= LONGEST_EPOCH:
        return _Epoch(whole, bool(rest))
    whole = SHORT_EPOCH - bool(rest)
    return _Epoch(whole, bool(rest), math.ceil((whole * rows_per_update + rest) / loop.repeats))


def _leaves_resume_open(config: Config) -> bool:
    """Otherwise the plan has its way to resume, or wants none."""
    return not (config.resume or config.reference or config.splits is not None)


def search(config: Config, history: Observed, options: Options, affordable: int) -> Search | None:
    """A framework that runs the loop has its own resume. Where the program does, only the program knows its place."""
    loop = history.loop
    if not (config.derive and _leaves_resume_open(config)) or (loop and not loop.replays):
        return None
    return guessing.search(options, history, config.updates, affordable)


def _with_resume(config: Config, loop: Loop, derived: Derivation, usual: Variation) -> Derivation:
    if not _leaves_resume_open(config):
        return derived
    if RESUME in loop.fixed:
        return structs.replace(derived, left_out=derived.left_out | {RESUME: loop.fixed[RESUME]})
    return structs.replace(derived, unbroken=usual)


def _of_stack(config: Config, loop: Loop) -> Derivation:
    """Its integration says which twins it can make."""
    if "all" in loop.fixed:
        return Derivation(left_out=dict.fromkeys([*loop.flips, RESUME], loop.fixed["all"]))
    whole, rest = divmod(loop.rows, loop.batch)
    # A sampler that works ahead of the trainer may use up a short epoch before the first update.
    is_cut = whole > LONGEST_EPOCH and not loop.lag
    usual = Variation(loop.kind, rows=STACK_EPOCH * loop.batch + rest if is_cut else 0)
    base = Variation(loop.kind, rows=usual.rows, in_order=True)
    twins = [
        DerivedTwin(name, label, replace(base, flip=name), STACK_TWIN_UPDATES) for name, label in loop.flips.items()
    ]
    left_out = {name: reason for name, reason in loop.fixed.items() if name != RESUME}
    rollouts = STACK_ROLLOUTS if whole > LONGEST_EPOCH else max(STACK_ROLLOUTS, whole + STACK_EPOCH)
    derived = Derivation(rollouts * loop.period, base, twins, None, left_out, STACK_TWIN_UPDATES)
    return _with_resume(config, loop, derived, usual)


def plan(config: Config, history: Observed) -> Derivation:
    loop, world = history.loop, history.ranks[0].world
    if not config.derive or not loop:
        return Derivation()
    if history.driver:
        return _of_stack(config, loop)
    changes, epoch = _changes(loop, history), _epoch(loop, world)
    if "all" in loop.fixed:
        return Derivation(left_out=dict.fromkeys([*changes, RESUME], loop.fixed["all"]))
    updates = max(config.updates, (epoch.whole_updates + epoch.ends_short or SHORT_EPOCH) + PAST_THE_END)
    # The Trainer is given its data set whole. Elsewhere the loader is changed as the program makes it.
    all_rows = 0 if loop.kind == "Transformers" else loop.rows
    usual = Variation(loop.kind, all_rows, loop.batch, loop.accumulation, epoch.cut_to_rows)
    base = replace(usual, in_order=True, steady=not loop.owns_schedule, evaluate=False)

    twins, left_out = [], {}
    for name, change in changes.items():
        # Ranks fill a short last update with repeated rows, and what `drop_last` drops depends on the batch size.
        regroups_the_end = name == RANKS or (name == ACCUMULATION and (loop.drops_rows or world > 1))
        comparable = epoch.whole_updates if regroups_the_end and epoch.ends_short else updates
        if isinstance(change, str):
            left_out[name] = change
        elif not comparable:
            left_out[name] = "an epoch is shorter than one update"
        else:
            twins.append(DerivedTwin(name, change.label, replace(base, **change.settings), comparable))

    return _with_resume(config, loop, Derivation(updates, base, twins, None, left_out), usual)
