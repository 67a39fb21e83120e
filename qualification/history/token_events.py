"""Turns the events that hold tokens into records that hold none. The events never leave the work folder."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from qualification.history import prefixes
from qualification.history.samples import Echoes, Layout, Mark, Reply, Rollout, TrainedBatch, TrainedRow
from qualification.history.sketches import pack

# So many log-probabilities are stored of each side, at most. Whether a token was drawn is stored for all of them.
MEASURES_PER_RUN, MEASURES_PER_UPDATE = 4096, 256
SHORTEST_ECHO, MOST_ECHOES = 4, 64
# So many short replies must end on a token for it to be taken for a stop id.
FEWEST_ENDS = 3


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
    names: list[str] = []
    layouts: list[Layout] = []


class Drew(msgspec.Struct):
    """One token for each of these rows."""

    rollout: int
    time: int
    rows: list[int]
    tokens: list[int]
    measures: list[list[float]]
    stream: str = ""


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
    layouts: list[Layout] = []


def text_of(tokens: Iterable[int]) -> str:
    return "".join(map(chr, tokens))


@dataclass
class _Reply:
    padding: str
    prompt: str
    drawn: list[int] = field(default_factory=list)
    measures: list[list[float]] = field(default_factory=list)
    stopped: bool = False
    layout: Layout | None = None
    stream: tuple[str, int] | None = None
    """The generator's state at its first draw, and its row in that draw."""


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
    fillers: set[int] = field(default_factory=set)
    """What finished rows are fed."""

    def begin(self, event: RolloutBegan) -> None:
        replies = [
            _Reply(text_of(row[:size]), text_of(row[size:]))
            for row, size in zip(event.rows, event.padding, strict=True)
        ]
        for reply, layout in zip(replies, event.layouts if len(event.layouts) == len(replies) else (), strict=False):
            reply.layout = layout
        self.rollouts[event.number] = _Rollout(event, event.time, replies)

    def draw(self, event: Drew) -> None:
        rollout = self.rollouts[event.rollout]
        rollout.ended = event.time
        for place, row in enumerate(event.rows if event.stream else ()):
            rollout.replies[row].stream = (event.stream, place)
        for row, token, measures in zip(event.rows, event.tokens, event.measures, strict=True):
            rollout.replies[row].drawn.append(token)
            rollout.replies[row].measures.append(measures)

    def discard(self, number: int, rows: Iterable[int], filler: int) -> None:
        """The latest draw of these rows was thrown away, so they had stopped before it."""
        rollout = self.rollouts[number]
        self.fillers.add(filler)
        for reply in (rollout.replies[row] for row in rows):
            del reply.drawn[-1:], reply.measures[-1:]
            reply.stopped = True

    def stops(self, sampler: int) -> set[int]:
        """The tokens after which it was seen to stop a row, and never to go on.

        A spare draw that happens to be the filler looks as if it had been kept, and so does a rollout's very last.
        """
        replies = [reply for each in self.rollouts.values() if each.began.sampler == sampler for reply in each.replies]
        fillers, ends, passed = text_of(self.fillers), list[tuple[str, str]](), set[str]()
        for reply in replies:
            text = text_of(reply.drawn if reply.stopped else reply.drawn[:-1])
            passed.update(text.rstrip(fillers)[:-1])
            if reply.stopped:
                ends.append((text.rstrip(fillers)[-1:], text[-1:]))
        stops = {before for before, _ in ends if before} - passed
        # The filler is a stop itself only where no other explains the end.
        stops |= {last for before, last in ends if last and before not in stops} - passed
        return set(map(ord, stops))

    def ends(self, sampler: int) -> set[int]:
        """The tokens that finish a reply: also those that the model declares, and those that end short replies alone."""
        rollouts = [each for each in self.rollouts.values() if each.began.sampler == sampler]
        replies = [reply.drawn for each in rollouts for reply in each.replies if reply.drawn]
        longest, within = max(map(len, replies), default=0), {token for drawn in replies for token in drawn[:-1]}
        lasts = Counter(drawn[-1] for drawn in replies if len(drawn) < longest)
        found = {token for token, times in lasts.items() if times >= FEWEST_ENDS}
        found |= {token for each in rollouts for token in each.began.declared_stops}
        return self.stops(sampler) | (found - within)

    def sampler_names(self) -> dict[int, list[str]]:
        return {each.began.sampler: each.began.names for each in self.rollouts.values() if each.began.names}

    def replies(self) -> Iterator[_Reply]:
        return (reply for rollout in self.rollouts.values() for reply in rollout.replies if reply.drawn)


def _stop(reply: _Reply, stops: set[int]) -> int:
    first = next((size for size, token in enumerate(reply.drawn, 1) if token in stops), 0)
    if first or reply.stopped:
        return len(reply.prompt) + (first or len(reply.drawn))
    return 0


def kept_length(reply: _Reply, stops: set[int]) -> int:
    """How many of its draws count."""
    stop = _stop(reply, stops) if reply.drawn else 0
    return stop - len(reply.prompt) if stop else len(reply.drawn)


def _within(layout: Layout | None, start: int, end: int) -> Layout | None:
    """For the places from `start` to `end`. None if there is nothing to say of them."""
    if not layout:
        return None
    hidden = [place - start for place in layout.hidden if start <= place < end]
    jumps = [place - start for place in layout.jumps if start < place < end]
    first = None if start else layout.first_position
    return Layout(hidden, first, jumps) if hidden or jumps or first is not None else None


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
        self._streams: dict[tuple[str, int], int] = {}
        self._by_start: dict[str, list[str]] = defaultdict(list)
        """By their first tokens, the replies that are too long to recur by chance."""
        for reply in self._replies:
            if len(reply.drawn) >= SHORTEST_ECHO:
                self._by_start[text_of(reply.drawn[:SHORTEST_ECHO])].append(text_of(reply.drawn))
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

    def _reply(self, reply: _Reply, stops: set[int], ends: set[int], declared: Sequence[int]) -> Reply:
        tokens, prompt = self._outliner.outline(reply.prompt + text_of(reply.drawn)), len(reply.prompt)
        places = prefixes.measured_places(tokens, prompt, self.stride)
        measures = pack(value for place in places for value in reply.measures[place - prompt])
        # A sampler that stops no row at all may have been told to ignore the stop ids.
        passed = (size for size, token in enumerate(reply.drawn, prompt + 1) if stops and token in declared)
        kept = kept_length(reply, stops)
        return Reply(
            tokens,
            prompt,
            measures,
            _stop(reply, stops),
            next(passed, 0),
            ending=sorted(ends).index(reply.drawn[kept - 1]) if reply.drawn[kept - 1] in ends else 0,
            finished=prompt + kept if reply.drawn[kept - 1] in ends else 0,
            stream=self._streams.setdefault(reply.stream, len(self._streams) + 1) if reply.stream else 0,
            layout=_within(reply.layout, 0, prompt),
        )

    def rollouts(self, process: TokenEvents) -> tuple[list[Rollout], list[list[str]]]:
        """With the distinct weights that its samplers held."""
        rollouts = []
        known_stops: dict[int, tuple[set[int], set[int]]] = {}
        weights: dict[tuple[str, ...], int] = {}
        for rollout in process.rollouts.values():
            event = rollout.began
            if event.sampler not in known_stops:
                known_stops[event.sampler] = process.stops(event.sampler), process.ends(event.sampler)
            stops = known_stops[event.sampler]
            replies = [self._reply(reply, *stops, event.declared_stops) for reply in rollout.replies if reply.drawn]
            held = None if event.weights is None else weights.setdefault(tuple(event.weights), len(weights))
            began, ended = self._moment(event.time), self._moment(rollout.ended)
            if replies:
                rollouts.append(Rollout(event.sampler, began, ended, event.precision, replies, held))
        return rollouts, list(map(list, weights))

    def _echoes_in(self, text: str, marks: str) -> list[int]:
        """The places at which a stretch of trained tokens is a whole reply. Its last may be a spare draw."""
        found, place = [], 0
        for is_trained, run in itertools.groupby(marks, lambda mark: mark != Mark.UNTRAINED):
            stretch = text[place : place + len(list(run))]
            replies = self._by_start.get(stretch[:SHORTEST_ECHO], ()) if is_trained else ()
            if any(stretch in (reply, reply[:-1]) for reply in replies):
                found.append(place)
            place += len(stretch)
        return found

    def _row(self, row: Row, masked: bool, layout: Layout | None) -> TrainedRow:
        text, start = text_of(row.tokens), 0
        if not masked:  # A trainer that forgets the mask still scores the sampler's rows, after the sampler's padding.
            start = max((prompts.get(text[:size], 0) for size, prompts in self._padded.items()), default=0)
        marked = (place for place, mark in enumerate(row.marks) if mark != Mark.UNTRAINED)
        logprobs = {place - start: logprob for place, logprob in zip(marked, row.logprobs, strict=True)}
        tokens = self._outliner.outline(text[start:])
        marks = [(Mark(mark), len(list(run))) for mark, run in itertools.groupby(row.marks[start:])]
        places = prefixes.measured_places(tokens, 0, self.stride)
        return TrainedRow(
            tokens,
            marks,
            pack(logprobs[place] for place in places if place in logprobs),
            layout=_within(layout, start, len(row.marks.rstrip(Mark.UNTRAINED)) - 1),
            shown_padding=0 if layout and 0 in layout.hidden else start,
            echoes=self._echoes_in(text[start:], row.marks[start:]),
        )

    def batches(self, process: TokenEvents) -> list[TrainedBatch]:
        batches = []
        for update, event in process.batches:
            began, ended, last_step = map(self._moment, (event.began, event.ended, event.last_step))
            pairs = itertools.zip_longest(event.rows, event.layouts[: len(event.rows)])
            rows = [self._row(row, event.masked, layout) for row, layout in pairs if event.has_gradients]
            batches.append(
                TrainedBatch(update, began, ended, last_step, event.vocabulary, event.outputs, rows, event.samplers)
            )
        return batches

    def echoes(self) -> Echoes:
        # The last token may be a stop id that the trainer drops, or a spare draw.
        texts = [text_of(reply.drawn[:-1]) for reply in self._replies if len(reply.drawn) > SHORTEST_ECHO][:MOST_ECHOES]
        rows = [text_of(row.tokens) for batch in self._batches for row in batch.rows] if texts else []
        return Echoes(len(texts), sum(any(text in row for row in rows) for text in texts))
