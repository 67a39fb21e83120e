"""How the trainer scores the sampled tokens. The gradient at its scores shows which it trains on, and at what temperature.

A loss that is built on a token's log-probability gives the scores a multiple of (that token's one-hot - the probabilities).
"""

from __future__ import annotations

import functools
import math
import os
import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import tensors
from ..listener import Listener, guarded
from ..tokens import Pass
from .sampling import Draw, Sample, Sampler, Sampling, text_of

MAX_FITTED, FITTED_PER_ROW = 32, 3
# Of a gradient's absolute sum, the trained token holds a half. A bonus for entropy takes a little away.
LEAST_SHARE = 0.4


@dataclass
class Scored:
    """Counts are of tokens that got a gradient, and gaps are between log-probabilities."""

    precision: float
    compared: int
    matched: int = 0
    unmatched: int = 0
    foreign: int = 0
    after_seen_stop: int = 0
    after_declared_stop: int = 0
    discouraged: int = 0
    gap: float = 0.0
    largest_gap: float = 0.0
    raw_gap: float = 0.0
    cut: float = 0.0
    sampler_temperature: float = 0.0
    trainer_temperature: float = 0.0
    temperature_gap: float = 0.0
    by_copy: bool = False
    sampler_weights: list[str] = field(default_factory=list)


@dataclass
class _Fields:
    scored: Scored | None


class _Gap(NamedTuple):
    tempered: float
    """At the sampler's temperature."""
    raw: float
    draw: Draw


class _Fitted(NamedTuple):
    """A token to whose gradient the trainer's temperature is fitted."""

    scores: Tensor
    gradient: Tensor
    token: int
    draw: Draw


@dataclass
class _Window:
    counts: Counter[str] = field(default_factory=Counter)
    gaps: list[_Gap] = field(default_factory=list)
    fitted: list[_Fitted] = field(default_factory=list)
    weight: Any = None
    """The head's, where the gradient is that of its input."""
    sampler: Sampler | None = None
    modules: set[int] = field(default_factory=set)
    """Those of the model that is trained on its samples."""


class _Place(NamedTuple):
    """What was sampled after a place in a row. `stop` says how it had ended before, if it had."""

    token: int | None
    draw: Draw | None
    stop: str = ""


class _Row(NamedTuple):
    """What is kept of one row from its forward pass until its gradient comes."""

    number: int
    places: dict[int, _Place]
    gaps: dict[int, _Gap]
    scores: dict[int, Tensor]
    skipped: int
    """The first places, for which the model gave no scores."""
    weight: Any


def _declared_stops(sampler: Sampler) -> set[int]:
    stops: Any = getattr(getattr(sampler.root, "generation_config", None), "eos_token_id", None)
    return set(stops if isinstance(stops, (list, tuple)) else [stops]) if sampler.stops else set()


def _places(samples: Iterable[Sample], sequence: str, start: int) -> tuple[dict[int, _Place], Sample | None]:
    """For one sequence of a row, by the place whose scores predict the token."""
    matches = [
        (len(os.path.commonprefix([sequence, sample.text])), number, sample)  # noqa: RUF071
        for number, sample in enumerate(samples)
        if sample.draws and sequence.startswith(sample.text[: sample.prompt])
    ]
    if not matches:
        return {}, None
    # Among samples that agree as far, one that ends there comes first, and then the newest.
    matches.sort(key=lambda match: (match[0], match[0] == len(match[2].text), match[1]))
    common, _, best = matches[-1]
    # Whether a rollout's very last draw was thrown away is not seen, since no round follows it.
    at_stop = common >= max(len(best.text) - 1, best.prompt + 1) and ord(sequence[common - 1]) in best.sampler.stops
    ended = common == len(best.text) if best.stopped else at_stop
    places = {at: _Place(None, None, "seen" if ended and at >= common else "") for at in range(1, len(sequence) + 1)}
    for length, _, sample in matches:
        if sample is not best and length != len(sample.text):  # A conversation's earlier turns are whole samples.
            continue
        declared, stop = _declared_stops(sample.sampler), ""
        for at in range(sample.prompt, length):
            places[at] = _Place(ord(sequence[at]), sample.draws[at - sample.prompt], stop)
            if ord(sequence[at]) in declared:
                stop = "declared"
    return {start + at - 1: place for at, place in places.items()}, best


def _scores(seen: Pass, sampler: Sampler) -> tuple[Tensor, Any] | None:
    """The output that gets the gradient, and the head that is yet to be applied to it, if it is fused with the loss."""
    for module, output in reversed(seen.outputs):
        alike = type(module) is type(sampler.head) and output.dim() == 3 and output.shape[2] == sampler.width
        if alike and len(output) == len(seen.ids) and output.shape[1] <= seen.ids.shape[1]:
            return output, None
        if module._parameters:
            break
    head = sampler.head
    if type(head) is torch.nn.Linear and type(head.weight) is torch.nn.Parameter and len(head.weight) == sampler.width:
        for module, output in reversed(seen.outputs):
            if module is sampler.trunk and output.shape == (*seen.ids.shape, head.in_features):
                return output, head
    return None


def _unmasked_padding(samples: Iterable[Sample], text: str) -> int:
    """A trainer that forgets the mask still scores the sampler's rows, after the padding that the sampler had."""
    fitting = (sample for sample in samples if text.startswith(sample.fed[: sample.padding + sample.prompt]))
    return max((sample.padding for sample in fitting), default=0)


def _fit_temperature(window: _Window, scored: Scored) -> None:
    """Notes the one that explains the gradients, if a tenth more or less does so clearly worse."""
    scores = torch.stack([fitted.scores for fitted in window.fitted])
    gradients = torch.nn.functional.normalize(torch.stack([fitted.gradient for fitted in window.fitted]), eps=0)
    chosen = torch.tensor([fitted.token for fitted in window.fitted], device=scores.device)[:, None]
    weight = None if window.weight is None else window.weight.detach().float()

    def cosines_and_misfit(sharpness: float) -> tuple[Tensor, float]:
        expected = (-(scores * sharpness).softmax(1)).scatter_add(1, chosen, scores.new_ones(chosen.shape))
        expected = torch.nn.functional.normalize(expected if weight is None else expected @ weight)
        cosines = (expected * gradients).sum(1, keepdim=True)
        return cosines, float((gradients - cosines.sign() * expected).norm(dim=1).quantile(0.75))

    def misfit(sharpness: float) -> float:
        return cosines_and_misfit(sharpness)[1]

    of_sampler = statistics.median(fitted.draw.sharpness for fitted in window.fitted)
    low, high = of_sampler / 8, of_sampler * 8
    for _ in range(18):
        one, other = (low ** (1 - share) * high**share for share in (0.45, 0.55))
        low, high = (low, other) if misfit(one) < misfit(other) else (one, high)
    best = of_sampler if misfit(of_sampler) < 2 * misfit(low) else low
    cosines, least = cosines_and_misfit(best)
    if weight is not None:
        scored.discouraged += int((cosines > 0.9).sum())
    clear = min(misfit(best * 1.1), misfit(best / 1.1)) > 2 * least
    # A bonus for entropy looks like another temperature, but in opposite ways for tokens pushed up and down.
    if clear and (best == of_sampler or len(cosines.sign().unique()) >= 2):
        trained, sampled = ((scores * factor).log_softmax(1).gather(1, chosen) for factor in (best, of_sampler))
        scored.trainer_temperature, scored.temperature_gap = 1 / best, float((trained - sampled).abs().mean())


class Scoring(Listener):
    def attach(self) -> None:
        self._sampling = self.observer.find(Sampling)
        self._window = _Window()

    def tokens_trained(self, seen: Pass) -> None:
        samples, window = self._sampling.samples, self._window
        if not samples:
            return
        rows, found = [], None
        for number, (ids, starts) in enumerate(zip(seen.ids.tolist(), seen.starts)):
            places: dict[int, _Place] = {}
            text = text_of(ids)
            if starts == [0] and seen.given_mask is None:
                starts = [_unmasked_padding(samples, text)]
            for start, end in zip(starts, (*starts[1:], len(ids))):
                of_sequence, sample = _places(samples, text[start:end], start)
                if sample and (found := found or _scores(seen, sample.sampler)):
                    places.update(of_sequence)
                    window.sampler, window.modules = sample.sampler, window.modules or set(map(id, seen.root.modules()))
                    sample.sampler.is_copy = id(sample.sampler.head) not in window.modules
            if found:
                rows.append(self._keep_row(seen, number, places, *found))
        if found and found[0].requires_grad and tensors.local(found[0][:0]) is not None:
            found[0].register_hook(functools.partial(self._count, rows))

    def _has_moved_since(self, steps: int, modules: set[int]) -> bool:
        return any(modules & changed for changed in self._sampling.stepped[steps:])

    def _is_fresh(self, draw: Draw | None) -> bool:
        return bool(
            draw and math.isfinite(draw.logprob) and not self._has_moved_since(draw.steps, self._window.modules)
        )

    @torch.no_grad()
    def _keep_row(self, seen: Pass, number: int, places: dict[int, _Place], output: Tensor, head: Any) -> _Row:
        """Takes what it needs of the scores now, since the trainer may change them in place."""
        skipped = seen.ids.shape[1] - output.shape[1]
        fresh = [at for at, place in places.items() if at >= skipped and self._is_fresh(place.draw)]
        scores = output[number, [at - skipped for at in fresh]].detach()
        with torch.autocast(output.device.type, enabled=False):
            scores = (head.forward(scores.to(head.weight.dtype)) if head else scores).float()
        draws: list[Any] = [places[at].draw for at in fresh]
        chosen = torch.tensor([places[at].token for at in fresh], dtype=torch.long, device=scores.device)[:, None]
        sharpness = scores.new_tensor([draw.sharpness for draw in draws])[:, None]
        logprobs = ((scores * factor).log_softmax(1).gather(1, chosen)[:, 0].tolist() for factor in (sharpness, 1))
        gaps = {
            at: _Gap(abs(tempered - draw.logprob - draw.kept), abs(raw - draw.raw), draw)
            for at, draw, tempered, raw in zip(fresh, draws, *logprobs)
        }
        room = FITTED_PER_ROW if len(self._window.fitted) < MAX_FITTED else 0
        kept = {at: scores[index].clone() for index, at in enumerate(fresh[:room])}
        return _Row(number, places, gaps, kept, skipped, head.weight if head else None)

    @guarded
    @torch.no_grad()
    def _count(self, rows: list[_Row], gradient: Tensor | None) -> None:
        if gradient is not None:
            for row in rows:
                self._count_row(row, gradient[row.number].float())

    def _count_row(self, row: _Row, gradient: Tensor) -> None:
        window, is_fused = self._window, row.weight is not None
        sizes, (peaks, picked) = gradient.abs().sum(1), gradient.abs().max(1)
        trained = (sizes > 0) & (sizes.isfinite() if is_fused else peaks >= LEAST_SHARE * sizes)
        for index in trained.nonzero()[:, 0].tolist():
            at = index + row.skipped
            if (place := row.places.get(at)) is None:
                window.counts["unmatched"] += 1
                continue
            # With two likely tokens, both hold nearly a half.
            token = place.token
            sampled = token is not None and (is_fused or bool(gradient[index, token].abs() > 0.99 * peaks[index]))
            window.counts[f"after_{place.stop}_stop" if place.stop else "matched" if sampled else "foreign"] += 1
            if not is_fused:
                window.counts["discouraged"] += bool(gradient[index, token if sampled else picked[index]] > 0)
            if sampled and at in row.gaps:
                window.gaps.append(row.gaps[at])
            if sampled and token is not None and at in row.scores and len(window.fitted) < MAX_FITTED:
                window.fitted.append(_Fitted(row.scores[at], gradient[index].clone(), token, row.gaps[at].draw))
                window.weight = row.weight

    def describe_window(self) -> _Fields:
        window, self._window = self._window, _Window()
        if not window.sampler:
            return _Fields(None)
        scored = Scored(window.sampler.precision, len(window.gaps))
        vars(scored).update(window.counts)
        if window.sampler.is_copy:
            steps, digests = window.sampler.weights
            scored.by_copy = True
            scored.sampler_weights = [] if self._has_moved_since(steps, window.modules) else digests
        if gaps := [gap for gap in window.gaps if math.isfinite(gap.tempered + gap.raw)]:
            tempered, raw, draws = zip(*gaps)
            scored.gap, scored.largest_gap, scored.raw_gap = (
                statistics.fmean(tempered),
                max(tempered),
                statistics.fmean(raw),
            )
            scored.cut = max(-statistics.fmean(draw.kept for draw in draws), 0.0)
            scored.sampler_temperature = 1 / statistics.median(draw.sharpness for draw in draws)
        if window.fitted:
            with torch.autocast(window.fitted[0].scores.device.type, enabled=False):
                _fit_temperature(window, scored)
        return _Fields(scored)
