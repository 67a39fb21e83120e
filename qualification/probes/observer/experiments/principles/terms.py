"""The terms that a loss adds up: the places in its graph where many values become one, and the weight of each."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor

_MEAN = 1
"""torch's number for that reduction."""
_MOST_NODES = 500
SQUARED, ABSOLUTE, CLASSES, BINARY = "squared", "absolute", "classes", "binary"
_ERRORS = {
    "MseLoss": SQUARED,
    "SmoothL1Loss": SQUARED,
    "HuberLoss": SQUARED,
    "NllLoss": CLASSES,
    "NllLoss2D": CLASSES,
    "BinaryCrossEntropy": BINARY,
    "BinaryCrossEntropyWithLogits": BINARY,
}


@dataclass
class Term:
    """`Term` in history/principles.py says what each means."""

    is_mean: bool
    is_error: bool
    chance: float = 0.0
    weight: float = 0.0
    rows: int = 0


def _kind(node: Any) -> str:
    return str(type(node).__name__.partition("Backward")[0])


def _inputs(node: Any) -> list[tuple[Any, int]]:
    """The nodes that feed it, each with the count of its values."""
    edges = (edge for edge in node.next_functions if edge[0] is not None)
    return [(source, math.prod(source._input_metadata[number].shape)) for source, number in edges]


def _reductions(loss: Tensor) -> Iterator[Any]:
    waiting, seen = [loss.grad_fn], set[Any]()
    while waiting and len(seen) < _MOST_NODES:
        node = waiting.pop()
        if node in seen:
            continue
        seen.add(node)
        inputs = _inputs(node)
        if _kind(node) in _ERRORS or any(values > 1 for _, values in inputs):
            yield node
        else:
            waiting += [source for source, _ in inputs]


def _error(node: Any) -> str:
    """The kind of distance to fixed targets that it is, if it is one."""
    if _kind(node) in _ERRORS:
        return _ERRORS[_kind(node)]
    if _kind(node) not in ("Mean", "Sum"):
        return ""
    size = node.next_functions[0][0]
    if _kind(size) in ("Mean", "Sum") or _kind(size) in _ERRORS:
        return _error(size)
    is_square = _kind(size) == "Pow" and getattr(size, "_saved_exponent", None) == 2
    if not (is_square or _kind(size) == "Abs"):
        return ""
    difference = size.next_functions[0][0]
    if _kind(difference) != "Sub" or len(_inputs(difference)) != 1:
        return ""
    return SQUARED if is_square else ABSOLUTE


def _chance(error: str, output: Tensor | None) -> float:
    """About the least error that a model can have which has learnt nothing of its targets."""
    if error == BINARY:
        return math.log(2)
    if not error or output is None or output.numel() < 2:
        return 0.0
    if error == CLASSES:
        return math.log(output.shape[-1])
    spread = float(output.float().std().nan_to_num(0, 0))
    return spread**2 / 2 if error == SQUARED else spread / 2


def _weigh(term: Term, to_inputs: Any, to_output: Any) -> None:
    reached = next((gradient for gradient in to_inputs if gradient is not None), None)
    if to_output[0] is not None and to_output[0].numel() == 1 and reached is not None:
        term.weight = float(to_output[0].nan_to_num(0, 0, 0))
        term.rows = len(reached) if reached.dim() else 1


def watch(loss: Tensor, output: Tensor | None) -> list[Term]:
    """The backward pass from `loss` fills in their weights. `output` is the model's."""
    if not hasattr(loss.grad_fn, "_input_metadata"):
        return []
    terms = []
    for node in _reductions(loss):
        error = _error(node)
        is_mean = _kind(node) == "Mean" or getattr(node, "_saved_reduction", None) == _MEAN
        terms.append(Term(is_mean, bool(error), _chance(error, output)))
        node.register_hook(functools.partial(_weigh, terms[-1]))
    return terms
