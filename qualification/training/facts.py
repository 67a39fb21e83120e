"""The facts of a training check, and the chains that reports draw from them."""

from collections.abc import Iterator, Sequence

import msgspec

from qualification.core.facts import OBJECTIVE, UPDATES, Entries, Fact
from qualification.core.sections import Column, Section
from qualification.history.chain import LINKS, Compared

MAX_DRAWN_RANKS, MAX_DRAWN_UPDATES = 4, 24


class Drawn(msgspec.Struct, frozen=True):
    title: str
    resumed_after: list[int]
    grid: dict[str, dict[str, str]]


CHAINS, LOGS = Fact("chains", list[Drawn]), Fact("logs", dict[str, str])
RANKS = Fact("ranks", int)
PUBLIC = (OBJECTIVE, UPDATES, RANKS)


def draw(title: str, compared: Sequence[Compared], resumed_after: Sequence[int] = ()) -> Iterator[Drawn]:
    """One grid for each rank, around the first update that differs."""
    first = next((own for own in compared if own.matters), None)
    start = max(first.update - MAX_DRAWN_UPDATES // 2, 1) if first else min((own.update for own in compared), default=1)
    ranks = {id(own.rank): own.rank for own in sorted(compared, key=lambda own: not own.matters)}
    for rank in sorted(list(ranks.values())[:MAX_DRAWN_RANKS], key=lambda rank: rank.rank or 0):
        grid: dict[str, dict[str, str]] = {link: {} for link in LINKS}
        for own in (own for own in compared if own.rank is rank and 0 <= own.update - start < MAX_DRAWN_UPDATES):
            for link in own.seen:
                differs = "differs" if own.matters else "no effect"
                grid[link][str(own.update)] = differs if link in own.differs else "equal"
        yield Drawn(title + rank.label, list(resumed_after), {link: cells for link, cells in grid.items() if cells})


def report(entries: Entries) -> Iterator[Section | Column]:
    if entries:
        yield Column(0, "Observed training", {name: entry.verdict for name, entry in entries.items()})
    yield from sections(entries)


def sections(entries: Entries) -> Iterator[Section]:
    for name, entry in ((name, entry) for name, entry in entries.items() if LOGS.name in entry.facts):
        for chain in CHAINS.of(entry.facts) or ():
            note = "Each link against the unbroken run's." + (
                " A bar marks each resume." if chain.resumed_after else ""
            )
            yield Section(
                f"The chain of {name}: {chain.title}", note, grid=chain.grid, resumed_after=chain.resumed_after
            )
        yield Section(f"The logs of {name}", links=LOGS.of(entry.facts) or {})
