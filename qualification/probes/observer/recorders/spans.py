"""Where the trained stretches of a language model's rows end, in the first updates of a run."""

from __future__ import annotations

import collections
import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import tensors
from ..events import Event
from ..listener import Listener, guarded
from ..tokens import Pass
from .token_calls import Output, TokenCall, TokenCalls

_ENOUGH, _MOST_PASSES = 32, 24


@dataclass
class Spans(Event):
    """Counts so far. `Spans` in history/samples.py says what each means."""

    event = "spans"
    spans: int
    same_last: int
    same_next: int
    next_is_trained: bool


class TrainedSpans(Listener):
    def attach(self) -> None:
        self._calls = self.observer.find(TokenCalls)
        self._passes = 0
        self._trained: set[int] = set()
        self._lasts: collections.Counter[int] = collections.Counter()
        self._nexts: collections.Counter[int] = collections.Counter()

    def is_wanted(self) -> bool:
        return self.observer.settings.learn

    def _is_done(self) -> bool:
        return self._passes >= _MOST_PASSES or sum(self._lasts.values()) >= _ENOUGH

    def scores_given(self, call: TokenCall, scores: Output) -> None:
        tensor = scores.tensor
        if self._is_done() or not tensor.requires_grad or tensor.shape[1] != call.ids.shape[1]:
            return
        if tensors.local(tensor[:0]) is not None:
            self._passes += 1
            tensor.register_hook(functools.partial(self._read, call, scores.head is not None))

    def tokens_trained(self, seen: Pass) -> None:
        if self._calls.current and not self._is_done():
            self._calls.current.notes["mask"] = None if seen.two_sided else seen.given_mask
            self._calls.current.notes["is causal"] = not seen.two_sided

    @guarded
    @torch.no_grad()
    def _read(self, call: TokenCall, is_fused: bool, gradient: Any) -> None:
        if gradient is None or not call.notes.get("is causal", True):
            return
        ids = call.ids.to(gradient.device)
        mask = call.notes.get("mask")
        for number, (tokens, of_row) in enumerate(zip(ids, gradient)):
            trained = of_row[:-1].ne(0).any(1)
            if not is_fused and not _raises_next(of_row[:-1][trained], tokens[1:][trained]):
                return
            self._count(tokens.tolist(), [False, *trained.tolist()], None if mask is None else mask[number].tolist())
        (_, same_last), *_ = self._lasts.most_common(1) or [(0, 0)]
        (following, same_next), *_ = self._nexts.most_common(1) or [(0, 0)]
        self.observer.journal.write(Spans(sum(self._lasts.values()), same_last, same_next, following in self._trained))

    def _count(self, tokens: list[int], trained: list[bool], mask: list[bool] | None) -> None:
        self._trained.update(token for token, is_trained in zip(tokens, trained) if is_trained)
        for end in range(2, len(tokens)):
            # A single trained token is a label, after which nothing has to follow.
            if trained[end] or not (trained[end - 1] and trained[end - 2]):
                continue
            is_text = len(set(tokens[end:])) > 1 if mask is None else mask[end]
            if is_text:
                self._lasts[tokens[end - 1]] += 1
                self._nexts[tokens[end]] += 1


def _raises_next(gradient: Tensor, following: Tensor) -> bool:
    """Whether the loss is that of the next token, as against a masked one's or a teacher's whole distribution."""
    return not len(gradient) or bool(gradient.abs().argmax(1).eq(following).float().mean() > 0.8)
