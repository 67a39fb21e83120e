"""Turns the events that hold tokens into records that hold none. The events never leave the work folder."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from qualification.history import prefixes
from qualification.history.records import pack
from qualification.history.samples import Echoes, Mark, Reply, Rollout, TrainedBatch, TrainedRow

# So many log-probabilities are stored of each side, at most. Whether a token was drawn is stored for all of them.
MEASURES_PER_RUN, MEASURES_PER_UPDATE = 4096, 256
SHORTEST_ECHO, MOST_ECHOES = 4, 64


class RolloutBegan(msgspec.Struct):
    number: int
    sampler: int
    time: int
    width: int
    precision: float
    rows: list[list[int]]
    padding: list[int]
    declared_stops: list[int]
    weights: list[str] | None


class Drew(msgspec.Struct):
    """One token for each of these rows."""

    rollout: int
    time: int
    rows: list[int]
    tokens: list[int]
    measures: list[list[float]]


class Row(msgspec.Struct):
    tokens: list[int]
    marks: str
    logprobs: list[float]
    """For each mark that is not `UNTRAINED`."""


class Trained(msgspec.Struct):
    began: int
    ended: int
    last_step: int
    vocabulary: int
    outputs: int
    masked: bool
    has_gradients: bool
    """The gradient of the scores was seen. Otherwise the rows have no marks."""
    samplers: list[int]
    rows: list[Row]


def _text(tokens: Iterable[int]) -> str:
    return "".join(map(chr, tokens))


@dataclass
class _Reply:
    padding: str
    prompt: str
    drawn: list[int] = field(default_factory=list)
    measures: list[list[float]] = field(default_factory=list)
    stopped: bool = False


@dataclass
class _Rollout:
    began: RolloutBegan
    ended: int
    replies: list[_Reply]


@dataclass
class TokenEvents:
    """Those of one process."""

    rollouts: dict[int, _Rollout] = field(default_factory=dict)
    batches: list[tuple[int, Trained]] = field(default_factory=list)
    """Each with the number of its update."""

    def begin(self, event: RolloutBegan) -> None:
        replies = [
            _Reply(_text(row[:size]), _text(row[size:])) for row, size in zip(event.rows, event.padding, strict=True)
        ]
        self.rollouts[event.number] = _Rollout(event, event.time, replies)

    def draw(self, event: Drew) -> None:
        rollout = self.rollouts[event.rollout]
        rollout.ended = event.time
        for row, token, measures in zip(event.rows, event.tokens, event.measures, strict=True):
            rollout.replies[row].drawn.append(token)
            rollout.replies[row].measures.append(measures)

    def discard(self, number: int, rows: Iterable[int]) -> None:
        """The latest draw of these rows was thrown away, so they had stopped before it."""
        rollout = self.rollouts[number]
        for reply in (rollout.replies[row] for row in rows):
            del reply.drawn[-1:], reply.measures[-1:]
            reply.stopped = True

    def stops(self, sampler: int) -> set[int]:
        """The tokens after which it was seen to stop a row."""
        replies = (reply for each in self.rollouts.values() if each.began.sampler == sampler for reply in each.replies)
        ends = {tuple(reply.drawn[-2:]) for reply in replies if reply.stopped and reply.drawn}
        lasts = {end[-1] for end in ends}
        # A spare draw that happens to be the padding looks as if it had been kept.
        return {end[-1] for end in ends if end[0] == end[-1] or end[0] not in lasts}

    def replies(self) -> Iterator[_Reply]:
        return (reply for rollout in self.rollouts.values() for reply in rollout.replies if reply.drawn)


def _stop(reply: _Reply, stops: set[int]) -> int:
    """Whether a rollout's very last draw was thrown away is not seen, since no step follows it."""
    size = len(reply.prompt) + len(reply.drawn)
    if reply.stopped and reply.drawn[-1] in stops:
        return size
    if len(reply.drawn) > 1 and reply.drawn[-2] in stops:
        return size - 1
    return size if reply.stopped or reply.drawn[-1] in stops else 0


class Anonymiser:
    """For all processes of a run together, so that one's rows can be joined to another's replies."""

    def __init__(self, processes: Sequence[TokenEvents], updates: int) -> None:
        self._outliner = prefixes.Outliner()
        self._replies = [reply for process in processes for reply in process.replies()]
        self._batches = [batch for process in processes for _, batch in process.batches]
        self._padded: dict[int, dict[str, int]] = {}
        """By their length, the prompts as a sampler was fed them, each with the length of its padding."""
        for reply in self._replies:
            if fed := reply.padding and reply.padding + reply.prompt:
                self._padded.setdefault(len(fed), {})[fed] = len(reply.padding)
        drawn = sum(len(reply.drawn) for reply in self._replies)
        trained = sum(len(row.logprobs) for batch in self._batches for row in batch.rows)
        self.stride = max(1, math.ceil(max(drawn, trained) / max(MEASURES_PER_RUN, MEASURES_PER_UPDATE * updates)))
        # Only the order of events is kept, so that a run that repeats itself has the same history each time.
        times = {0, *(time for batch in self._batches for time in (batch.began, batch.ended, batch.last_step))}
        for rollout in (rollout for process in processes for rollout in process.rollouts.values()):
            times |= {rollout.began.time, rollout.ended}
        self._times = sorted(times)

    def _moment(self, time: int) -> int:
        return bisect.bisect_left(self._times, time)

    def _reply(self, reply: _Reply, stops: set[int], declared: Sequence[int]) -> Reply:
        tokens, prompt = self._outliner.outline(reply.prompt + _text(reply.drawn)), len(reply.prompt)
        places = prefixes.measured_places(tokens, prompt, self.stride)
        measures = pack(value for place in places for value in reply.measures[place - prompt])
        # A sampler that stops no row at all may have been told to ignore the stop ids.
        ends = (size for size, token in enumerate(reply.drawn, prompt + 1) if stops and token in declared)
        return Reply(tokens, prompt, measures, _stop(reply, stops), next(ends, 0))

    def rollouts(self, process: TokenEvents) -> tuple[list[Rollout], list[list[str]]]:
        """With the distinct weights that its samplers held."""
        rollouts = []
        known_stops: dict[int, set[int]] = {}
        weights: dict[tuple[str, ...], int] = {}
        for rollout in process.rollouts.values():
            event = rollout.began
            if event.sampler not in known_stops:
                known_stops[event.sampler] = process.stops(event.sampler)
            stops = known_stops[event.sampler]
            replies = [self._reply(reply, stops, event.declared_stops) for reply in rollout.replies if reply.drawn]
            held = None if event.weights is None else weights.setdefault(tuple(event.weights), len(weights))
            began, ended = self._moment(event.time), self._moment(rollout.ended)
            if replies:
                rollouts.append(Rollout(event.sampler, began, ended, event.precision, replies, held))
        return rollouts, list(map(list, weights))

    def _row(self, row: Row, masked: bool) -> TrainedRow:
        text, start = _text(row.tokens), 0
        if not masked:  # A trainer that forgets the mask still scores the sampler's rows, after the sampler's padding.
            start = max((prompts.get(text[:size], 0) for size, prompts in self._padded.items()), default=0)
        marked = (place for place, mark in enumerate(row.marks) if mark != Mark.UNTRAINED)
        logprobs = {place - start: logprob for place, logprob in zip(marked, row.logprobs, strict=True)}
        tokens = self._outliner.outline(text[start:])
        marks = [(Mark(mark), len(list(run))) for mark, run in itertools.groupby(row.marks[start:])]
        places = prefixes.measured_places(tokens, 0, self.stride)
        return TrainedRow(tokens, marks, pack(logprobs[place] for place in places if place in logprobs))

    def batches(self, process: TokenEvents) -> list[TrainedBatch]:
        batches = []
        for update, event in process.batches:
            began, ended, last_step = map(self._moment, (event.began, event.ended, event.last_step))
            rows = [self._row(row, event.masked) for row in event.rows if event.has_gradients]
            batches.append(
                TrainedBatch(update, began, ended, last_step, event.vocabulary, event.outputs, rows, event.samplers)
            )
        return batches

    def echoes(self) -> Echoes:
        # The last token may be a stop id that the trainer drops, or a spare draw.
        texts = [_text(reply.drawn[:-1]) for reply in self._replies if len(reply.drawn) > SHORTEST_ECHO][:MOST_ECHOES]
        rows = [_text(row.tokens) for batch in self._batches for row in batch.rows] if texts else []
        return Echoes(len(texts), sum(any(text in row for row in rows) for text in texts))
