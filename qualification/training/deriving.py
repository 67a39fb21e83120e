"""Chooses the twins and resumes that a known framework allows, from what the first run showed of its settings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from qualification.checks.layout import ACCUMULATION, CHECKPOINTING, EVALUATION, RANKS, RESUME, Derivation, DerivedTwin
from qualification.history.records import Loop, Observed
from qualification.io.messages import count
from qualification.probes.observer.settings import Variation
from qualification.training.config import Config

SHORT_EPOCH, LONGEST_EPOCH, PAST_THE_END = 4, 5, 4
"""In updates."""
Change = tuple[str, dict[str, Any]] | str
"""A twin's label and settings, or the reason why there is none."""


def _grouped(batch: int, accumulation: int, ranks: int = 0) -> Change:
    label = f"{count(accumulation, 'micro-batch', 'micro-batches')} of {batch}"
    label = f"{count(ranks, 'rank')} with {label}" if ranks else label
    return label, {"batch": batch, "accumulation": accumulation, "ranks": ranks}


def _accumulation(loop: Loop) -> Change:
    if loop.accumulation > 1 and loop.batch and not loop.halves:
        return _grouped(loop.batch * loop.accumulation, 1)
    if loop.batch > 1 and not (loop.halves and loop.batch % 2):
        parts = next(own for own in range(2, loop.batch + 1) if not loop.batch % own)
        return _grouped(loop.batch // parts, loop.accumulation * parts)
    return "its batches cannot be regrouped" if loop.batch else "its batch size is not known"


def _ranks(loop: Loop, run: Observed) -> Change:
    first = run.ranks[0]
    if not loop.batch:
        return "its batch size is not known"
    if first.world > 1:
        whole = len({rank.part for rank in run.ranks}) == 1 and first.part is not None
        return _grouped(loop.batch * first.world, loop.accumulation, 1) if whole else "its ranks are not data-parallel"
    if not loop.batch % 2:
        return _grouped(loop.batch // 2, loop.accumulation, 2)
    if not loop.accumulation % 2 and ACCUMULATION not in loop.fixed:
        return _grouped(loop.batch, loop.accumulation // 2, 2)
    return "an update's rows cannot be halved"


def _checkpointing(can: bool, run: Observed) -> Change:
    if any(update.recomputed for rank in run.ranks for update in rank.updates):
        return "activation checkpointing off", {"recompute": False}
    return ("activation checkpointing on", {"recompute": True}) if can else "the model has no switch for it"


def _changes(loop: Loop, run: Observed) -> Iterator[tuple[str, Change]]:
    yield ACCUMULATION, _accumulation(loop)
    yield CHECKPOINTING, _checkpointing(loop.can_recompute, run)
    yield EVALUATION, ("evaluation between updates", {"evaluate": True})
    yield RANKS, _ranks(loop, run)


def plan(config: Config, run: Observed) -> Derivation:
    loop = run.ranks[0].loop
    if not config.derive or not loop:
        return Derivation()
    if "all" in loop.fixed:
        return Derivation(left_out=dict.fromkeys([*dict(_changes(loop, run)), RESUME], loop.fixed["all"]))
    # The shortened epoch ends with as short a window as the whole one, so that it has no fault which that lacks.
    window = loop.batch * loop.accumulation * run.ranks[0].world
    full, rest = divmod(loop.rows * loop.repeats, window or 1) if window else (0, 0)
    rows = 0
    if full + bool(rest) > LONGEST_EPOCH:
        full = SHORT_EPOCH - bool(rest)
        rows = -(-(full * window + rest) // loop.repeats)
    updates = max(config.updates, (full + bool(rest) or SHORT_EPOCH) + PAST_THE_END)
    # The Trainer is given its data set whole. Elsewhere the loader is changed as the program makes it.
    usual = Variation(loop.kind, 0 if loop.kind == "Transformers" else loop.rows, loop.batch, loop.accumulation, rows)
    base = replace(usual, in_order=True, steady=not loop.owns_schedule, evaluate=False)
    twins, left_out = [], {}
    for name, change in ((name, loop.fixed.get(name, change)) for name, change in _changes(loop, run)):
        # Ranks fill a short last window with repeated rows, and what `drop_last` drops depends on the batch size.
        padded = name == RANKS or (name == ACCUMULATION and (loop.drops_rows or run.ranks[0].world > 1))
        if isinstance(change, str) or (padded and rest and not full):
            left_out[name] = change if isinstance(change, str) else "an epoch is shorter than one update"
        else:
            twins.append(DerivedTwin(name, change[0], replace(base, **change[1]), full if padded and rest else updates))
    resumes = not config.resume and not config.reference and config.splits is None
    left_out |= {RESUME: loop.fixed[RESUME]} if resumes and RESUME in loop.fixed else {}
    return Derivation(updates, base, twins, usual if resumes and RESUME not in loop.fixed else None, left_out)
