"""Turns the events of a ledger's run, which hold tokens, into `Weighings`, which hold none."""

import bisect
import math
import statistics
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec

from qualification.history import prefixes
from qualification.history.sketches import pack
from qualification.history.token_events import FEWEST_ENDS, TokenEvents, kept_length, text_of
from qualification.history.weighings import Row, Scoring, Site, Weighings

FIRST_PLACES, LAST_PLACES = 24, 8
KINDS = ("variants", "replayed", "weighed", "paid")


class Texts:
    """Numbers the rows and prompts of all of a command's runs. It stays in the harness's memory."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._lock = threading.Lock()
        self.stops: frozenset[str] | None = None
        """Those at which the trainer was seen to end replies, in the first of the runs."""

    def number(self, text: str) -> int:
        with self._lock:
            return self._numbers.setdefault(text, len(self._numbers))

    def tokens(self, wanted: set[int]) -> tuple[list[int], ...]:
        """By number. Those that are not wanted are empty."""
        with self._lock:
            return tuple(list(map(ord, text)) if number in wanted else [] for text, number in self._numbers.items())


class _PassRow(msgspec.Struct):
    tokens: list[int]
    logprobs: list[float]
    weights: list[float]
    bonuses: list[float]
    rests: list[float]
    divergences: dict[int, float]


class _Pass(msgspec.Struct):
    site: str
    output: int
    kind: str
    model: int
    trains: bool
    update: int
    clock: int
    time: int
    precision: float
    rows: list[_PassRow]
    process: int = 0


@dataclass
class WeighingEvents:
    """Those of one process."""

    variants: dict[int, dict[str, Any]] = field(default_factory=dict)
    logprobs: dict[tuple[int, int], list[float]] = field(default_factory=lambda: defaultdict(list))
    passes: list[_Pass] = field(default_factory=list)
    paid: list[tuple[str, float]] = field(default_factory=list)

    def take(self, event: dict[str, Any]) -> None:
        match event["event"]:
            case "variants":
                self.variants[event["rollout"]] = event
            case "replayed":
                for row, logprob in zip(event["rows"], event["logprobs"], strict=True):
                    self.logprobs[event["rollout"], row].append(logprob)
            case "weighed":
                self.passes.append(msgspec.convert(event, _Pass, str_keys=True))
            case "paid":
                self.paid.append((text_of(event["tokens"]), event["reward"]))


class Source(NamedTuple):
    """What one process of the run recorded."""

    tokens: TokenEvents
    ledger: WeighingEvents
    updates: int


@dataclass(eq=False)
class _Reply:
    prompt: str
    drawn: str
    logprobs: list[float]
    variant: int
    clock: int
    time: int
    is_finished: bool
    is_whole: bool = True

    @property
    def text(self) -> str:
        return self.prompt + self.drawn


class _Found(NamedTuple):
    """A sequence within a row of a pass."""

    start: int
    turns: list[_Reply]

    @property
    def places(self) -> list[int]:
        return sorted({place for turn in self.turns for place in range(len(turn.prompt), len(turn.text))})


def _replies(source: Source) -> Iterator[_Reply]:
    stops = {each.began.sampler for each in source.tokens.rollouts.values()}
    seen, ends = ({sampler: find(sampler) for sampler in stops} for find in (source.tokens.stops, source.tokens.ends))
    for number, rollout in source.tokens.rollouts.items():
        told, sampler = source.ledger.variants.get(number), rollout.began.sampler
        for row, reply in enumerate(rollout.replies if told else ()):
            drawn = reply.drawn[: kept_length(reply, seen[sampler])]
            if drawn and told:
                logprobs, variant = source.ledger.logprobs[number, row], told["variants"][row]
                timing = (told["clock"], rollout.began.time)
                yield _Reply(reply.prompt, text_of(drawn), logprobs, variant, *timing, drawn[-1] in ends[sampler])


def _without_repeats(text: str) -> str:
    """A reward's reply may be padded."""
    return text.rstrip(text[-1:]) + text[-1:]


def _stored(places: list[int]) -> list[int]:
    return sorted({*places[:FIRST_PLACES], *places[-LAST_PLACES:]})


def _at(values: list[float], row: _PassRow, place: int) -> float:
    """That of the position before this place of the whole row. A model may give only the last positions."""
    index = place - 1 - (len(row.tokens) - len(values))
    return values[index] if index >= 0 and place < len(row.tokens) else math.nan


def _trainers_stops(replies: Sequence[_Reply], passes: Sequence[_Pass]) -> frozenset[str]:
    """A sampler may go on past a stop. The trainer's weights then end on that token, and never pass it."""
    by_prompt, lasts, passed = defaultdict(list), Counter[str](), set[str]()
    for reply in replies:
        by_prompt[reply.prompt].append(reply.text)
    for row in (row for event in passes for row in event.rows):
        text = text_of(row.tokens)
        for prompt in (prompt for prompt in by_prompt if prompt in text):
            start = text.index(prompt)
            size, whole = max((prefixes.agreement(text[start:], each), len(each)) for each in by_prompt[prompt])
            weighted = [place for place in range(start + len(prompt), start + size) if _at(row.weights, row, place)]
            if (
                len(weighted) > 1
                and weighted[-1] - weighted[0] == len(weighted) - 1
                and weighted[0] == start + len(prompt)
            ):
                passed.update(text[place] for place in weighted[:-1])
                lasts[text[weighted[-1]]] += weighted[-1] + 1 < start + whole
    return frozenset(token for token, times in lasts.items() if times >= FEWEST_ENDS and token not in passed)


def _cut(reply: _Reply, stops: frozenset[str]) -> _Reply:
    size = next((size for size, token in enumerate(reply.drawn, 1) if token in stops), 0)
    return replace(reply, drawn=reply.drawn[:size], is_finished=True) if size else reply


class _Builder:
    def __init__(self, sources: Sequence[Source], trained: Sequence[_Pass], texts: Texts) -> None:
        self._texts = texts
        self._by_prompt: dict[str, list[_Reply]] = defaultdict(list)
        drawn = sorted((reply for source in sources for reply in _replies(source)), key=lambda reply: reply.time)
        if texts.stops is None:
            texts.stops = _trainers_stops(drawn, trained)
        for reply in drawn:
            self._by_prompt[reply.prompt].append(_cut(reply, texts.stops))
        self._siblings = Counter(
            (reply.prompt, reply.clock) for replies in self._by_prompt.values() for reply in replies
        )
        for replies in self._by_prompt.values():
            # A row that ran out of its own budget may have drawn once more beside the others.
            spare = [reply for reply in replies if not reply.is_finished and len(reply.drawn) > 1]
            replies += [replace(reply, drawn=reply.drawn[:-1], is_whole=False) for reply in spare]
        self._by_text = {reply.text: reply for replies in self._by_prompt.values() for reply in replies}
        self._lengths = sorted({len(text) for text in self._by_text})
        self._rewards: dict[str, set[float]] = defaultdict(set)
        for text, reward in (pair for source in sources for pair in source.ledger.paid):
            self._rewards[_without_repeats(text)].add(reward)
        self._used: Counter[tuple[int, _Reply]] = Counter()

    def _whole_replies(self, text: str, before: int) -> dict[int, list[_Reply]]:
        """By where their prompts start. A row's last token may have been left out of the inputs."""
        found = defaultdict(list)
        for prompt, replies in self._by_prompt.items():
            start = text.find(prompt)
            while start >= 0:
                for reply in (reply for reply in replies if reply.time < before):
                    is_cut = reply.is_whole and len(reply.drawn) > 1 and text[start:] == reply.text[:-1]
                    if is_cut or text.startswith(reply.text, start):
                        found[start].append(reply)
                start = text.find(prompt, start + 1)
        return found

    def sequences(self, event: _Pass, row: _PassRow) -> Iterator[_Found]:
        """They are found by their tokens alone, so no mask or position has to be understood."""
        end = 0
        for start, replies in sorted(self._whole_replies(text_of(row.tokens), event.time).items()):
            if start < end:
                continue
            # Of equal replies, the latest that this update has not had yet.
            replies.sort(
                key=lambda reply: (len(reply.text), reply.is_whole, reply.clock, -self._used[event.update, reply])
            )
            turns = [replies[-1]]
            for reply in reversed(replies):
                if len(reply.text) <= len(turns[0].prompt):
                    turns.insert(0, reply)
            end = start + len(turns[-1].text)
            yield _Found(start, turns)

    def _first_turn(self, reply: _Reply) -> _Reply:
        """A later turn may be trained as a row of its own."""
        for length in self._lengths[: bisect.bisect(self._lengths, len(reply.prompt))]:
            earlier = self._by_text.get(reply.prompt[:length])
            if earlier and earlier.time < reply.time and earlier.clock == reply.clock:
                return earlier
        return reply

    def _reward(self, found: _Found) -> float | None:
        whole = found.turns[-1].text
        for text in (whole, whole[len(found.turns[0].prompt) :]):
            if len(rewards := self._rewards.get(_without_repeats(text), ())) == 1:
                return next(iter(rewards))
        return None

    def row(self, event: _Pass, row: _PassRow, found: _Found, batch: int, round_: int) -> Row:
        first, last, places = self._first_turn(found.turns[0]), found.turns[-1], _stored(found.places)
        self._used.update((event.update, turn) for turn in found.turns)
        drawn = {place: value for turn in found.turns for place, value in enumerate(turn.logprobs, len(turn.prompt))}
        weights = [_at(row.weights, row, found.start + place) for place in found.places]
        weights = [weight for weight in weights if weight and math.isfinite(weight)]

        def middle(values: list[float]) -> float:
            at_places = (_at(values, row, found.start + place) for place in places)
            return statistics.median([value for value in at_places if value and math.isfinite(value)] or [0.0])

        return Row(
            text=self._texts.number(last.text),
            prompt=self._texts.number(first.prompt),
            variant=first.variant,
            siblings=self._siblings[first.prompt, first.clock],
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
            weights=pack(_at(row.weights, row, found.start + place) for place in places),
            logprobs=pack(_at(row.logprobs, row, found.start + place) for place in places),
            drawn_logprobs=pack(drawn[place] for place in places),
            divergences=pack(row.divergences.get(found.start + place - 1, 0.0) for place in places),
        )

    def scorings(self, event: _Pass) -> Iterator[Scoring]:
        for row in event.rows:
            for found in self.sequences(event, row):
                logprobs = pack(_at(row.logprobs, row, found.start + place) for place in _stored(found.places))
                yield Scoring(self._texts.number(found.turns[-1].text), event.clock, logprobs)

    def trains_last_value(self, event: _Pass) -> bool:
        ends = (
            (row, found.start + len(found.turns[-1].text)) for row in event.rows for found in self.sequences(event, row)
        )
        return any(end <= len(row.weights) and row.weights[end - 1] for row, end in ends)


def _by_site(passes: Sequence[_Pass]) -> dict[str, list[_Pass]]:
    """Only the last output that was read of a call counts, since the earlier ones were steps towards it."""
    found = defaultdict(list)
    for event in passes:
        found[event.site].append(event)
    lasts = {site: max(event.output for event in events) for site, events in found.items()}
    return {site: [event for event in events if event.output == lasts[site]] for site, events in sorted(found.items())}


def _weight_in(events: list[_Pass]) -> tuple[bool, float]:
    weights = (weight for event in events for row in event.rows for weight in row.weights)
    return events[0].kind == "scores", sum(abs(weight) for weight in weights if math.isfinite(weight))


def _rounds(builder: _Builder, events: list[_Pass]) -> dict[int, int]:
    """By update."""
    turns = (
        turn
        for event in events
        for row in event.rows
        for found in builder.sequences(event, row)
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


def _site(events: list[_Pass], trained: set[tuple[int, int]]) -> Site:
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
            sequences = ((row, each) for row in event.rows for each in builder.sequences(event, row))
            found.rows += [builder.row(event, row, each, batch, rounds[event.update]) for row, each in sequences]
    for events in _by_site([event for event in scores if not event.trains]).values():
        if scorings := [scoring for event in events for scoring in builder.scorings(event)]:
            found.scorers.append(msgspec.structs.replace(_site(events, trained), scorings=scorings))
    critics = (_site(events, trained) for events in _by_site([event for event in values if not event.trains]).values())
    found.critics = [site for site in critics if site.is_trained_model]
    found.trains_last_value = any(builder.trains_last_value(event) for event in values if event.trains)
    return found
