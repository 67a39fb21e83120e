"""The facts of a training check, and the chains that reports draw from them."""

from collections.abc import Iterator

from qualification.checks.grids import Grid
from qualification.core.facts import MEASURED_OBJECTIVE, OBJECTIVE, STAND_INS, UPDATES, Entries, Fact
from qualification.core.sections import Column, Figures, Section

CHAINS, LOGS = Fact("chains", list[Grid]), Fact("logs", dict[str, str])
RANKS = Fact("ranks", int)
FIGURES = Fact("figures", Figures, by_rules=True)
PUBLIC = (OBJECTIVE, UPDATES, RANKS, STAND_INS)


def report(entries: Entries) -> Iterator[Section | Column]:
    if entries:
        yield Column(0, "Observed training", {name: entry.verdict for name, entry in entries.items()})
    yield from sections(entries)


def sections(entries: Entries) -> Iterator[Section]:
    for name, entry in ((name, entry) for name, entry in entries.items() if LOGS.name in entry.facts):
        if line := MEASURED_OBJECTIVE.of(entry.facts):
            yield Section(f"What {name} optimises", f"As measured, {line}.", figures=FIGURES.of(entry.facts))
        for drawn in CHAINS.of(entry.facts) or ():
            note = "Each link against the unbroken run's."
            if drawn.resumed_after:
                note += " A bar marks each resume."
            yield Section(
                f"The chain of {name}: {drawn.title}", note, grid=drawn.grid, resumed_after=drawn.resumed_after
            )
        yield Section(f"The logs of {name}", links=LOGS.of(entry.facts) or {})
