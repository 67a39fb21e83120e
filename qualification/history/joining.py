"""Joins the tokens that got a gradient to the draws that made them, in whichever process that was."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from qualification.history import prefixes
from qualification.history.records import Observed, Process
from qualification.history.samples import DRAW_MEASURES, Mark, Reply, Rollout, Scored, Slopes, TrainedBatch, TrainedRow
from qualification.history.sketches import values_of

OTHER_TEMPERATURE = 1.03
# Where the trainer's tokens disagree on the temperature by more than this factor, agreement shows nothing.
WIDEST_RANGE = 1.5
_ON_ITS_TOKEN = (Mark.RAISED, Mark.LOWERED, Mark.TOUCHED, Mark.HIDDEN)
LOWERING = (Mark.LOWERED, Mark.OTHER_LOWERED)
Sampler = tuple[int, int]
"""A process's place in the history, and which of its models it is."""


class Draw(NamedTuple):
    raw: float
    sharpness: float
    cut: float
    processing: float


class _Source(NamedTuple):
    sampler: Sampler
    rollout: Rollout
    reply: Reply


class Turn(NamedTuple):
    agreed: int
    """How far the row agrees with the reply."""
    rollout: Rollout
    reply: Reply


class JoinedRow(NamedTuple):
    batch: TrainedBatch
    row: TrainedRow
    marks: dict[int, Mark]
    turns: list[Turn]
    """The replies of which it holds some token."""


@dataclass
class Joined:
    """What one update of one process made of one sampler's tokens."""

    trainer: Process
    update: int
    sampler: Sampler
    scored: Scored
    holds_draws: bool = False
    """A row holds a token that was drawn at its place, with a gradient or without."""
    overlapped: bool = False
    """That sampler was drawing while this trainer computed gradients, at some time in the run."""
    is_synced: bool = False
    """That sampler was seen to be sent weights, so it is meant to be a copy of a trained model."""
    team: list[Process] = field(default_factory=list)
    """The ranks that train together, among which is the trainer."""
    drawn_with: set[frozenset[str]] = field(default_factory=set)
    """The digests of the weights that a copy held as it began each of these rows, unless an earlier update had that rollout."""
    rows: list[JoinedRow] = field(default_factory=list)
    pairs: list[tuple[float, Draw]] = field(default_factory=list)
    """The trainer's log-probability and the draw, for tokens that were drawn since the model's last step."""


def _draws(reply: Reply, stride: int) -> dict[int, Draw]:
    values, size = values_of(reply.measures), len(DRAW_MEASURES)
    places = prefixes.measured_places(reply.tokens, reply.prompt, stride)
    return {place: Draw(*values[size * number : size * (number + 1)]) for number, place in enumerate(places)}


def _marks(row: TrainedRow) -> dict[int, Mark]:
    marks, start = dict[int, Mark](), 0
    for mark, size in row.marks:
        if mark is not Mark.UNTRAINED:
            marks |= dict.fromkeys(range(start, start + size), mark)
        start += size
    return marks


def _trainer_temperature(slopes: Slopes | None, sharpness: float) -> float:
    """A bonus for entropy looks like another temperature, but in opposite ways for tokens pushed up and down."""
    groups = [sorted(group) for group in (slopes.raised, slopes.lowered) if group] if slopes else []
    if not groups:
        return 0.0
    low, high = min(group[len(group) // 4] for group in groups), max(group[3 * len(group) // 4] for group in groups)
    if low / OTHER_TEMPERATURE <= sharpness <= high * OTHER_TEMPERATURE:
        return 1 / sharpness if high < WIDEST_RANGE * low else 0.0
    return 1 / statistics.fmean(map(statistics.median, groups)) if len(groups) == 2 else 0.0


def _summarise(joined: Joined) -> None:
    scored, slopes = joined.scored, joined.trainer.updates[joined.update - 1].slopes
    if slopes and not scored.discouraged:  # Behind a fused head, only these show a token's direction.
        scored.discouraged = slopes.hidden_lowered
    if not joined.pairs:
        return
    draws = [draw for _, draw in joined.pairs]
    sharpness = statistics.median(draw.sharpness for draw in draws)
    scored.compared = len(draws)
    scored.raw_gap = statistics.fmean(abs(logprob - draw.raw) for logprob, draw in joined.pairs)
    scored.gap = statistics.fmean(abs(draw.processing) for draw in draws)
    scored.largest_gap = max(abs(draw.processing) for draw in draws)
    scored.cut = max(statistics.fmean(draw.cut for draw in draws), 0.0)
    scored.sampler_temperature = 1 / sharpness
    scored.trainer_temperature = _trainer_temperature(slopes, sharpness)


class _Joiner:
    def __init__(self, run: Observed) -> None:
        self._run = run
        self._rollouts: dict[Sampler, list[Rollout]] = defaultdict(list)
        self._by_prompt: dict[int, list[_Source]] = defaultdict(list)
        """By the first sequence that had the prompt."""
        for place, process in enumerate(run.processes):
            for rollout in process.rollouts:
                self._rollouts[place, rollout.sampler].append(rollout)
                for reply in rollout.replies:
                    source = _Source((place, rollout.sampler), rollout, reply)
                    self._by_prompt[prefixes.owner(reply.tokens, reply.prompt)].append(source)
        self._trained = {
            (place, sampler)
            for place, process in enumerate(run.processes)
            for batch in process.batches
            for sampler in batch.samplers
        }

    def _matches(self, place: int, batch: TrainedBatch, row: TrainedRow) -> list[tuple[int, _Source]]:
        """The earlier replies whose prompts the row starts with, each with how far the two agree. The best is last."""
        found = [
            (prefixes.shared(row.tokens, source.reply.tokens), source)
            for number, start, end in prefixes.spans(row.tokens)
            for source in self._by_prompt.get(number, ())
            if start < source.reply.prompt <= end and source.rollout.began < batch.began
        ]

        def merit(match: tuple[int, _Source]) -> tuple[int, bool, bool, int]:
            size, source = match
            is_whole = size in (source.reply.stop, prefixes.length(source.reply.tokens))
            return size, is_whole, source.sampler[0] == place, source.rollout.began

        return sorted(found, key=merit)

    def _count(self, joined: Joined, batch: TrainedBatch, row: TrainedRow, matches: list[tuple[int, _Source]]) -> None:
        scored, marks = joined.scored, _marks(row)
        measured = [place for place in prefixes.measured_places(row.tokens, 0, self._run.stride) if place in marks]
        logprobs = dict(zip(measured, values_of(row.logprobs), strict=True))
        # The earlier turns of a conversation are replies of their own.
        turns = {source.reply.prompt: (size, source) for size, source in matches}
        sources = {place: source for size, source in turns.values() for place in range(source.reply.prompt, size)}
        agreed, best = matches[-1]
        sources |= dict.fromkeys(range(best.reply.prompt, agreed), best)
        fresh = [source for _, source in turns.values() if source.rollout.began > batch.last_step]
        draws = {id(source): _draws(source.reply, self._run.stride) for source in fresh}
        joined.holds_draws |= bool(sources)
        held = [
            Turn(size, source.rollout, source.reply) for size, source in turns.values() if size > source.reply.prompt
        ]
        joined.rows.append(JoinedRow(batch, row, marks, held))
        has_stopped = 0 < best.reply.stop <= agreed
        for place, mark in marks.items():
            source = sources.get(place)
            is_drawn = source is not None and mark in _ON_ITS_TOKEN
            if mark is Mark.TOUCHED and not is_drawn:  # That is too little to accuse the trainer.
                continue
            scored.discouraged += mark in LOWERING
            if has_stopped and place >= agreed:
                scored.after_seen_stop += 1
            elif source and 0 < source.reply.declared_stop <= place:
                scored.after_declared_stop += 1
            elif is_drawn:
                scored.matched += 1
            else:
                scored.foreign += 1
            draw = draws.get(id(source), {}).get(place)
            if is_drawn and draw and math.isfinite(logprobs[place] + sum(draw)) and draw.sharpness > 0:
                joined.pairs.append((logprobs[place], draw))

    def _start(self, place: int, batch: TrainedBatch, source: _Source) -> Joined:
        trainer, home = self._run.processes[place], self._run.processes[source.sampler[0]]
        is_teammate = home is trainer or (bool(home.updates) and home.team == trainer.team)
        scored = Scored(source.rollout.precision, by_copy=not (is_teammate and source.sampler in self._trained))
        earlier = [rollout for rollout in self._rollouts[source.sampler] if rollout.began < batch.began]
        if scored.by_copy and earlier[-1].began > batch.last_step and earlier[-1].weights is not None:
            scored.sampler_weights = home.sampler_weights[earlier[-1].weights]
        team = [rank for rank in self._run.ranks if rank.team == trainer.team]
        return Joined(trainer, batch.update, source.sampler, scored, is_synced=bool(home.syncs), team=team)

    def _overlaps(self, place: int, sampler: Sampler) -> bool:
        if (
            sampler[0] != place and self._run.processes[sampler[0]].updates
        ):  # Ranks do not keep in step between updates.
            return False
        events = [(rollout.began, rollout.ended) for rollout in self._rollouts[sampler]]
        events += [(batch.began, batch.ended) for batch in self._run.processes[place].batches]
        # One trainer's passes may overlap each other, when several precede one backward pass.
        rollouts, ends = set(events[: len(self._rollouts[sampler])]), {True: -1, False: -1}
        for began, ended in sorted(events):
            is_rollout = (began, ended) in rollouts
            if began < ends[not is_rollout]:
                return True
            ends[is_rollout] = max(ends[is_rollout], ended)
        return False

    def of_trainer(self, place: int) -> Iterator[Joined]:
        trainer = self._run.processes[place]
        found: dict[tuple[int, Sampler], Joined] = {}
        unmatched: dict[int, int] = defaultdict(int)
        first_uses: dict[int, int] = {}
        for batch in (batch for batch in trainer.batches if batch.update <= len(trainer.updates)):
            for row in batch.rows:
                if matches := self._matches(place, batch, row):
                    _, best = matches[-1]
                    if (batch.update, best.sampler) not in found:
                        found[batch.update, best.sampler] = self._start(place, batch, best)
                    joined = found[batch.update, best.sampler]
                    self._count(joined, batch, row, matches)
                    is_new = first_uses.setdefault(id(best.rollout), batch.update) == batch.update
                    if is_new and joined.scored.by_copy and best.rollout.weights is not None:
                        home = self._run.processes[best.sampler[0]]
                        joined.drawn_with.add(frozenset(home.sampler_weights[best.rollout.weights]))
                else:
                    unmatched[batch.update] += len(_marks(row))
        overlaps = {sampler: self._overlaps(place, sampler) for sampler in {sampler for _, sampler in found}}
        for joined in found.values():
            joined.scored.unmatched = unmatched.pop(joined.update, 0)
            joined.overlapped = joined.scored.by_copy and overlaps[joined.sampler]
            _summarise(joined)
            yield joined


def join(run: Observed) -> list[Joined]:
    """In the order of the trainers, and of their updates."""
    joiner, found = _Joiner(run), list[Joined]()
    for place, process in enumerate(run.processes):
        found += joiner.of_trainer(place)
        for number, update in enumerate(process.updates, 1):
            if update.scored:
                found.append(Joined(process, number, (place, 0), update.scored))
    return found
