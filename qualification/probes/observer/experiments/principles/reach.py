"""What one score depends on: the tokens before it, and those after it.

A backward pass is made from that score alone to the embedded tokens. Where a model is causal, later ones get zeros.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ... import tensors
from ...listener import Listener
from ...recorders.identity import Identity
from ...settings import PRINCIPLES
from .sources import Source, Sources

_MOST_CODES = 2000


@dataclass
class Reach:
    """As shares of the whole gradient's size. `Reach` in history/principles.py says more."""

    earlier: float
    later: float
    later_without_codes: float
    to_next: bool


def _is_code(output: Tensor, ids: Tensor) -> bool:
    """Whether it sums a row up without a place for each token, as an autoencoder's code does."""
    if output.dim() == 2:
        return len(output) in ids.shape
    if output.dim() != 3 or (output.shape[0], output.shape[2]) == ids.shape:
        return False
    sides = zip(sorted(output.shape[:2]), sorted(ids.shape))
    return any(size in ids.shape for size in output.shape[:2]) and any(abs(ours - its) > 1 for ours, its in sides)


def _shares(sizes: Tensor, row: int, place: int) -> tuple[float, float]:
    whole = float(sizes.norm()) or 1.0
    return float(sizes[row, :place].norm()) / whole, float(sizes[row, place + 1 :].norm()) / whole


class Reaches(Listener):
    def attach(self) -> None:
        self.is_probing = False
        self._blocks_codes = False
        self._codes = 0

    def is_wanted(self) -> bool:
        return PRINCIPLES in self.observer.settings.experiments

    def module_left(self, module: Any, inputs: Any, output: Any, depth: int) -> None:
        sources = self.observer.find(Sources).latest
        if not sources or self.observer.passes.in_backward or self._codes > _MOST_CODES:
            return
        for tensor in tensors.within(output):
            if type(tensor) is Tensor and tensor.grad_fn is not None and _is_code(tensor, sources[-1].ids):
                self._codes += 1
                tensor.register_hook(self._pass_code)

    def _pass_code(self, gradient: Tensor | None) -> Tensor | None:
        return torch.zeros_like(gradient) if self._blocks_codes and gradient is not None else None

    def backward_ended(self) -> None:
        self._codes = 0

    def can_probe(self, model: Any) -> bool:
        """A model that is split among ranks would wait for the others, or free what it still needs."""
        is_sharded = any(map(self.observer.models.is_sharded, model.parameters()))
        return not (is_sharded or self.observer.find(Identity).exchanges)

    @contextlib.contextmanager
    def _probing(self, blocks_codes: bool) -> Iterator[None]:
        self.is_probing, self._blocks_codes = True, blocks_codes
        try:
            yield
        finally:
            self.is_probing = self._blocks_codes = False

    def sizes(self, output: Tensor, direction: Tensor, source: Source, blocks_codes: bool = False) -> Tensor | None:
        """For each embedded token, the size of the gradient that reaches it."""
        try:
            with self._probing(blocks_codes):
                (gradient,) = torch.autograd.grad(output, source.handle, direction, retain_graph=True)
        except RuntimeError:  # A kernel of the program's may allow only one backward pass.
            return None
        return torch.as_tensor(gradient.double().norm(dim=-1)) if gradient.isfinite().all() else None

    def measure(
        self, output: Tensor, direction: Tensor, source: Source, at: tuple[int, int], time_axis: int | None
    ) -> Reach | None:
        """`direction` is zero but for the score `at` this place of the ids. Without an axis, that with context is taken."""
        sizes = self.sizes(output, direction, source)
        if sizes is None or not sizes.any():
            return None

        def along(axis: int, sizes: Tensor) -> tuple[float, float]:
            return _shares(sizes, *at) if axis else _shares(sizes.T, *at[::-1])

        axis = max((1, 0), key=lambda axis: sum(along(axis, sizes))) if time_axis is None else time_axis
        earlier, later = along(axis, sizes)
        blocked = self.sizes(output, direction, source, blocks_codes=True) if later and self._codes else None
        without_codes = later if blocked is None else along(axis, blocked)[1]
        return Reach(earlier, later, without_codes, to_next=time_axis is not None)
