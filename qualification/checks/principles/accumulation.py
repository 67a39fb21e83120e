"""How much each row or token counts in an update that adds up several micro-batches.

Nobody has promised that these must equal one large batch, as a twin does, so each finding is a warning.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qualification.checks.check import Check, Evidence, Result, inapplicable
from qualification.checks.layout import DERIVED
from qualification.checks.principles import run
from qualification.core.catalogue import Rule
from qualification.core.findings import WARN, Finding
from qualification.history.principles import MicroBatch, Weighed
from qualification.io.messages import count
from qualification.probes.observer.settings import ACCUMULATION

WRONG_ACCUMULATION = Rule(
    "training.wrong-accumulation",
    (WARN,),
    "An update's micro-batches do not add up to one mean: each is a mean of its own though their sizes differ, or their "
    "losses are divided by another number than theirs.",
    "Add up the losses of all the update's rows or tokens, and divide once by their number.",
    why="The update then depends on how the batch was cut, so a change of GPUs or of memory changes what is learnt.",
)

UNEVEN = 1.1
"""Weights that lie closer together may differ by rounding."""
# Label smoothing takes its share from the target's weight, so a mean may be read as less than 1.
LEAST_MEAN, MOST_MEAN = 0.75, 1.05


class _Part(NamedTuple):
    """A micro-batch in which every row or token counts the same."""

    size: int
    weight: float
    unit: str
    rows: int
    is_whole_loss: bool

    @property
    def total(self) -> float:
        return self.size * self.weight


class _Window(NamedTuple):
    update: int
    parts: list[_Part]
    factor: float

    @property
    def shares(self) -> list[float]:
        """What each micro-batch counts in the gradient that is clipped and stepped on."""
        return [part.total * self.factor for part in self.parts]


def _part(micro_batch: MicroBatch) -> _Part | None:
    predictions = [found for found in micro_batch.predictions if found.is_hard]
    terms = [term for term in micro_batch.terms if term.weight]
    if len(predictions) == 1 and predictions[0].count > 1:
        found = predictions[0]
        least, weight, most = found.weights
        unit = "token" if found.are_tokens else "row"
        is_even = least > 0 and most < least * UNEVEN
        return _Part(found.count, weight, unit, found.rows, len(terms) == 1) if is_even else None
    means = [term for term in terms if term.is_mean and term.weight > 0 and term.rows]
    if not means:
        return None
    main = max(means, key=lambda term: term.weight)
    return _Part(main.rows, main.weight / main.rows, "row", main.rows, False)


def _window(number: int, update: Weighed) -> _Window | None:
    """Passes from different lines are different losses, as a discriminator's two are, and may be added up at will."""
    passes = update.micro_batches
    parts = [part for part in map(_part, passes) if part]
    repeats_a_site = len({micro_batch.site for micro_batch in passes}) < len(passes) or len(passes) == 1
    if not parts or len(parts) < len(passes) or not repeats_a_site or not all(later.adds for later in passes[1:]):
        return None
    return _Window(number, parts, update.factor)


def _spread(values: Sequence[float]) -> float:
    return max(values) / min(values)


def _is_mean_of_means(window: _Window) -> bool:
    weights, totals = [part.weight for part in window.parts], [part.total for part in window.parts]
    return _spread(weights) > UNEVEN and _spread(totals) < _spread(weights) ** 0.25


def _mean_of_means(windows: Sequence[_Window]) -> Iterator[Finding]:
    uneven = list(filter(_is_mean_of_means, windows))
    # An epoch's last few rows make one short batch in nearly every loop.
    if not uneven or (uneven[0].parts[0].unit == "row" and 2 * len(uneven) <= len(windows)):
        return
    worst = max(uneven, key=lambda window: _spread([part.weight for part in window.parts]))
    unit, counts = worst.parts[0].unit, [part.size for part in worst.parts]
    message = (
        f"the loss is a mean of the micro-batches' means. In update {worst.update} those have from {min(counts):,} to "
        f"{count(max(counts), unit)}, and a {unit} counts {_spread([part.weight for part in worst.parts]):.3g} times as "
        "much in the smallest as in the largest"
    )
    if unit == "token" and all(part.rows == 1 for part in worst.parts):
        message += ". Each is one row, so this is right if every row is meant to count the same"
    yield WRONG_ACCUMULATION("mean of means", message)


def _is_one(value: float) -> bool:
    return LEAST_MEAN < value < MOST_MEAN


def _wrong_divisor(windows: Sequence[_Window], singles: Sequence[_Window]) -> Iterator[Finding]:
    full = max(windows, key=lambda window: len(window.parts))
    parts, share = len(full.parts), full.shares[0]
    if all(_is_one(each) for window in windows for each in window.shares):
        message = (
            f"each of {parts} micro-batches counts as a whole mean, so the gradient is {parts} times that of one batch"
        )
        yield WRONG_ACCUMULATION("not divided", message, hint=f"Divide each loss by {parts}, unless the sum is meant.")
    elif all(_is_one(each * parts**2) for each in full.shares) and all(part.is_whole_loss for part in full.parts):
        message = (
            f"each of {parts} micro-batches counts 1/{parts**2}, so the gradient is 1/{parts} of that of one batch"
        )
        yield WRONG_ACCUMULATION("divided twice", message, hint="Divide each loss once. A library may do so already.")
    elif _is_one(share * parts):
        for short in (window for window in (*windows, *singles) if len(window.parts) < parts):
            if all(math.isclose(each, share, rel_tol=0.02) for each in short.shares):
                micro_batches = count(len(short.parts), "micro-batch", "micro-batches")
                message = f"update {short.update} has {micro_batches}, and is divided as if it had {parts}"
                yield WRONG_ACCUMULATION(
                    "short window", message, hint="Divide by the micro-batches that it really has."
                )
                return


def _is_left_to_a_twin(evidence: Evidence) -> bool:
    """That knows what the framework promises."""
    is_planned = any(twin.name == ACCUMULATION for twin in evidence.setup.derived.twins)
    return is_planned and not evidence.ending(DERIVED + ACCUMULATION).problem


def judge(evidence: Evidence) -> Result:
    ranks = [rank for rank in run.by_rank(evidence) if any(len(update.micro_batches) > 1 for update in rank)]
    if not ranks or _is_left_to_a_twin(evidence):
        return Result()
    found = [window for rank in ranks for number, update in enumerate(rank, 1) if (window := _window(number, update))]
    windows, singles = ([each for each in found if (len(each.parts) > 1) == several] for several in (True, False))
    if not windows:
        return inapplicable(
            "Accumulation was not checked: an update's backward passes are different losses, or weigh their rows unevenly."
        )
    findings, limits = list(_mean_of_means(windows)), []
    # A step that is written by hand may divide as it goes, and a library's own step may too.
    is_plain = all(update.schedule and not update.masters for update in evidence.history.ranks[0].updates)
    if is_plain and (measured := [window for window in windows if window.factor > 0]):
        findings += _wrong_divisor(measured, singles)
    else:
        limits.append("What an update's losses are divided by was not measured. Give a twin with `--same ARGS`.")
    parts = sum(len(window.parts) for window in windows)
    covered = f"each {windows[0].parts[0].unit}'s weight in {parts:,} micro-batches of {count(len(windows), 'update')}"
    return Result(covered, findings, limits)


CHECK = Check("accumulation", (WRONG_ACCUMULATION,), judge, run.runs, needs_sound_run=True)
