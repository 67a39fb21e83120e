"""Reads from the gradient at a model's scores which token each position trains, in which direction, at what temperature.

A loss that is built on a token's log-probability gives the scores a multiple of (that token's one-hot - the probabilities).
So the token holds half of the gradient's absolute sum, all others have the opposite sign, and the logarithms of their
sizes lie on a line over their scores, whose slope is one over the temperature.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .draw_measures import fit_line

UNTRAINED, RAISED, LOWERED, TOUCHED, HIDDEN = ".rlth"
OF_ANOTHER_TOKEN = {RAISED: "R", LOWERED: "L"}
# A bonus for entropy takes a little away from the half.
LEAST_SHARE = 0.4
# That bonus alone looks much like training the likeliest token, so for that one the line must be all but exact.
STRAIGHT, EXACT = 0.99, 0.9999
_LIKELIEST, _SPREAD, _FEWEST_POINTS = 8, 24, 3
_MOST_FITTED, _FITTED_PER_ROW, _MOST_SLOPES = 32, 3, 16


class Trained(NamedTuple):
    """One position of a row."""

    token: int
    mark: str
    logprob: float
    """NaN unless the token is the row's next one."""


@dataclass
class Slopes:
    raised: list[float] = field(default_factory=list)
    lowered: list[float] = field(default_factory=list)
    hidden_lowered: int = 0


class _Fitted(NamedTuple):
    scores: Tensor
    gradient: Tensor
    token: int
    head: Any


@dataclass
class Thermometer:
    """Gathers what the gradients of one update show of the trainer's temperature."""

    slopes: Slopes = field(default_factory=Slopes)
    fitted: list[_Fitted] = field(default_factory=list)

    def note(self, slope: float, is_lowered: bool) -> None:
        if 0 < slope < math.inf:
            (self.slopes.lowered if is_lowered else self.slopes.raised).append(slope)

    def read(self) -> Slopes | None:
        if self.fitted and _is_whole(self.fitted[0].head):
            with torch.autocast(self.fitted[0].scores.device.type, enabled=False):
                self._fit([fitted for fitted in self.fitted if fitted.head is self.fitted[0].head])
        for group in (self.slopes.raised, self.slopes.lowered):
            group[:] = sorted(group)[:: math.ceil(len(group) / _MOST_SLOPES) or 1]
        return None if self.slopes == Slopes() else self.slopes

    def _fit(self, tokens: list[_Fitted]) -> None:
        """Behind a fused head, finds for each token the slope that explains its gradient, if a tenth off is clearly worse."""
        scores, weight = torch.stack([fitted.scores for fitted in tokens]), tokens[0].head.weight.detach().float()
        gradients = torch.nn.functional.normalize(torch.stack([fitted.gradient for fitted in tokens]), eps=0)
        of_tokens = weight[[fitted.token for fitted in tokens]]

        def compare(slopes: Tensor) -> tuple[Tensor, Tensor]:
            expected = torch.nn.functional.normalize(of_tokens - (scores * slopes[:, None]).softmax(1) @ weight)
            cosines = (expected * gradients).sum(1)
            return cosines, (gradients - cosines.sign()[:, None] * expected).norm(dim=1)

        def misfit(slopes: Tensor) -> Tensor:
            return compare(slopes)[1]

        coarse = 2.0 ** torch.arange(-3, 5, dtype=scores.dtype, device=scores.device)
        best = coarse[torch.stack([misfit(slope.expand(len(tokens))) for slope in coarse]).argmin(0)]
        low, high = best / 2, best * 2
        for _ in range(15):
            one, other = (low ** (1 - share) * high**share for share in (0.45, 0.55))
            is_lower = misfit(one) < misfit(other)
            low, high = low.where(is_lower, one), other.where(is_lower, high)
        cosines, least = compare(low)
        is_clear = misfit(low * 1.1).minimum(misfit(low / 1.1)) > 2 * least
        self.slopes.hidden_lowered = int((cosines > 0.9).sum())
        for slope, cosine in zip(low[is_clear].tolist(), cosines[is_clear].tolist()):
            self.note(slope, is_lowered=cosine > 0)


def _is_whole(head: Any) -> bool:
    return type(head.weight) is torch.nn.Parameter and head.weight.shape == (head.out_features, head.in_features)


def can_apply(head: Any) -> bool:
    return type(head) is torch.nn.Linear and _is_whole(head)


class ScoredRow:
    """Takes what it needs of one row's scores at once, since the trainer may change them in place."""

    def __init__(self, scores: Tensor, following: Tensor) -> None:
        scores, width = scores.float(), scores.shape[1]
        spread = torch.arange(0, width, math.ceil(width / _SPREAD), device=scores.device)
        self._likeliest = min(_LIKELIEST, width)
        self._columns = torch.cat([scores.topk(self._likeliest).indices, spread.expand(len(scores), -1)], 1)
        self._scores = scores.gather(1, self._columns)
        self._following = following.clamp(max=width - 1)
        self._logprobs = scores.gather(1, self._following[:, None])[:, 0] - scores.logsumexp(1)

    def read(self, gradient: Tensor, thermometer: Thermometer) -> dict[int, Trained]:
        smallest, gradient = torch.finfo(gradient.dtype).tiny, gradient.float()
        sizes = gradient.abs()
        totals, (peaks, picked) = sizes.sum(1), sizes.max(1)
        # With two likely tokens, both hold nearly a half.
        is_next = sizes.gather(1, self._following[:, None])[:, 0] > 0.99 * peaks
        tokens = self._following.where(is_next, picked)[:, None]
        at_token, others = gradient.gather(1, tokens), gradient.gather(1, self._columns)
        counted = (self._columns != tokens) & (others.abs() > smallest) & self._scores.isfinite()
        opposite = ((others.sign() != at_token.sign()) | ~counted).all(1)
        logs = others.abs().log()
        slopes, correlations = fit_line(self._scores, logs, counted)
        is_likeliest = tokens[:, 0] == self._columns[:, 0]
        has_line = (counted.sum(1) >= _FEWEST_POINTS) & correlations.isfinite()
        is_straight = correlations > torch.where(is_likeliest, EXACT, STRAIGHT)
        is_certain = opposite & is_straight.where(has_line, ~is_likeliest)
        # The sampler's line goes through the whole vocabulary, and a soft cap bends it at the likeliest tokens.
        counted[:, : self._likeliest] = False
        slopes = fit_line(self._scores, logs, counted)[0].where(counted.sum(1) >= _FEWEST_POINTS, slopes)

        positions = ((totals > 0) & (peaks >= LEAST_SHARE * totals)).nonzero()[:, 0]
        columns = (tokens[:, 0], is_next, is_certain, at_token[:, 0] > 0, slopes, self._logprobs)
        found = {}
        for position, *row in zip(positions.tolist(), *(column[positions].tolist() for column in columns)):
            token, follows, certain, lowered, slope, logprob = row
            if certain:
                thermometer.note(slope, lowered)
                found[position] = Trained(token, LOWERED if lowered else RAISED, logprob if follows else math.nan)
            elif follows:
                found[position] = Trained(token, TOUCHED, logprob)
        return found


class FusedRow:
    """For a head that is fused with the loss. Only its input and that input's gradient can be seen."""

    def __init__(self, hidden: Tensor, following: Tensor, head: Any) -> None:
        self._hidden, self._following, self._head = hidden.clone(), following.clamp(max=head.out_features - 1), head

    def read(self, gradient: Tensor, thermometer: Thermometer) -> dict[int, Trained]:
        gradient, head = gradient.float(), self._head
        totals = gradient.abs().sum(1)
        positions = ((totals > 0) & totals.isfinite()).nonzero()[:, 0]
        tokens, logprobs = self._following[positions], [math.nan] * len(positions)
        if _is_whole(head):
            with torch.autocast(gradient.device.type, enabled=False):
                scores = head.forward(self._hidden[positions].to(head.weight.dtype)).float()
            logprobs = (scores.gather(1, tokens[:, None])[:, 0] - scores.logsumexp(1)).tolist()
            for index in range(min(_FITTED_PER_ROW, _MOST_FITTED - len(thermometer.fitted), len(positions))):
                kept = scores[index].clone(), gradient[positions[index]].clone()
                thermometer.fitted.append(_Fitted(*kept, int(tokens[index]), head))
        rows = zip(positions.tolist(), tokens.tolist(), logprobs)
        return {position: Trained(token, HIDDEN, logprob) for position, token, logprob in rows}
