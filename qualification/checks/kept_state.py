"""State that a checkpoint holds beside the model, and that no update depends on, such as an average of the weights.

A resume that loses it trains on exactly. So it is compared in the next checkpoint that both runs write.
"""

from collections import defaultdict

import msgspec

from qualification.history.records import Observed, Process

Digests = dict[str, set[str]]


class _Kept(msgspec.Struct):
    update: int
    digests: dict[str, str]


def _by_update(rank: Process) -> dict[int, Digests]:
    """Several files of one save may have the same keys."""
    found: dict[int, Digests] = defaultdict(lambda: defaultdict(set))
    for event in rank.events("kept", _Kept):
        for key, digest in event.digests.items():
            found[event.update][key].add(digest)
    return dict(found)


def saved_at(run: Observed) -> list[int]:
    """The updates after which it saved such state."""
    return sorted({update for rank in run.ranks for update in _by_update(rank) if update})


def lost(unbroken: Observed, resumed: Observed, start: int) -> tuple[int, list[str]] | None:
    """The first update after which both saved it, and the keys that differ. None if they never did."""
    for ours, theirs in zip(map(_by_update, unbroken.ranks), map(_by_update, resumed.ranks), strict=False):
        for update in sorted(update for update in ours if update > start and update - start in theirs):
            due, found, before = ours[update], theirs[update - start], ours.get(start, {})
            shared = [key for key in due if key in found and key in before]
            # What stays as it was is a constant, and a new process may make one anew that nothing uses.
            moving = [key for key in shared if due[key] != before[key]]
            return update, [key for key in moving if not (due[key] <= found[key] or found[key] <= due[key])]
    return None
