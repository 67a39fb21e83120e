"""Two runs' chains side by side, as reports draw them."""

from collections.abc import Iterator, Sequence

import msgspec

from qualification.history.chain import LINKS, Compared

MAX_RANKS, MAX_UPDATES = 4, 24


class Grid(msgspec.Struct, frozen=True):
    title: str
    resumed_after: list[int]
    grid: dict[str, dict[str, str]]
    """By link and update, one word."""


def _cells(steps: Sequence[Compared]) -> dict[str, dict[str, str]]:
    rows: dict[str, dict[str, str]] = {link: {} for link in LINKS}
    for step in steps:
        difference = "differs" if step.matters else "no effect"
        for link in step.seen:
            rows[link][str(step.update)] = difference if link in step.differs else "equal"
    return {link: cells for link, cells in rows.items() if cells}


def draw(title: str, compared: Sequence[Compared], resumed_after: Sequence[int] = ()) -> Iterator[Grid]:
    """One grid for each rank, around the first update that differs."""
    if first := next((step for step in compared if step.matters), None):
        start = max(first.update - MAX_UPDATES // 2, 1)
    else:
        start = min((step.update for step in compared), default=1)
    ranks = {id(step.rank): step.rank for step in sorted(compared, key=lambda step: not step.matters)}
    for rank in sorted(list(ranks.values())[:MAX_RANKS], key=lambda rank: rank.rank or 0):
        shown = [step for step in compared if step.rank is rank and 0 <= step.update - start < MAX_UPDATES]
        yield Grid(title + rank.label, list(resumed_after), _cells(shown))
