"""Runs the model again on a batch that it has just trained on: a row without its padding, or beside another neighbour."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.modules import module as modules

from .. import tensors
from ..events import Event
from ..listener import Listener
from ..models import is_layer
from ..recorders.identity import Identity
from ..recorders.layers import Layers
from ..settings import PADDING
from ..tokens import Pass
from . import lockstep

MAX_ROWS, MAX_BATCHES = 3, 4
Change = Callable[[Tensor], Tensor]
Test = Callable[[Pass, Any, Any], list[tuple[str, float]]]


@dataclass
class PaddingGap(Event):
    event = "padding"
    kind: str
    gap: float
    masked: bool
    precision: float


class _Outputs(NamedTuple):
    scores: Tensor | None
    """The last output that has a place for each token."""
    pooled: list[Tensor]
    """The model's results that have one for each row."""


def _mapped(value: Any, change: Change) -> Any:
    """A model may have put its outputs into the dictionary that it was given. Those are left out."""
    if isinstance(value, Mapping):
        return {key: _mapped(item, change) for key, item in value.items() if not getattr(item, "requires_grad", False)}
    if type(value) in (list, tuple):
        return type(value)(_mapped(item, change) for item in value)
    return change(value) if isinstance(value, Tensor) else value


def _run(seen: Pass, module: Any, inputs: Any, change: Change = lambda given: given) -> _Outputs:
    changed = _mapped(inputs, change)
    arguments, named = changed[0], changed[1] if changed[1:] else {}
    last: dict[str, Any] = {}

    def note(part: Any, _: Any, output: Any) -> None:
        if part is seen.embedding:
            last.setdefault("shape", output.shape[:2])
        elif isinstance(output, Tensor) and is_layer(part):
            last["width"] = output.shape[-1]
            if output.dim() == 3 and output.shape[:2] == last.get("shape"):
                last["scores"] = output

    with torch.no_grad(), modules.register_module_forward_hook(note):
        output = module(*arguments, **named)
    # A model that is asked for its last few tokens gives something of the same shape.
    counts = {count + step for count in named.values() if type(count) is int for step in (-1, 0, 1)}
    widths = {last.get("width")} - counts
    flat = [result for result in tensors.within(output) if result.is_floating_point() and result.dim() in (1, 2)]
    pooled = [result for result in flat if (result.shape[1] if result.dim() == 2 else 1) in widths]
    return _Outputs(last.get("scores"), pooled)


def _gap(one: Tensor, other: Tensor) -> float:
    return min(float(((one.double() - other).norm() / one.double().norm().clamp(min=1e-30)).nan_to_num(1e9)), 1e9)


def _repeats(seen: Pass, module: Any, inputs: Any, precision: float) -> bool:
    first, second = _run(seen, module, inputs).scores, _run(seen, module, inputs).scores
    return first is not None and second is not None and _gap(first, second) <= precision


def _one_row(mask: Tensor, row: int, span: slice, given: Tensor) -> Tensor:
    if given.shape[:2] == mask.shape:
        return given[row : row + 1, span].contiguous()
    return given[row : row + 1] if given.shape[:1] == mask.shape[:1] else given


def _without_padding(seen: Pass, module: Any, inputs: Any) -> list[tuple[str, float]]:
    mask: Any = seen.mask
    together, found = _run(seen, module, inputs), []
    for row in (~mask).sum(1).topk(min(MAX_ROWS, int((~mask).any(1).sum()))).indices.tolist():
        start = int(mask[row].int().argmax())
        span = slice(start, start + int(mask[row].sum()))
        alone = _run(seen, module, inputs, functools.partial(_one_row, mask, row, span))
        gaps = [
            _gap(of_row[0], of_batch[row])
            for of_batch, of_row in zip(together.pooled, alone.pooled)
            if of_row.shape == (1, *of_batch.shape[1:]) and len(of_batch) > row
        ]
        if together.scores is not None and alone.scores is not None:
            gaps.append(_gap(alone.scores[0], together.scores[row, span]))
        if gaps:
            found.append(("left" if start else "right", max(gaps)))
    return found


def _with_other_neighbour(seen: Pass, module: Any, inputs: Any) -> list[tuple[str, float]]:
    row, (first, second, *rest) = next((row, starts) for row, starts in enumerate(seen.starts) if starts[1:])
    span, other = slice(second, rest[0] if rest else second + 2), seen.ids.clone()
    other[row, first:second] = other[row, second + 1]

    def replaced(given: Tensor) -> Tensor:
        return other if given.shape == other.shape and given.dtype == other.dtype and given.equal(seen.ids) else given

    before, after = _run(seen, module, inputs).scores, _run(seen, module, inputs, replaced).scores
    if before is None or after is None or before[row, first:second].equal(after[row, first:second]):
        return []
    return [("packed", _gap(before[row, span], after[row, span]))]


def _tests_for(seen: Pass) -> list[Test]:
    tests: list[Test] = [_without_padding] if seen.mask is not None else []
    return [*tests, _with_other_neighbour] if seen.is_packed else tests


class Padding(Listener):
    _batches = 0
    _precision = 0.0
    """That of the last update, which the recorder has forgotten when its window is closed."""
    _of_shards: tuple[Pass, Any] | None = None
    """A pass of a sharded model in this update, and the type that autocast then had, if it was on."""

    def is_wanted(self) -> bool:
        return PADDING in self.observer.settings.experiments

    def tokens_trained(self, seen: Pass) -> None:
        if seen.two_sided or not seen.can_be_repeated or self.observer.find(Layers).so_far.batch_statistics:
            return
        if not any(map(self.observer.models.is_sharded, seen.root.parameters())):
            if self._batches < MAX_BATCHES:
                self._batches += bool(_tests_for(seen))
                self._test(seen, self._calls(seen))
        elif not self._of_shards or not _tests_for(self._of_shards[0]):
            kind = seen.ids.device.type
            self._of_shards = seen, torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None

    def describe_window(self) -> None:
        self._precision = self.observer.find(Layers).so_far.precision

    def window_closed(self) -> None:
        """A sharded model cannot be run between a forward pass and its backward pass, nor by one rank alone."""
        if not self._of_shards or self.observer.find(Identity).exchanges:  # Other stages would not come here.
            return
        (seen, dtype), self._of_shards = self._of_shards, None
        if not (calls := lockstep.whole_calls(seen.root, self._calls(seen))):
            return
        with torch.autocast(seen.ids.device.type, dtype, enabled=dtype is not None):
            self._test(seen, [(lockstep.announced(module, seen.ids.device), inputs) for module, inputs in calls])
            with self.observer.passes.hidden():
                lockstep.serve_others(functools.partial(_run, seen, *calls[-1]), seen.ids.device)

    def _calls(self, seen: Pass) -> list[tuple[Any, Any]]:
        """Outermost first, without the wrappers that would wait for the other ranks."""
        wrappers = {name for integration in self.observer.integrations for name in integration.wrappers}
        calls = (call for _, call in sorted(seen.calls.items()))
        return [call for call in calls if not wrappers & {kind.__name__ for kind in type(call[0]).__mro__}]

    def _test(self, seen: Pass, calls: list[tuple[Any, Any]]) -> None:
        precision = self.observer.find(Layers).so_far.precision or self._precision
        for test in _tests_for(seen):
            for kind, gap in self._try(test, seen, calls, precision):
                self.observer.journal.write(PaddingGap(kind, gap, seen.given_mask is not None, precision))

    def _try(self, test: Test, seen: Pass, calls: list[tuple[Any, Any]], precision: float) -> list[tuple[str, float]]:
        """A model may refuse such a batch. Then a part of it is tried."""
        for module, inputs in calls:
            with contextlib.suppress(Exception), self.observer.passes.hidden(), torch.random.fork_rng(devices=[]):
                if _repeats(seen, module, inputs, precision) and (found := test(seen, module, inputs)):
                    return found
        return []
