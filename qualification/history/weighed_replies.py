"""Finds the replies that a ledger's run drew in the rows that its models were given.

They are found by their tokens alone, so no mask or position has to be understood.
"""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from qualification.history import prefixes
from qualification.history.token_events import FEWEST_ENDS, kept_length, text_of
from qualification.history.weighing_events import Pass, PassRow, Source, Texts, at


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


class Found(NamedTuple):
    """A sequence within a row of a pass."""

    start: int
    turns: list[_Reply]

    @property
    def places(self) -> list[int]:
        return sorted({place for turn in self.turns for place in range(len(turn.prompt), len(turn.text))})


def _replies(source: Source) -> Iterator[_Reply]:
    samplers = {rollout.began.sampler for rollout in source.tokens.rollouts.values()}
    stops = {sampler: source.tokens.stops(sampler) for sampler in samplers}
    ends = {sampler: source.tokens.ends(sampler) for sampler in samplers}
    for number, told in source.ledger.variants.items():
        rollout = source.tokens.rollouts[number]
        for row, reply in enumerate(rollout.replies):
            if drawn := reply.drawn[: kept_length(reply, stops[rollout.began.sampler])]:
                yield _Reply(
                    reply.prompt,
                    text_of(drawn),
                    source.ledger.logprobs[number, row],
                    variant=told["variants"][row],
                    clock=told["clock"],
                    time=rollout.began.time,
                    is_finished=drawn[-1] in ends[rollout.began.sampler],
                )


def _trainers_stops(replies: Sequence[_Reply], passes: Sequence[Pass]) -> frozenset[str]:
    """A sampler may go on past a stop. The trainer's weights then end on that token, and never pass it."""
    by_prompt, lasts, passed = defaultdict(list), Counter[str](), set[str]()
    for reply in replies:
        by_prompt[reply.prompt].append(reply.text)
    for row in (row for event in passes for row in event.rows):
        text = text_of(row.tokens)
        for prompt in (prompt for prompt in by_prompt if prompt in text):
            start = text.index(prompt)
            size, whole = max((prefixes.agreement(text[start:], each), len(each)) for each in by_prompt[prompt])
            weighted = [place for place in range(start + len(prompt), start + size) if at(row.weights, row, place)]
            if len(weighted) > 1 and weighted == list(range(start + len(prompt), weighted[-1] + 1)):
                passed.update(text[place] for place in weighted[:-1])
                lasts[text[weighted[-1]]] += weighted[-1] + 1 < start + whole
    return frozenset(token for token, times in lasts.items() if times >= FEWEST_ENDS and token not in passed)


def _cut(reply: _Reply, stops: frozenset[str]) -> _Reply:
    size = next((size for size, token in enumerate(reply.drawn, 1) if token in stops), 0)
    return replace(reply, drawn=reply.drawn[:size], is_finished=True) if size else reply


class Replies:
    def __init__(self, sources: Sequence[Source], trained: Sequence[Pass], texts: Texts) -> None:
        self._by_prompt: dict[str, list[_Reply]] = defaultdict(list)
        drawn = sorted((reply for source in sources for reply in _replies(source)), key=lambda reply: reply.time)
        if texts.stops is None:
            texts.stops = _trainers_stops(drawn, trained)
        for reply in drawn:
            self._by_prompt[reply.prompt].append(_cut(reply, texts.stops))
        self.siblings = Counter(
            (reply.prompt, reply.clock) for replies in self._by_prompt.values() for reply in replies
        )
        for replies in self._by_prompt.values():
            # A row that ran out of its own budget may have drawn once more beside the others.
            spare = [reply for reply in replies if not reply.is_finished and len(reply.drawn) > 1]
            replies += [replace(reply, drawn=reply.drawn[:-1], is_whole=False) for reply in spare]
        self._by_text = {reply.text: reply for replies in self._by_prompt.values() for reply in replies}
        self._lengths = sorted({len(text) for text in self._by_text})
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

    def sequences(self, event: Pass, row: PassRow) -> Iterator[Found]:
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
            yield Found(start, turns)

    def first_turn(self, reply: _Reply) -> _Reply:
        """A later turn may be trained as a row of its own."""
        for length in self._lengths[: bisect.bisect(self._lengths, len(reply.prompt))]:
            earlier = self._by_text.get(reply.prompt[:length])
            if earlier and earlier.time < reply.time and earlier.clock == reply.clock:
                return earlier
        return reply

    def use(self, event: Pass, found: Found) -> None:
        self._used.update((event.update, turn) for turn in found.turns)
