"""The rows of tokens that this process trains on, once any process of the run has drawn tokens.

It says which tokens got a gradient, and what the model made of them. The judge joins them to the draws.
"""

from __future__ import annotations

import functools
import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import tensors
from ..events import Event
from ..listener import Listener, guarded
from ..models import is_layer
from ..tokens import Layout, Pass, spans_vocabulary, table_size
from ..updates import Step
from .gradient_marks import (
    HIDDEN,
    OF_ANOTHER_TOKEN,
    TOUCHED,
    UNTRAINED,
    FusedRow,
    ScoredRow,
    Slopes,
    Thermometer,
    Trained,
    can_apply,
)
from .model_calls import ModelCall
from .sampling import Sampling


@dataclass
class _Sequence:
    tokens: list[int]
    marks: str
    logprobs: list[float]
    """For each mark that is not `UNTRAINED`."""


@dataclass
class TrainedTokens(Event):
    event = "trained_tokens"
    began: int
    ended: int
    last_step: int
    vocabulary: int
    outputs: int
    masked: bool
    has_gradients: bool
    samplers: list[int]
    rows: list[_Sequence]
    layouts: list[Layout]


@dataclass
class _Fields:
    slopes: Slopes | None
    follows_draws: bool
    """Some process of the run had drawn before this update."""


@dataclass
class _Pending:
    """A call with gradients that further parts of the model may still go on with."""

    call: ModelCall
    began: int
    outputs: int
    """The width of its latest layer."""
    hook: Any = None
    has_scores: bool = False


def _sequence(tokens: list[int], trained: dict[int, Trained]) -> _Sequence:
    """`trained` is by the place of the token that is predicted, which may be one past the end."""
    last = max(trained, default=0)
    if last and tokens[last : last + 1] != [trained[last].token] and len(set(tokens[last:])) <= 1:
        tokens = [*tokens[:last], trained[last].token]  # The last target was left out of the inputs.
    marks, logprobs = [UNTRAINED] * len(tokens), []
    for place, (token, mark, logprob) in sorted(trained.items()):
        marks[place] = mark if token == tokens[place] else OF_ANOTHER_TOKEN.get(mark, mark)
        logprobs.append(logprob)
    return _Sequence(tokens, "".join(marks), logprobs)


def _sequences(ids: list[int], starts: list[int], trained: dict[int, Trained]) -> list[_Sequence]:
    """`trained` is by the position of the scores in the row."""
    sequences = []
    for start, end in zip(starts, (*starts[1:], len(ids))):
        places = {position + 1 - start: found for position, found in trained.items() if start <= position < end}
        # Past the end there is no next token, so only a gradient that shows its own token counts.
        if end - start in places and places[end - start].mark in (TOUCHED, HIDDEN):
            del places[end - start]
        elif end - start in places:
            places[end - start] = places[end - start]._replace(logprob=float("nan"))
        sequences.append(_sequence(ids[start:end], places))
    return sequences


class Scoring(Listener):
    def attach(self) -> None:
        self._sampling = self.observer.find(Sampling)
        self._widths: set[int] = set()
        self._began = 0
        self._pending: _Pending | None = None
        self._thermometer = Thermometer()
        self._last_steps: dict[int, int] = {}
        """By the id of a module, when a step last changed it."""

    def is_wanted(self) -> bool:
        """A run of the ledger reads the same gradients more closely."""
        return self.observer.settings.trial is None

    def training_pass_started(self, module: Any, arguments: Any) -> None:
        self._widths, self._began = self._sampling.widths(), time.time_ns()
        self.observer.passes.keeps_trained_outputs = bool(self._widths)

    def tokens_trained(self, seen: Pass) -> None:
        if self._pending and self._pending.call.includes(seen):
            return
        self._close()
        if not self._widths:
            return
        layers = [output for module, output in seen.outputs if is_layer(module) and output.dim()]
        self._pending = pending = _Pending(ModelCall(seen), self._began, layers[-1].shape[-1] if layers else 0)
        for module, output in reversed(seen.outputs):
            if self._are_scores(pending.call, module, output):
                return self._watch(pending, output)
            if is_layer(module) and pending.outputs != 1:  # Only a value head is called after the scores.
                break
        for module, output in reversed(seen.outputs):
            if head := self._fused_head(pending.call, module, output):
                return self._watch(pending, output, head)
        if layers and (head := self._idle_head(seen, layers[-1])):
            self._watch(pending, layers[-1], head)

    def module_left(self, module: Any, inputs: Any, output: Any, depth: int) -> None:
        pending, passes = self._pending, self.observer.passes
        if depth or not pending or pending.has_scores or passes.in_backward or passes.has_embedded_tokens:
            return
        if not torch.is_grad_enabled() or not pending.call.goes_on_with(module, output):
            return
        if next(module.parameters(), None) is not None:
            pending.outputs = output.shape[-1]
        is_whole = output.dim() == 3 and output.shape[1] == pending.call.ids.shape[1]
        # A head that is applied to a row piece by piece is watched at its input, as a fused one is.
        if self._are_scores(pending.call, module, output) and is_whole:
            self._watch(pending, output)
        elif head := self._fused_head(pending.call, module, output):
            self._watch(pending, output, head)

    def backward_started(self, losses: Any) -> None:
        self._close()

    def _close(self) -> None:
        pending, self._pending = self._pending, None
        if pending and not pending.hook:
            rows = [_sequence(ids, {}) for ids in pending.call.ids.tolist()]
            self._write(pending, rows, pending.began)

    def _are_scores(self, call: ModelCall, module: Any, output: Tensor) -> bool:
        if output.dim() != 3 or module is call.embedding:
            return False
        if not spans_vocabulary(output.shape[2], call.embedding, self._widths):
            return False
        if output.shape[2] == table_size(call.embedding)[1]:  # A small model's hidden states may be as wide.
            heads = [type(sampler.head) for sampler in self._sampling.samplers.values()]
            if type(module) not in (heads or [torch.nn.Linear]):
                return False
        return len(output) == len(call.ids) and 0 < output.shape[1] <= call.ids.shape[1]

    def _fused_head(self, call: ModelCall, module: Any, output: Tensor) -> Any:
        """The head that is yet to be applied to this output, as a sampler of this process has shown."""
        for sampler in self._sampling.samplers.values():
            head = sampler.head
            if module is sampler.trunk and can_apply(head) and output.shape == (*call.ids.shape, head.in_features):
                return head
        return None

    def _idle_head(self, seen: Pass, hidden: Tensor) -> Any:
        """Where another model samples: this one's last layer, if that fits the vocabulary and the pass left it out."""
        linear = [module for module in seen.root.modules() if isinstance(module, torch.nn.Linear)]
        if not linear or any(module is linear[-1] for module, _ in seen.outputs):
            return None
        head = linear[-1]
        fits = head.out_features in self._widths and hidden.shape == (*seen.ids.shape, head.in_features)
        return head if fits and can_apply(head) else None

    def _watch(self, pending: _Pending, output: Tensor, head: Any = None) -> None:
        if not output.requires_grad or tensors.local(output[:0]) is None:
            return
        following = pending.call.ids.roll(-1, 1)[:, -output.shape[1] :].to(output.device).long()
        with torch.no_grad():
            pairs = zip(output.detach(), following)
            rows = [FusedRow(*pair, head) if head else ScoredRow(*pair) for pair in pairs]
        if pending.hook:
            pending.hook.remove()
        pending.has_scores = head is None
        pending.hook = output.register_hook(functools.partial(self._read, pending, rows))

    @guarded
    @torch.no_grad()
    def _read(self, pending: _Pending, rows: list[Any], gradient: Tensor | None) -> None:
        if gradient is None:
            return
        call, sequences = pending.call, []
        skipped = call.ids.shape[1] - gradient.shape[1]  # The model may give scores for the last positions only.
        for ids, starts, row, of_row in zip(call.ids.tolist(), call.starts, rows, gradient):
            trained = {position + skipped: found for position, found in row.read(of_row, self._thermometer).items()}
            sequences += _sequences(ids, starts, trained)
        self._write(pending, sequences, time.time_ns())

    def _write(self, pending: _Pending, rows: list[_Sequence], ended: int) -> None:
        call, modules = pending.call, pending.call.modules()
        samplers = [
            sampler
            for sampler in self._sampling.samplers.values()
            if sampler.embedding is call.embedding and (id(sampler.head) in modules or id(sampler.trunk) in modules)
        ]
        for sampler in samplers:
            sampler.is_trained = True
        event = TrainedTokens(
            began=pending.began,
            ended=ended,
            last_step=max((self._last_steps.get(module, 0) for module in modules), default=0),
            vocabulary=table_size(call.embedding)[0],
            outputs=pending.outputs,
            masked=call.is_masked,
            has_gradients=pending.hook is not None,
            samplers=[sampler.number for sampler in samplers],
            rows=rows,
            layouts=call.layouts() if pending.hook else [],
        )
        self.observer.journal.write(event)

    def describe_window(self) -> _Fields:
        thermometer, self._thermometer = self._thermometer, Thermometer()
        return _Fields(thermometer.read(), bool(self._sampling.widths()))

    def step_taken(self, step: Step) -> None:
        self._last_steps.update(dict.fromkeys((id(slot.owner()) for slot in step.stepped.values()), time.time_ns()))
