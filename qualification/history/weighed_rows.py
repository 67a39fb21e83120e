"""Turns the events of a ledger's run, which hold tokens, into `Weighings`, which hold none."""

import bisect
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from qualification.history.sketches import pack
from qualification.history.weighed_replies import Found, Replies
from qualification.history.weighing_events import Pass, PassRow, Source, Texts, at
from qualification.history.weighings import Row, Scoring, Site, Weighings

FIRST_PLACES, LAST_PLACES = 24, 8


def _without_repeats(text: str) -> str:
    """A reward's reply may be padded."""
    return text.rstrip(text[-1:]) + text[-1:]


def _stored(places: list[int]) -> list[int]:
    return sorted({*places[:FIRST_PLACES], *places[-LAST_PLACES:]})


class _Builder:
    def __init__(self, sources: Sequence[Source], trained: Sequence[Pass], texts: Texts) -> None:
        self._texts, self.replies = texts, Replies(sources, trained, texts)
        self._rewards: dict[str, set[float]] = defaultdict(set)
        for text, reward in (pair for source in sources for pair in source.ledger.paid):
            self._rewards[_without_repeats(text)].add(reward)

    def _reward(self, found: Found) -> float | None:
        whole = found.turns[-1].text
        for text in (whole, whole[len(found.turns[0].prompt) :]):
            if len(rewards := self._rewards.get(_without_repeats(text), ())) == 1:
                return next(iter(rewards))
        return None

    def row(self, event: Pass, row: PassRow, found: Found, batch: int, round_: int) -> Row:
        first, last, places = self.replies.first_turn(found.turns[0]), found.turns[-1], _stored(found.places)
        self.replies.use(event, found)
        drawn = {place: value for turn in found.turns for place, value in enumerate(turn.logprobs, len(turn.prompt))}
        weights = [at(row.weights, row, found.start + place) for place in found.places]
        weights = [weight for weight in weights if weight and math.isfinite(weight)]

        def middle(values: list[float]) -> float:
            at_places = (at(values, row, found.start + place) for place in places)
            return statistics.median([value for value in at_places if value and math.isfinite(value)] or [0.0])

        return Row(
            text=self._texts.number(last.text),
            prompt=self._texts.number(first.prompt),
            variant=first.variant,
            siblings=self.replies.siblings[first.prompt, first.clock],
            drawn_at=first.clock,
            round=round_,
            update=event.update,
            process=event.process,
            batch=batch,
            length=len(last.text),
            tokens=len(found.places),
            is_finished=last.is_finished,
            reward=self._reward(found),
            weighted=len(weights),
            total=sum(weights),
            squares=sum(weight * weight for weight in weights),
            bonus=middle(row.bonuses),
            rest=middle(row.rests),
            places=places,
            weights=pack(at(row.weights, row, found.start + place) for place in places),
            logprobs=pack(at(row.logprobs, row, found.start + place) for place in places),
            drawn_logprobs=pack(drawn[place] for place in places),
            divergences=pack(row.divergences.get(found.start + place - 1, 0.0) for place in places),
        )

    def scorings(self, event: Pass) -> Iterator[Scoring]:
        for row in event.rows:
            for found in self.replies.sequences(event, row):
                logprobs = pack(at(row.logprobs, row, found.start + place) for place in _stored(found.places))
                yield Scoring(self._texts.number(found.turns[-1].text), event.clock, logprobs)

    def trains_last_value(self, event: Pass) -> bool:
        ends = (
            (row, found.start + len(found.turns[-1].text))
            for row in event.rows
            for found in self.replies.sequences(event, row)
        )
        return any(end <= len(row.weights) and row.weights[end - 1] for row, end in ends)


def _by_site(passes: Sequence[Pass]) -> dict[str, list[Pass]]:
    """Only the last output that was read of a call counts, since the earlier ones were steps towards it."""
    found = defaultdict(list)
    for event in passes:
        found[event.site].append(event)
    lasts = {site: max(event.output for event in events) for site, events in found.items()}
    return {site: [event for event in events if event.output == lasts[site]] for site, events in sorted(found.items())}


def _weight_in(events: list[Pass]) -> tuple[bool, float]:
    weights = (weight for event in events for row in event.rows for weight in row.weights)
    return events[0].kind == "scores", sum(abs(weight) for weight in weights if math.isfinite(weight))


def _rounds(builder: _Builder, events: list[Pass]) -> dict[int, int]:
    """By update."""
    turns = (
        turn
        for event in events
        for row in event.rows
        for found in builder.replies.sequences(event, row)
        for turn in found.turns
    )
    draws, times = sorted({turn.time for turn in turns}), defaultdict(list)
    for event in events:
        times[event.update].append(event.time)
    rounds, number, drawn = {}, -1, -1
    for update, of_update in sorted(times.items()):
        number += bisect.bisect(draws, min(of_update)) > drawn
        rounds[update], drawn = number, bisect.bisect(draws, max(of_update))
    return rounds


def _site(events: list[Pass], trained: set[tuple[int, int]]) -> Site:
    first = events[0]
    return Site(first.site, first.output, first.kind == "states", (first.process, first.model) in trained)


def weighings(sources: Sequence[Source], texts: Texts, ended_by_itself: bool) -> Weighings:
    samplers = {told["site"] for source in sources for told in source.ledger.variants.values()}
    passes = [
        msgspec.structs.replace(event, process=place)
        for place, source in enumerate(sources)
        for event in source.ledger.passes
        if event.site not in samplers
    ]
    passes.sort(key=lambda event: event.time)
    values = [event for event in passes if event.kind == "values"]
    of_values = {event.site for event in values}
    scores = [
        event for event in passes if event.kind == "scores" or (event.kind == "states" and event.site not in of_values)
    ]
    of_policy = max(_by_site([event for event in scores if event.trains]).values(), key=_weight_in, default=None)
    if not of_policy:
        return Weighings()
    builder, trained = _Builder(sources, of_policy, texts), {
        (event.process, event.model) for event in passes if event.trains
    }
    found = Weighings(_site(of_policy, trained), max(event.precision for event in scores))
    rounds = _rounds(builder, of_policy)
    found.whole_rounds = max(rounds.values()) + ended_by_itself
    for batch, event in enumerate(of_policy):
        if event.update <= sources[event.process].updates:
            sequences = ((row, each) for row in event.rows for each in builder.replies.sequences(event, row))
            found.rows += [builder.row(event, row, each, batch, rounds[event.update]) for row, each in sequences]
    for events in _by_site([event for event in scores if not event.trains]).values():
        if scorings := [scoring for event in events for scoring in builder.scorings(event)]:
            found.scorers.append(msgspec.structs.replace(_site(events, trained), scorings=scorings))
    critics = (_site(events, trained) for events in _by_site([event for event in values if not event.trains]).values())
    found.critics = [site for site in critics if site.is_trained_model]
    found.trains_last_value = any(builder.trains_last_value(event) for event in values if event.trains)
    return found
