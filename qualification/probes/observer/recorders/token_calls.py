"""Follows each run of a model over token ids, from its table of words to its scores or its values.

A call is known by its site: the lines of the program that made it. That is the same in every run and on every rank,
and it tells a reference from the old policy without any name.
"""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import sites
from ..listener import Listener
from ..models import is_layer
from ..tokens import spans_vocabulary, table_size
from .gradient_marks import can_apply
from .sampling import Sampling

_CLOCK_FOLDER = "clock"
_FEW_PARTS = 3


class Output(NamedTuple):
    """One that has a vector for each of the call's last positions."""

    number: int
    """Among those of its call."""
    module: Any
    tensor: Tensor
    head: Any = None
    """If these are hidden states, the layer that a fused loss is going to apply to them."""


@dataclass
class TokenCall:
    ids: Tensor
    embedding: Any
    site: str
    layers: list[Any] = field(default_factory=list)
    small_modules: list[Any] = field(default_factory=list)
    """Those that hold a few layers, as an adapter does."""
    outputs: int = 0
    scores: Output | None = None
    hidden: Output | None = None
    has_values: bool = False
    notes: dict[Any, Any] = field(default_factory=dict)
    """For what a listener has to keep as long as the call lasts."""


class _Thread(threading.local):
    call: TokenCall | None = None


def _is_table(module: Any) -> bool:
    return isinstance(module, torch.nn.Embedding)


class TokenCalls(Listener):
    def attach(self) -> None:
        self._thread = _Thread()
        self._sampling = self.observer.find(Sampling)
        self._models: dict[str, list[int]] = {}
        """By their lines, the ids of the tables of words that were called from there."""
        self._widths: set[int] = set()
        self._trains_scores = False

    def is_wanted(self) -> bool:
        return self.observer.settings.learn or self.observer.settings.trial is not None

    @property
    def current(self) -> TokenCall | None:
        return self._thread.call

    @property
    def follows_draws(self) -> bool:
        return bool(self._widths)

    def clock(self) -> int:
        """The updates that the policy has had, in whichever process it is trained."""
        try:
            return max(map(int, os.listdir(os.path.join(self.observer.journal.folder, _CLOCK_FOLDER))), default=0)
        except FileNotFoundError:
            return 0

    def window_closed(self) -> None:
        self._thread.call = None
        if self._trains_scores and self._widths:
            os.makedirs(
                os.path.join(self.observer.journal.folder, _CLOCK_FOLDER, str(self.observer.updates.done)),
                exist_ok=True,
            )

    def backward_started(self, losses: Any) -> None:
        self._thread.call = None

    def _begin(self, ids: Tensor, embedding: Any) -> None:
        lines = sites.current()
        models = self._models.setdefault(lines, [])
        if id(embedding) not in models:
            models.append(id(embedding))
        self._thread.call = TokenCall(ids, embedding, f"{lines}-{models.index(id(embedding))}", [embedding])
        self._widths = self._widths or self._sampling.widths()

    def change_result(self, module: Any, output: Any, depth: int) -> Any:
        seen, call = self.observer.passes.seen, self._thread.call
        if module is seen.embedding and not (call and call.ids is seen.ids and len(call.layers) == 1):
            # In a model whose parts are called one by one, the table of positions looks like the start of a pass.
            if not (call and module is not call.embedding and all(map(_is_table, call.layers))):
                self._begin(seen.ids, module)
            return output
        if not call:
            return output
        if is_layer(module):
            call.layers.append(module)
        if len(module._modules) <= _FEW_PARTS:
            call.small_modules.append(module)
        if self._is_by_position(call, output):
            call.outputs += 1
            for listener in self.observer.hearing(Listener.change_positions):
                output = listener.change_positions(call, Output(call.outputs, module, output))
            self._note(call, Output(call.outputs, module, output))
        if not depth:
            self._tell(call)
        return output

    def _is_by_position(self, call: TokenCall, output: Any) -> bool:
        if type(output) is not Tensor or output.dim() != 3 or not output.is_floating_point():
            return False
        return len(output) == len(call.ids) and 0 < output.shape[1] <= call.ids.shape[1]

    def _are_scores(self, call: TokenCall, output: Output) -> bool:
        words, hidden_width = table_size(call.embedding)
        width = output.tensor.shape[2]
        if not spans_vocabulary(width, call.embedding, self._widths or {words}):
            return False
        # A small model's hidden states may be as wide.
        return width != hidden_width or isinstance(output.module, torch.nn.Linear)

    def _note(self, call: TokenCall, output: Output) -> None:
        is_whole = output.tensor.shape[1] == call.ids.shape[1]
        if self._are_scores(call, output):
            call.scores = output
        elif is_layer(output.module) and is_whole and output.tensor.shape[2] == 1:
            call.has_values = True
            for listener in self.observer.hearing(Listener.values_given):
                listener.values_given(call, output)
        elif is_layer(output.module) and is_whole:
            call.hidden = output

    def head_for(self, call: TokenCall, hidden: Output) -> Any:
        """The layer that is yet to turn these states into scores, if there is one."""
        root = self.observer.passes.outermost
        heads = [sampler.head for sampler in self._sampling.samplers.values() if sampler.trunk in (hidden.module, root)]
        heads = heads or [module for module in root.modules() if isinstance(module, torch.nn.Linear)][-1:]
        for head in heads:
            if can_apply(head) and head.in_features == hidden.tensor.shape[2] and head not in call.layers:
                return head if head.out_features in (self._widths or {table_size(call.embedding)[0]}) else None
        return None

    def _tell(self, call: TokenCall) -> None:
        scores, hidden = call.scores, call.hidden
        call.scores = call.hidden = None
        if scores and hidden and hidden.number > scores.number and not call.has_values:  # It was an inner layer's.
            scores = None
        if not scores and hidden and not call.has_values and (head := self.head_for(call, hidden)):
            scores = hidden._replace(head=head)
        if scores:
            self._trains_scores |= scores.tensor.requires_grad
            for listener in self.observer.hearing(Listener.scores_given):
                listener.scores_given(call, scores)
