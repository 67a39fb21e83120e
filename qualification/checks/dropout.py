"""Twins are compared with dropout off. Those that agree, but treat dropout in other ways, are compared again with it on."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec

from qualification.checks import derived_twins, twin_gaps, twins
from qualification.checks.check import Check, Evidence, Result, skipped
from qualification.checks.layout import DERIVED, NUDGED, TWIN_BASE
from qualification.history.records import Observed
from qualification.probes.observer.settings import KEEP_DROPOUT
from qualification.runs.run import Run

WITH_DROPOUT = "-with-dropout"


class _Asked(msgspec.Struct, frozen=True):
    """The dropout that the program asked for in one update."""

    rates: list[float]
    recomputed: bool
    masks: str


class _Repeat(NamedTuple):
    label: str
    runs: tuple[Run, Run, Run]
    """The base, the nudged base and the twin, as they were made with dropout off."""
    updates: int


def _asked(run: Observed) -> list[list[_Asked]]:
    """By update and rank. Empty if it was not all seen."""
    by_rank = [[update.more.get("dropout") for update in rank.updates] for rank in run.ranks]
    if any(None in updates for updates in by_rank):
        return []
    return msgspec.convert(list(zip(*by_rank, strict=False)), list[list[_Asked]])


def _rates(by_rank: list[_Asked]) -> list[float]:
    return sorted({rate for asked in by_rank for rate in asked.rates})


def _grouping(run: Observed) -> list[int]:
    return [rank.updates[0].backwards for rank in run.ranks]


def _first_telling_update(base: Observed, twin: Observed, is_derived: bool) -> int:
    """Zero if dropout cannot part them, or would part them rightly."""
    if _grouping(base) != _grouping(twin):
        return 0
    pairs = list(zip(_asked(base), _asked(twin), strict=False))
    for number, (ours, theirs) in enumerate(pairs, 1):
        if _rates(ours) != _rates(theirs):
            return number
    if not pairs:
        return 0
    ours_recomputes, theirs_recomputes = (any(asked.recomputed for asked in side) for side in pairs[0])
    if is_derived:  # Only the command's recomputation is in question, and only a twin without it can tell.
        return int(ours_recomputes and not theirs_recomputes)
    return int(ours_recomputes or theirs_recomputes)


def _repeats(evidence: Evidence) -> Iterator[_Repeat]:
    made = {run.name: run for run in (*twins.runs(evidence), *derived_twins.runs(evidence))}
    labels = {("", name): twin.label for name, twin in evidence.request.twins.items()}
    labels |= {(DERIVED, twin.name): twin.label for twin in evidence.setup.derived.twins}
    for (family, name), label in labels.items():
        names = (family + TWIN_BASE, family + NUDGED, family + name)
        if any(evidence.ending(name).problem for name in names):
            continue
        base, nudged, twin = (evidence.ending(name).history for name in names)
        updates = _first_telling_update(base, twin, is_derived=bool(family))
        if updates and twin_gaps.compare(base, nudged, twin, evidence.noise).equal >= updates:
            yield _Repeat(label, (made[names[0]], made[names[1]], made[names[2]]), updates)


def runs(evidence: Evidence) -> Iterator[Run]:
    needed: dict[Run, int] = {}
    for repeat in _repeats(evidence):
        for run in repeat.runs:
            needed[run] = max(needed.get(run, 0), repeat.updates)
    for run, updates in needed.items():
        yield replace(run, name=run.name + WITH_DROPOUT, updates=updates, experiments=(*run.experiments, KEEP_DROPOUT))


def _described(rates: list[float]) -> str:
    return f"dropout of {' and '.join(f'{rate:g}' for rate in rates)}" if rates else "no dropout"


def _cause(base: Observed, twin: Observed, update: int) -> str:
    """Empty if they may differ rightly, by masks that were drawn from other states or by other kernels."""
    for number, (ours, theirs) in enumerate(zip(_asked(base), _asked(twin), strict=False), 1):
        if number != update:
            continue
        if _rates(ours) != _rates(theirs):
            return f"the twin has {_described(_rates(theirs))} there, and the command {_described(_rates(ours))}"
        if all(one.masks and one.masks == other.masks for one, other in zip(ours, theirs, strict=True)):
            return "they agree without dropout, and their forward passes drew the same masks"
    return ""


def _compare(repeat: _Repeat, evidence: Evidence) -> Result:
    endings = [evidence.ending(run.name + WITH_DROPOUT) for run in repeat.runs]
    if problem := next((ending.problem for ending in endings if ending.problem), None):
        return Result("", [problem])
    base, nudged, twin = (ending.history for ending in endings)
    found = twin_gaps.compare(base, nudged, twin, evidence.noise)
    if found.unfit:
        return skipped(f"A twin was compared only with dropout off. With it on, {found.unfit}.")
    if not found.parted:
        return Result(found.covered(repeat.label))
    if cause := _cause(base, twin, found.parted.update):
        return Result(found.covered(repeat.label), [found.parted.finding(repeat.label, cause)])
    return skipped("A twin was compared only with dropout off, since it and the command draw other masks.")


def judge(evidence: Evidence) -> Result:
    results = [_compare(repeat, evidence) for repeat in _repeats(evidence)]
    if not results:
        return Result()
    return Result(
        "; ".join(result.covered for result in results if result.covered),
        [finding for result in results for finding in result.findings],
        list(dict.fromkeys(limit for result in results for limit in result.not_shown)),
    )


CHECK = Check("twins with dropout", (twin_gaps.NOT_SAME,), judge, runs, needs_sound_run=True, needs_control=True)
