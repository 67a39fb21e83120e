"""Reads each token's weight from the gradient at the scores: how hard the update raises its log-probability.

A loss of -w log p(token) - c H gives the scores a gradient of w (p - one-hot) + c p (log p + H), over the temperature.
Both vectors are known from the forward pass, so least squares gives w without the bonus for entropy.
"""

from __future__ import annotations

import functools
import math
import time
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ... import tensors
from ...events import Event
from ...listener import Listener, guarded
from ...recorders.token_calls import Output, TokenCall, TokenCalls
from .draws import Draws
from .moves import DIVERGENCES

_LIKELIEST, _SPREAD = 8, 24
# Below this share of the gradient, what the token's own term leaves unexplained is rounding.
_LEAST_REST = 0.002


@dataclass
class _Row:
    """Each list has a value for each of the last positions, which is about the token after it."""

    tokens: list[int]
    logprobs: list[float] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    bonuses: list[float] = field(default_factory=list)
    rests: list[float] = field(default_factory=list)
    """The share of the gradient that those two do not explain."""
    divergences: dict[int, float] = field(default_factory=dict)


@dataclass
class Weighed(Event):
    event = "weighed"
    site: str
    output: int
    kind: str
    model: int
    """The id of the table of words, or for values that of their head."""
    trains: bool
    update: int
    clock: int
    time: int
    precision: float
    rows: list[_Row]


class _Basis:
    """Of one row. It is made at once, since the trainer may change the scores in place."""

    def __init__(self, output: Tensor, following: Tensor, head: Any, temperature: float) -> None:
        scores = output.float()
        if head is not None:
            bias = None if head.bias is None else head.bias.float()
            scores = torch.nn.functional.linear(scores, head.weight.float(), bias)
        logs = (scores / temperature).log_softmax(1)
        following = following.clamp(max=logs.shape[1] - 1)[:, None]
        self.logprobs = logs.gather(1, following)[:, 0]
        if not output.requires_grad:
            return
        chances = logs.exp()
        terms = (chances * logs).nan_to_num(0.0)
        of_token = chances.scatter_add(1, following, -torch.ones_like(chances[:, :1]))
        of_entropy = terms - chances * terms.sum(1, keepdim=True)
        self._columns = None
        if head is None:
            width = logs.shape[1]
            spread = torch.arange(0, width, math.ceil(width / _SPREAD), device=logs.device).expand(len(logs), -1)
            self._columns = torch.cat([following, logs.topk(min(_LIKELIEST, width)).indices, spread], 1)
        self._of_token, self._of_entropy = (
            (vectors @ head.weight.float() if self._columns is None else vectors.gather(1, self._columns)) / temperature
            for vectors in (of_token, of_entropy)
        )
        # The gradient of a token that is all but certain is lost in rounding.
        self._is_lost = self.logprobs > -max(1e-3, 4 * torch.finfo(output.dtype).eps)
        self._least_rest = max(_LEAST_REST, 2 * torch.finfo(output.dtype).eps)

    def read(self, gradient: Tensor) -> tuple[list[float], list[float], list[float]]:
        """The weights, the coefficients of entropy, and the rests."""
        given = (gradient if self._columns is None else gradient.gather(1, self._columns)).double()
        token, entropy = self._of_token.double(), self._of_entropy.double()

        def along(vectors: Tensor, direction: Tensor) -> Tensor:
            return ((vectors * direction).sum(1) / direction.square().sum(1)).nan_to_num(0.0)

        rest = given - along(given, token)[:, None] * token
        across = entropy - along(entropy, token)[:, None] * token
        bonus = along(rest, across)
        is_notable = rest.norm(dim=1) > self._least_rest * given.norm(dim=1)
        is_explained = (rest - bonus[:, None] * across).norm(dim=1) < 0.3 * rest.norm(dim=1)
        bonus = bonus * (is_notable & is_explained)
        weights = along(given - bonus[:, None] * entropy, token)
        weights = weights.masked_fill(weights.abs() < self._least_rest * bonus.abs(), 0.0)
        rests = (rest - bonus[:, None] * across).norm(dim=1) / given.norm(dim=1)
        return weights.masked_fill(self._is_lost, math.nan).tolist(), bonus.tolist(), rests.tolist()


class Weighing(Listener):
    def is_wanted(self) -> bool:
        return self.observer.settings.trial is not None

    def _event(self, call: TokenCall, output: Output, kind: str, model: Any) -> Weighed:
        rows = [_Row(tokens) for tokens in call.ids.tolist()]
        for (row, position), divergence in call.notes.get(DIVERGENCES, {}).items():
            rows[row].divergences[position] = divergence
        return Weighed(
            site=call.site,
            output=output.number,
            kind=kind,
            model=id(model),
            trains=output.tensor.requires_grad,
            update=self.observer.updates.done + 1,
            clock=self.observer.find(TokenCalls).clock(),
            time=time.time_ns(),
            precision=torch.finfo(output.tensor.dtype).eps,
            rows=rows,
        )

    def _is_of_interest(self, call: TokenCall, output: Output) -> bool:
        if call.site in self.observer.find(Draws).sampler_sites or not self.observer.find(TokenCalls).follows_draws:
            return False
        if self.observer.passes.is_echo:
            return False
        return output.tensor.shape[1] > 1 and tensors.local(output.tensor[:0]) is not None

    def scores_given(self, call: TokenCall, scores: Output) -> None:
        trial, tensor = self.observer.settings.trial, scores.tensor
        if not trial or not self._is_of_interest(call, scores):
            return
        event = self._event(call, scores, "scores" if scores.head is None else "states", call.embedding)
        following = call.ids.roll(-1, 1)[:, -tensor.shape[1] :].to(tensor.device).long()
        rows = tensor.unbind()  # With gradients on, so that each row says whether it is trained.
        with torch.no_grad(), torch.autocast(tensor.device.type, enabled=False):
            bases = [_Basis(*pair, scores.head, trial.temperature) for pair in zip(rows, following)]
        for row, basis in zip(event.rows, bases):
            row.logprobs = basis.logprobs.tolist()
        if event.trains:
            tensor.register_hook(functools.partial(self._read, event, bases))
        else:
            self.observer.journal.write(event)

    @guarded
    @torch.no_grad()
    def _read(self, event: Weighed, bases: list[_Basis], gradient: Tensor | None) -> None:
        if gradient is not None:
            for row, basis, of_row in zip(event.rows, bases, gradient):
                row.weights, row.bonuses, row.rests = basis.read(of_row)
            self.observer.journal.write(event)

    def values_given(self, call: TokenCall, values: Output) -> None:
        if not self._is_of_interest(call, values):
            return
        event = self._event(call, values, "values", values.module)
        if event.trains:
            values.tensor.register_hook(functools.partial(self._read_values, event))
        else:
            self.observer.journal.write(event)

    @guarded
    def _read_values(self, event: Weighed, gradient: Tensor | None) -> None:
        if gradient is not None:
            for row, of_row in zip(event.rows, gradient[:, :, 0].tolist()):
                row.weights = of_row
            self.observer.journal.write(event)
