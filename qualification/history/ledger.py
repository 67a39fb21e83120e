"""The samples that each update trained on, in one form for both sources: the observer, and a hand-written trace."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from qualification.history import trace
from qualification.history.joining import Joined, Sampler
from qualification.history.samples import Scored
from qualification.probes.observer.settings import TALLY_MARK, TALLY_MODULUS

T = TypeVar("T")
# A copy whose first scores are further than this from the trainer's is taken for another model, such as a teacher.
ANOTHER_MODEL = 0.1


@dataclass(frozen=True)
class Entry:
    """Samples of one sampler that one update trained on."""

    update: int
    scored: Scored
    label: str = ""
    """Says whose update it is, if there are several to choose from."""
    lag: int | None = None
    """How many updates the sampler's weights lacked, if that is known."""
    pair: tuple[int, Sampler] = (0, (0, 0))
    """Equal among the entries of one trainer and one sampler."""
    moves: bool = True
    """The update changed a weight."""
    overlapped: bool = False
    """The sampler was seen to draw while the trainer worked, so some lag is meant."""
    age: int | None = None
    """Where they overlap, the lag of the oldest weights that drew one of its rows. `lag` is only that of the newest."""


@dataclass(frozen=True)
class Ledger:
    entries: list[Entry]
    claims: list[trace.Typed] = field(default_factory=list)
    """What the trainer itself says that it did."""
    altered: trace.Publication | None = None
    """A resume's first publication, if its weights are none that the run ever had."""

    def claimed(self, kind: type[T]) -> list[T]:
        return [claim for claim in self.claims if isinstance(claim, kind)]


def _tally(joined: Joined, index: int) -> str:
    """Of the whole model before that update, as a sampler would have it. Empty if a rank's part is not known."""
    own = joined.trainer.updates[index].tallies
    parts = [rank.updates[index].tallies if index < len(rank.updates) else None for rank in joined.team]
    shards = [part[0] for part in parts if part]
    if not own or len(shards) < len(parts):
        return ""
    return f"{TALLY_MARK}{(own[1] + sum(shards)) % TALLY_MODULUS}"


def ages(joined: Joined) -> Iterator[tuple[int, int]]:
    """The index of this update and of each earlier one, with how many steps the model has had since it began."""
    updates, lag = joined.trainer.updates[: joined.update], 0
    for index, update in reversed(list(enumerate(updates))):
        if update is not updates[-1] and updates[-1].after.keys() & update.after.keys() and update.moves:
            lag += 1
        yield index, lag


def _lag(joined: Joined, held: frozenset[str]) -> int | None:
    """None if the sampler's copy equals none of the states that the trained model has had."""
    updates = joined.trainer.updates
    trained = updates[joined.update - 1].after
    for index, lag in ages(joined) if held else ():
        digests = [digest for place, digest in updates[index].weights.items() if place in trained]
        if (digests and held.issuperset(digests)) or _tally(joined, index) in held - {""}:
            return lag
    return None


def _entry(joined: Joined) -> Entry:
    update = joined.trainer.updates[joined.update - 1]
    scored = replace(joined.scored, precision=max(joined.scored.precision, update.precision))
    pair = (id(joined.trainer), joined.sampler)
    lag = _lag(joined, frozenset(joined.scored.sampler_weights))
    lags = [_lag(joined, held) for held in joined.drawn_with] if joined.overlapped else []
    age = max((each for each in lags if each is not None), default=None)
    return Entry(joined.update, scored, joined.trainer.label, lag, pair, update.moves, joined.overlapped, age)


def of_observed(joined: Sequence[Joined]) -> Ledger:
    """Without the samples of other models than the one that is trained."""
    entries = list(map(_entry, joined))
    unsynced = [entry for entry, each in zip(entries, joined, strict=True) if not each.is_synced]
    firsts = {entry.pair: entry for entry in reversed(unsynced) if entry.scored.compared}
    teachers = {
        pair
        for pair, entry in firsts.items()
        if entry.scored.by_copy and entry.scored.raw_gap > ANOTHER_MODEL and entry.lag is None
    }
    return Ledger([entry for entry in entries if entry.pair not in teachers])


def _altered(phases: Sequence[tuple[int, Sequence[trace.Event]]]) -> trace.Publication | None:
    known: set[str | None] = set()
    for start, events in phases:
        states = [event.typed for event in events if isinstance(event.typed, trace.Publication | trace.Update)]
        first = states[0] if states and known else None
        if isinstance(first, trace.Publication) and first.update == start and first.digest not in known:
            return first
        known |= {state.digest for state in states if state.digest}
    return None


def of_trace(phases: Sequence[tuple[int, Sequence[trace.Event]]], label: str) -> Ledger:
    """From the events of each process in turn, with the number of updates that had been done at its start."""
    events = [event for _, events in phases for event in events]
    claims = [event.typed for event in events if event.typed]
    published = {claim.version: claim for claim in claims if isinstance(claim, trace.Publication)}
    entries = []
    for event in events:
        if isinstance(sample := event.typed, trace.Sample):
            largest, total, tokens = event.logprob_gaps
            scored = Scored(0.0, compared=tokens, gap=total / (tokens or 1), largest_gap=largest)
            source, lag = None if sample.version is None else published.get(sample.version), None
            if source and sample.digest in (None, source.digest):
                lag = sample.update - 1 - source.update
            entries.append(Entry(sample.update, scored, label, lag))
    return Ledger(entries, claims, _altered(phases))
