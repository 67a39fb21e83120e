"""The gradient that reaches each row or token at the model's first layers, as a direction and a size.

If a row keeps its direction when the batch is regrouped, its loss does not depend on its neighbours.
"""

from __future__ import annotations

import base64
import functools
import hashlib
from typing import Any

import torch

from . import journal, tensors

KEPT, PROJECTIONS, LAYERS, LEAST_WIDTH = 64, 8, 6, 4
_layers: dict[int, list[Any]] = {}
"""Some have no gradient at first, as in LoRA."""


@functools.cache
def _axes(width: int, device: Any) -> Any:
    stream = hashlib.shake_256(b"directions").digest(width * PROJECTIONS)
    return (torch.tensor(list(stream), dtype=torch.float32, device=device).view(width, PROJECTIONS) - 127.5) / 74


def _chosen(marks: Any) -> Any:
    """By direction alone, so that another grouping of the same rows chooses the same."""
    return marks[marks[:, 0].topk(min(KEPT, len(marks))).indices]


@journal.guarded
def _take(found: list[Any], gradient: Any) -> None:
    if gradient is not None:
        with torch.no_grad(), torch.autocast(gradient.device.type, enabled=False):
            rows = gradient.reshape(-1, gradient.shape[-1]).float()
            sizes = rows.norm(dim=1, keepdim=True)
            live = sizes[:, 0] > 0
            marks = (rows[live] / sizes[live]) @ _axes(rows.shape[1], rows.device)
            found.append(_chosen(torch.cat([marks, sizes[live]], 1)))


def watch(module: Any, output: Any) -> None:
    fits = output.grad_fn is not None and output.dim() > 1 and output.shape[-1] >= LEAST_WIDTH and output.numel()
    if fits and (id(module) in _layers or len(_layers) < LAYERS):
        output.register_hook(functools.partial(_take, _layers.setdefault(id(module), [])))


def of_window() -> str:
    marks = next((own for own in (torch.cat(found) for found in _layers.values() if found) if len(own)), None)
    for found in _layers.values():
        found.clear()
    return "" if marks is None else base64.b64encode(tensors.raw(_chosen(marks).flatten())).decode()
