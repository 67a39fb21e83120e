"""The gradient that reaches each row or token at the model's first layers, as a direction and a size.

If a row keeps its direction when the batch is regrouped, its loss does not depend on its neighbours.
"""

from __future__ import annotations

import base64
import functools
import hashlib
from dataclasses import dataclass
from typing import Any

import torch

from .. import tensors
from ..listener import Listener, guarded
from ..settings import TWIN

KEPT, PROJECTIONS, LAYERS, LEAST_WIDTH = 64, 8, 6, 4


@dataclass
class _Fields:
    directions: str


@functools.cache
def _axes(width: int, device: Any) -> Any:
    stream = hashlib.shake_256(b"directions").digest(width * PROJECTIONS)
    return (torch.tensor(list(stream), dtype=torch.float32, device=device).view(width, PROJECTIONS) - 127.5) / 74


def _chosen(marks: Any) -> Any:
    """By direction alone, so that another grouping of the same rows chooses the same."""
    return marks[marks[:, 0].topk(min(KEPT, len(marks))).indices]


class Directions(Listener):
    def attach(self) -> None:
        self._marks: dict[int, list[Any]] = {}
        """By the id of the layer. Several are watched, since some have no gradient at first, as in LoRA."""

    def is_wanted(self) -> bool:
        return TWIN in self.observer.settings.experiments

    def layer_computed(self, module: Any, output: Any) -> None:
        if type(output) is not torch.Tensor or output.grad_fn is None or not output.numel():
            return
        fits = output.dim() > 1 and output.shape[-1] >= LEAST_WIDTH
        if fits and (id(module) in self._marks or len(self._marks) < LAYERS):
            output.register_hook(functools.partial(self._take, self._marks.setdefault(id(module), [])))

    @guarded
    def _take(self, found: list[Any], gradient: Any) -> None:
        if gradient is not None:
            with torch.no_grad(), torch.autocast(gradient.device.type, enabled=False):
                rows = gradient.reshape(-1, gradient.shape[-1]).float()
                sizes = rows.norm(dim=1, keepdim=True)
                live = sizes[:, 0] > 0
                marks = (rows[live] / sizes[live]) @ _axes(rows.shape[1], rows.device)
                found.append(_chosen(torch.cat([marks, sizes[live]], 1)).cpu())  # Replicas are on several devices.

    def describe_window(self) -> _Fields:
        by_layer = (torch.cat(found) for found in self._marks.values() if found)
        marks = next((marks for marks in by_layer if len(marks)), None)
        for found in self._marks.values():
            found.clear()
        return _Fields("" if marks is None else base64.b64encode(tensors.raw(_chosen(marks).flatten())).decode())
