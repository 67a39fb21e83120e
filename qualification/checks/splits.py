"""Where an unbroken run saved, and after which of those saves it is worth resuming."""

from collections import Counter
from collections.abc import Sequence

from qualification.core.chains import Chain
from qualification.history.records import Observed

# Of the trained parameters' bytes. Weights may be saved in half their precision.
LEAST_SAVED = 0.4
IN_FIRST, AT_END, IN_LATER, TWICE = KINDS = (
    "inside the first epoch",
    "at an epoch's end",
    "inside a later epoch",
    "twice in a row",
)


def saves(run: Observed, last: int) -> list[int]:
    """The updates up to `last` after which it wrote enough to hold its weights. Those with the optimizer's state count first."""
    written, asked = Counter[int](), dict[int, set[str]]()
    for write in (write for rank in run.ranks for write in rank.writes):
        asked.setdefault(write.update, set()).update(write.asked)
        written[write.update] += write.binary + (write.text if write.asked else 0)
    trained = [sum(rank.parameters[n].bytes for n in {n for u in rank.updates for n in u.after}) for rank in run.ranks]
    enough = [n for n, size in sorted(written.items()) if size and size >= LEAST_SAVED * max(trained) and n <= last]
    choices = ([update for update in enough if what in asked[update]] for what in ("optimizer", "weights"))
    return next(filter(None, choices), enough)


def _epoch_ends(run: Observed) -> list[int]:
    """A loader is read ahead, so an epoch is known to have ended by the start of the next."""
    epochs = run.readers[0].training_epochs
    return [epoch.batches[0].update for epoch in epochs[1:] if epoch.batches[0].update and epoch.size == epochs[0].size]


def kind_of(run: Observed, update: int) -> str:
    ends = _epoch_ends(run)
    return AT_END if update in ends else IN_LATER if ends and update > ends[0] else IN_FIRST


def _rollout_ends(run: Observed) -> list[int]:
    """In an RL stack. They need not be evenly spaced, since a critic may warm up alone."""
    fetched = {batch.update for epoch in run.readers[0].epochs for batch in epoch.batches}
    return sorted(update for update in fetched if 0 < update < run.done)


def is_inside_rollout(run: Observed, update: int) -> bool:
    if run.driver:
        return update not in _rollout_ends(run)
    return bool(run.loop and update % run.loop.period)


def choose(run: Observed, asked: Sequence[Chain], updates: int) -> list[Chain]:
    """Within the first `updates`. A split that was asked for moves to the next save, or else to the last."""
    return _among(saves(run, min(run.done, updates) - 1), run, asked)


def derived(run: Observed) -> list[Chain]:
    """Here it can be made to save anywhere. Inside a rollout, that is fair only if the command saves there too."""
    if run.driver:
        return _among(_rollout_ends(run), run, ())
    loop = run.loop
    period = loop.period if loop else 1
    inside = [(1,)] if loop and loop.saves_within_rollouts and run.done > 1 else []
    return [*_among(list(range(period, run.done, period)), run, ()), *inside]


def _among(saved: Sequence[int], run: Observed, asked: Sequence[Chain]) -> list[Chain]:
    if not saved:
        return []
    if asked:
        moved = ({next((save for save in saved if save >= stop), saved[-1]) for stop in stops} for stops in asked)
        return list(dict.fromkeys(tuple(sorted(stops)) for stops in moved))
    chosen: list[Chain] = []
    for kind in (IN_FIRST, AT_END, IN_LATER):
        candidates = [save for save in saved if kind_of(run, save) == kind]
        if not candidates:
            continue
        # After one update there is little state to lose, and some losses take two updates to show.
        first = min(candidates, key=lambda save: not 1 < save < run.done - 1)
        later = [save for save in saved if save > first]
        if later and not chosen:  # One of the runs is resumed twice.
            chosen.append((first, min(later, key=lambda save: not first + 1 < save < run.done - 1)))
        else:
            chosen.append((first,))
    return chosen
