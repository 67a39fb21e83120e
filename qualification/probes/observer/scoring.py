"""How the trainer scores the sampled tokens. The gradient at its scores shows which it trains on, and at what temperature.

A loss that is built on a token's log-probability gives the scores a multiple of (that token's one-hot - the probabilities).
"""

from __future__ import annotations

import functools
import math
import os
import statistics
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import journal, sampling, tensors, tokens
from .sampling import Draw, Sample, Sampler

MAX_FITTED, FITTED_PER_ROW = 32, 3
# Of a gradient's absolute sum, the trained token holds a half. A bonus for entropy takes a little away.
LEAST_SHARE = 0.4


class _Fitted(NamedTuple):
    scores: Tensor
    gradient: Tensor
    token: int
    draw: Draw


@dataclass
class _Window:
    counts: Counter[str] = field(default_factory=Counter)
    gaps: list[tuple[float, float, Draw]] = field(default_factory=list)
    """At the sampler's own temperature, and between the raw scores."""
    fitted: list[_Fitted] = field(default_factory=list)
    weight: Any = None
    """The head's, where the gradient is that of its input."""
    sampler: Sampler | None = None
    modules: set[int] = field(default_factory=set)
    """Those of the model that is trained on its samples."""


_window = _Window()


class _Place(NamedTuple):
    """What was sampled after a place in a row. `stop` says how it had ended before, if it had."""

    token: int | None
    draw: Draw | None
    stop: str = ""


def _declared_stops(sampler: Sampler) -> set[int]:
    stops: Any = getattr(getattr(sampler.root, "generation_config", None), "eos_token_id", None)
    return set(stops if isinstance(stops, (list, tuple)) else [stops]) if sampler.stops else set()


def _places(text: str, start: int, end: int) -> tuple[dict[int, _Place], Sample | None]:
    """For one sequence of a row, by the place whose scores predict the token."""
    own = text[start:end]
    matches = [
        (len(os.path.commonprefix([own, sample.text])), number, sample)  # noqa: RUF071
        for number, sample in enumerate(sampling.samples)
        if sample.draws and own.startswith(sample.text[: sample.prompt])
    ]
    if not matches:
        return {}, None
    # Among samples that agree as far, one that ends there comes first, and then the newest.
    matches.sort(key=lambda match: (match[0], match[0] == len(match[2].text), match[1]))
    common, _, best = matches[-1]
    # Whether a rollout's very last draw was thrown away is not seen, since no step follows it.
    at_stop = common >= max(len(best.text) - 1, best.prompt + 1) and ord(own[common - 1]) in best.sampler.stops
    ended = common == len(best.text) if best.stopped else at_stop
    places = {at: _Place(None, None, "seen" if ended and at >= common else "") for at in range(1, len(own) + 1)}
    for length, _, sample in matches:  # The earlier turns of a conversation are samples of their own.
        declared, stop = _declared_stops(sample.sampler), ""
        for at in range(sample.prompt, length) if sample is best or length == len(sample.text) else ():
            places[at] = _Place(ord(own[at]), sample.draws[at - sample.prompt], stop)
            stop = stop or ("declared" if ord(own[at]) in declared else "")
    return {start + at - 1: place for at, place in places.items()}, best


def _scores(seen: tokens.Pass, sampler: Sampler) -> tuple[Tensor, Any] | None:
    """The output that gets the gradient, and the head that is yet to be applied to it, if it is fused with the loss."""
    for module, output in reversed(seen.outputs):
        alike = type(module) is type(sampler.head) and output.dim() == 3 and output.shape[2] == sampler.width
        if alike and len(output) == len(seen.ids) and output.shape[1] <= seen.ids.shape[1]:
            return output, None
        if module._parameters:
            break
    head = sampler.head
    if type(head) is torch.nn.Linear and type(head.weight) is torch.nn.Parameter and len(head.weight) == sampler.width:
        whole = (own for module, own in reversed(seen.outputs) if module is sampler.trunk)
        return next(((own, head) for own in whole if own.shape == (*seen.ids.shape, head.in_features)), None)
    return None


def _is_fresh(draw: Draw | None, modules: set[int]) -> bool:
    return bool(draw and math.isfinite(draw.logprob) and not any(modules & s for s in sampling.stepped[draw.steps :]))


@torch.no_grad()
def _follow(seen: tokens.Pass, row: int, places: dict[int, _Place], output: Tensor, head: Any) -> Any:
    """Takes what it needs of the scores now, since the trainer may change them in place."""
    skipped, modules = seen.ids.shape[1] - output.shape[1], _window.modules
    fresh = [at for at, place in places.items() if at >= skipped and _is_fresh(place.draw, modules)]
    scores = output[row, [at - skipped for at in fresh]].detach()
    with torch.autocast(output.device.type, enabled=False):
        scores = (head.forward(scores.to(head.weight.dtype)) if head else scores).float()
    draws: list[Any] = [places[at].draw for at in fresh]
    chosen = torch.tensor([places[at].token for at in fresh], dtype=torch.long, device=scores.device)[:, None]
    sharpness = scores.new_tensor([draw.sharpness for draw in draws])[:, None]
    own, raw = ((scores * factor).log_softmax(1).gather(1, chosen)[:, 0].tolist() for factor in (sharpness, 1))
    gaps = {at: (abs(a - d.logprob - d.kept), abs(b - d.raw), d) for at, a, b, d in zip(fresh, own, raw, draws)}
    room = FITTED_PER_ROW if len(_window.fitted) < MAX_FITTED else 0
    kept = {at: scores[number].clone() for number, at in enumerate(fresh[:room])}
    return functools.partial(_count, row, places, gaps, kept, skipped, head and head.weight)


def _count(row: int, places: dict[int, _Place], gaps: Any, kept: Any, skipped: int, weight: Any, gradient: Any) -> None:
    own = gradient[row].float()
    sizes, (peaks, picked) = own.abs().sum(1), own.abs().max(1)
    trained = (sizes > 0) & (sizes.isfinite() if weight is not None else peaks >= LEAST_SHARE * sizes)
    for index in trained.nonzero()[:, 0].tolist():
        if (place := places.get(at := index + skipped)) is None:
            _window.counts["unmatched"] += 1
            continue
        sampled = place.token is not None and (weight is not None or int(picked[index]) == place.token)
        # With two likely tokens, both hold nearly a half.
        sampled = sampled or (place.token is not None and bool(own[index, place.token].abs() > 0.99 * peaks[index]))
        _window.counts[f"after_{place.stop}_stop" if place.stop else "matched" if sampled else "foreign"] += 1
        if weight is None:
            _window.counts["discouraged"] += bool(own[index, place.token if sampled else picked[index]] > 0)
        if sampled and at in gaps:
            _window.gaps.append(gaps[at])
        if sampled and at in kept and len(_window.fitted) < MAX_FITTED:
            _window.fitted.append(_Fitted(kept[at], own[index].clone(), place.token, place.draw))  # type: ignore[arg-type]
            _window.weight = weight


def _unmasked_padding(text: str) -> int:
    """A trainer that forgets the mask still scores the sampler's rows, after the padding that the sampler had."""
    fitting = (own for own in sampling.samples if text.startswith(own.fed[: own.padding + own.prompt]))
    return max((own.padding for own in fitting), default=0)


def trained(seen: tokens.Pass) -> None:
    """After a pass with gradients."""
    counters, found = [], None
    for row, (ids, starts) in enumerate(zip(seen.ids.tolist(), seen.starts) if sampling.samples else ()):
        places: dict[int, _Place] = {}
        text = sampling.text_of(ids)
        starts = [_unmasked_padding(text)] if starts == [0] and seen.given_mask is None else starts
        for start, end in zip(starts, (*starts[1:], len(ids))):
            own, sample = _places(text, start, end)
            if sample and (found := found or _scores(seen, sample.sampler)):
                places.update(own)
                _window.sampler, _window.modules = sample.sampler, _window.modules or set(map(id, seen.root.modules()))
                sample.sampler.is_copy = id(sample.sampler.head) not in _window.modules
        counters += [_follow(seen, row, places, *found)] if found else []

    @journal.guarded
    def count(gradient: Any) -> None:
        with torch.no_grad():
            for counter in counters if gradient is not None else ():
                counter(gradient)

    if found and found[0].requires_grad and tensors.local(found[0][:0]) is not None:
        found[0].register_hook(count)


def _temperature(window: _Window) -> dict[str, Any]:
    """The one that explains the gradients, if a tenth more or less does so clearly worse."""
    scores, gradients = (torch.stack(column) for column in list(zip(*window.fitted))[:2])
    chosen = torch.tensor([own.token for own in window.fitted], device=scores.device)[:, None]
    gradients = torch.nn.functional.normalize(gradients, eps=0)
    weight = None if window.weight is None else window.weight.detach().float()

    def cosines_and_misfit(sharpness: float) -> tuple[Tensor, float]:
        expected = (-(scores * sharpness).softmax(1)).scatter_add(1, chosen, scores.new_ones(chosen.shape))
        expected = torch.nn.functional.normalize(expected if weight is None else expected @ weight)
        cosines = (expected * gradients).sum(1, keepdim=True)
        return cosines, float((gradients - cosines.sign() * expected).norm(dim=1).quantile(0.75))

    def misfit(sharpness: float) -> float:
        return cosines_and_misfit(sharpness)[1]

    theirs = statistics.median(own.draw.sharpness for own in window.fitted)
    low, high = theirs / 8, theirs * 8
    for _ in range(18):
        one, other = (low ** (1 - share) * high**share for share in (0.45, 0.55))
        low, high = (low, other) if misfit(one) < misfit(other) else (one, high)
    best = theirs if misfit(theirs) < 2 * misfit(low) else low
    cosines, least = cosines_and_misfit(best)
    window.counts["discouraged"] += 0 if weight is None else int((cosines > 0.9).sum())
    clear = min(misfit(best * 1.1), misfit(best / 1.1)) > 2 * least
    # A bonus for entropy looks like another temperature, but in opposite ways for tokens pushed up and down.
    if not clear or (best != theirs and len(cosines.sign().unique()) < 2):
        return {}
    ours, usual = ((scores * factor).log_softmax(1).gather(1, chosen) for factor in (best, theirs))
    return {"trainer_temperature": 1 / best, "temperature_gap": float((ours - usual).abs().mean())}


def of_window() -> dict[str, Any] | None:
    global _window
    window, _window = _window, _Window()
    if not window.sampler:
        return None
    found: dict[str, Any] = {"precision": window.sampler.precision, "compared": len(window.gaps)}
    if window.sampler.is_copy:
        steps, digests = window.sampler.weights
        moved = any(window.modules & own for own in sampling.stepped[steps:])
        found.update(by_copy=True, sampler_weights=[] if moved else digests)
    if gaps := [own for own in window.gaps if math.isfinite(own[0] + own[1])]:
        own, raw, draws = zip(*gaps)
        found.update(gap=statistics.fmean(own), largest_gap=max(own), raw_gap=statistics.fmean(raw))
        found["cut"] = max(-statistics.fmean(draw.kept for draw in draws), 0.0)
        found["sampler_temperature"] = 1 / statistics.median(draw.sharpness for draw in draws)
    if window.fitted:
        with torch.autocast(window.fitted[0].scores.device.type, enabled=False):
            found.update(_temperature(window))
    return {**found, **window.counts}
