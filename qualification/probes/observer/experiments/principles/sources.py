"""The token ids that were embedded since the last backward pass, each with a handle on what it was turned into."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ... import tensors
from ...listener import Listener
from ...patching import Hook
from ...settings import PRINCIPLES
from ...tokens import Pass, are_words

_KEPT = 4


@dataclass(eq=False)
class Source:
    ids: Tensor
    table: Any
    handle: Tensor
    """Zeros that were added to the embedded tokens, so that a gradient can be asked for even if the table is frozen."""
    mask: Tensor | None = None


class Sources(Listener):
    def attach(self) -> None:
        self.latest: collections.deque[Source] = collections.deque(maxlen=_KEPT)
        self._ids: Tensor | None = None

    def is_wanted(self) -> bool:
        return PRINCIPLES in self.observer.settings.experiments

    def check_hooks(self) -> Iterator[Hook]:
        yield Hook("torch:compile", self._compile)
        yield Hook("torch.utils.checkpoint:CheckpointFunction.apply", self._keep_activations, optional=True)

    def _compile(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        """The program gets the wrapper that it expects, and that runs its code as it stands."""
        if hasattr(torch.compiler, "set_stance"):
            stance = torch.compiler.set_stance("force_eager")
            self.observer.patches.on_undo(lambda: stance.__exit__(None, None, None))
        return original(*arguments, **named)

    def _keep_activations(self, _: Any, __: Any, function: Callable[..., Any], ___: Any, /, *arguments: Any) -> Any:
        """The older kind of activation checkpointing allows no second backward pass."""
        return function(*arguments)

    def module_left(self, module: Any, inputs: Any, output: Any, depth: int) -> None:
        self._ids = None
        if isinstance(module, torch.nn.Embedding) and type(output) is Tensor and torch.is_grad_enabled():
            ids = next(tensors.within(inputs), None)
            if type(ids) is Tensor and ids.dim() == 2 and ids.numel() and are_words(module, ids):
                self._ids = ids

    def change_result(self, module: Any, output: Any, depth: int) -> Any:
        if self._ids is None:
            return output
        # A teacher that is wholly frozen must not begin to need gradients.
        if not any(weight.requires_grad for weight in self.observer.passes.outermost.parameters()):
            return output
        self.latest.append(Source(self._ids, module, torch.zeros_like(output, requires_grad=True)))
        return output + self.latest[-1].handle

    def tokens_trained(self, seen: Pass) -> None:
        for source in self.latest:
            if source.ids is seen.ids:
                source.mask = seen.mask

    def backward_ended(self) -> None:
        self.latest.clear()
