"""Runs the model again on a batch that it has just trained on: a row without its padding, or beside another neighbour."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as modules

from . import journal, parallel, tensors, tokens

MAX_ROWS, MAX_PROBES = 3, 4
# These would wait for the other ranks.
_WRAPPERS = {"DistributedDataParallel", "DeepSpeedEngine", "DataParallel", "OptimizedModule"}
_probes = [0]


def _mapped(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A model may have put its outputs into the dictionary that it was given."""
    if isinstance(value, Mapping):
        return {key: _mapped(own, change) for key, own in value.items() if not getattr(own, "requires_grad", False)}
    if type(value) in (list, tuple):
        return type(value)(_mapped(own, change) for own in value)
    return change(value) if isinstance(value, Tensor) else value


def _run(
    seen: tokens.Pass, module: Any, inputs: Any, change: Callable[[Tensor], Tensor]
) -> tuple[Tensor | None, list[Tensor]]:
    """The last output that has a place for each token, and the model's own outputs that have one for each row."""
    given = _mapped(inputs, change)
    arguments, named = given[0], given[1] if given[1:] else {}
    last: dict[str, Any] = {}

    def note(part: Any, given: Any, output: Any) -> None:
        if part is seen.embedding:
            last.setdefault("shape", output.shape[:2])
        elif isinstance(output, Tensor) and part._parameters:
            last["width"] = output.shape[-1]
            last.update({"scores": output} if output.dim() == 3 and output.shape[:2] == last.get("shape") else {})

    with torch.no_grad(), modules.register_module_forward_hook(note):
        output = module(*arguments, **named)
    # A model that is asked for its last few tokens gives something of the same shape.
    counts = {own + step for own in named.values() if type(own) is int for step in (-1, 0, 1)}
    pooled = [own for own in tensors.within(output) if own.is_floating_point() and own.dim() in (1, 2)]
    widths = {last.get("width")} - counts
    return last.get("scores"), [own for own in pooled if (own.shape[1] if own.dim() == 2 else 1) in widths]


def _gap(ours: Tensor, theirs: Tensor) -> float:
    return min(float(((ours.double() - theirs).norm() / ours.double().norm().clamp(min=1e-30)).nan_to_num(1e9)), 1e9)


def _unpadded(seen: tokens.Pass, module: Any, inputs: Any) -> list[dict[str, Any]]:
    mask: Any = seen.mask
    scores, pooled = _run(seen, module, inputs, lambda own: own)
    found = []
    for row in (~mask).sum(1).topk(min(MAX_ROWS, int((~mask).any(1).sum()))).indices.tolist():
        start = int(mask[row].int().argmax())
        span = slice(start, start + int(mask[row].sum()))

        def alone(own: Tensor, row: int = row, span: slice = span) -> Tensor:
            if own.shape[:2] == mask.shape:
                return own[row : row + 1, span].contiguous()
            return own[row : row + 1] if own.shape[:1] == mask.shape[:1] else own

        own_scores, own_pooled = _run(seen, module, inputs, alone)
        pairs = [(b[0], a[row]) for a, b in zip(pooled, own_pooled) if b.shape == (1, *a.shape[1:]) and len(a) > row]
        pairs += [] if scores is None or own_scores is None else [(own_scores[0], scores[row, span])]
        if pairs:
            found.append({"kind": "left" if start else "right", "gap": max(_gap(*pair) for pair in pairs)})
    return found


def _other_neighbour(seen: tokens.Pass, module: Any, inputs: Any) -> list[dict[str, Any]]:
    row, (first, second, *rest) = next((row, starts) for row, starts in enumerate(seen.starts) if starts[1:])
    span, other = slice(second, rest[0] if rest else second + 2), seen.ids.clone()
    other[row, first:second] = other[row, second + 1]

    def replaced(own: Tensor) -> Tensor:
        return other if own.shape == other.shape and own.dtype == other.dtype and own.equal(seen.ids) else own

    (before, _), (after, _) = (_run(seen, module, inputs, change) for change in (lambda own: own, replaced))
    if before is None or after is None or before[row, first:second].equal(after[row, first:second]):
        return []
    return [{"kind": "packed", "gap": _gap(before[row, span], after[row, span])}]


def probe(seen: tokens.Pass, precision: float) -> None:
    if _probes[0] >= MAX_PROBES or seen.two_sided or any(map(parallel.is_sharded, seen.root.parameters())):
        return
    tests = [_unpadded] * (seen.mask is not None) + [_other_neighbour] * any(starts[1:] for starts in seen.starts)
    _probes[0] += bool(tests)
    for test in tests:
        for _, (module, inputs) in sorted(seen.calls.items()):
            found = []
            # A model may refuse such a batch. Then a part of it is tried.
            with contextlib.suppress(Exception), torch.random.fork_rng(devices=[]):
                if not _WRAPPERS & {kind.__name__ for kind in type(module).__mro__}:
                    twice = [_run(seen, module, inputs, lambda own: own)[0] for _ in range(2)]
                    steady = twice[0] is not None and twice[1] is not None and _gap(*twice) <= precision  # type: ignore[arg-type]
                    found = test(seen, module, inputs) if steady else []
            for own in found:
                journal.write("padding", **own, masked=seen.given_mask is not None, precision=precision)
            if found:
                break
