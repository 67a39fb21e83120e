"""Finds the outputs that a backward pass trains as scores, and reads their targets and weights from the gradient."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import tensors
from ...listener import Listener, guarded
from ...patching import Hook, before
from ...settings import PRINCIPLES
from . import cross_entropy, targets
from .cross_entropy import Fit
from .reach import Reach, Reaches
from .sources import Source, Sources
from .targets import UNTRAINED, Targets

_OF_A_CALL, _OF_A_BACKWARD = 5, 40
_FITTED_VALUES, _FEWEST_FITTED = 1 << 21, 32
_PROBED_UPDATES = 4


@dataclass
class Prediction:
    """`Prediction` in history/principles.py says what each means."""

    count: int
    rows: int
    are_tokens: bool
    is_hard: bool
    weights: tuple[float, float, float]
    loss: float
    chance: float
    targets: Targets | None = None
    reaches: list[Reach] = field(default_factory=list)


class _Output(NamedTuple):
    tensor: Tensor
    model: Any
    sources: tuple[Source, ...]


class _Match(NamedTuple):
    counts: Targets
    source: Source
    time_axis: int
    positions: Tensor
    """In the shape of the ids, the number of each one's vector in the output."""


def _classes_last(tensor: Tensor, output: _Output) -> Tensor:
    """A convolution gives its classes before its positions."""
    shapes = [source.ids.shape for source in output.sources]
    if tensor.dim() == 3 and tensor.shape[:2] not in shapes and tensor.shape[::2] in shapes:
        return tensor.transpose(1, 2)
    return tensor


def _positions(shape: Any, ids: Tensor) -> Tensor | None:
    numbers = torch.arange(math.prod(shape), device=ids.device)
    if shape == ids.shape or shape == (ids.numel(),):
        return numbers.view(ids.shape)
    return numbers.view(shape).T if shape == ids.shape[::-1] else None


def _along_best_axis(source: Source, positions: Tensor, wanted: Tensor) -> _Match:
    ids, placed = source.ids, wanted.to(source.ids.device)[positions]
    by_rows = _Match(targets.compare(ids, placed, source.mask), source, 1, positions)
    by_columns = _Match(targets.compare(ids.T, placed.T, None), source, 0, positions)
    return max(by_rows, by_columns, key=lambda match: match.counts.rank)


def _alone(gradient: Tensor, output: _Output, position: int) -> Tensor:
    """The gradient of one score, with zeros for all others."""
    direction, placed = torch.zeros_like(gradient), _classes_last(gradient, output)
    at = divmod(position, placed.shape[1]) if placed.dim() == 3 else (position,)
    _classes_last(direction, output)[at] = placed[at]
    return direction


def _best_match(output: _Output, shape: Any, wanted: Tensor) -> _Match | None:
    """Of equal ones the last is taken, since a decoder is embedded after its encoder."""
    matches = []
    for source in reversed(output.sources):
        if (positions := _positions(shape, source.ids)) is not None:
            matches.append(_along_best_axis(source, positions, wanted))
    return max(matches, key=lambda match: match.counts.rank, default=None)


def _heads(output: _Output) -> list[Any]:
    layers = [module for module in output.model.modules() if isinstance(module, torch.nn.Linear)]
    heads, width = [*layers[-1:], output.sources[-1].table], output.tensor.shape[-1]
    whole = (head for head in heads if type(head.weight) is torch.nn.Parameter and head.weight.dim() == 2)
    return [
        head for head in whole if head.weight.shape[1] == width and len(head.weight) >= cross_entropy.FEWEST_CLASSES
    ]


def _some(places: Tensor, classes: int) -> Tensor:
    most = max(_FEWEST_FITTED, _FITTED_VALUES // classes)
    return places[torch.linspace(0, len(places) - 1, min(most, len(places)), device="cpu").long()]


def _is_hard(fit: Fit) -> bool:
    return bool(fit.fits.float().mean() > 0.8)


def _is_another(unplaced: Prediction, placed: Prediction) -> bool:
    """As a classifier's head is, beside the scores of tokens."""
    return not unplaced.are_tokens and unplaced.chance != placed.chance


class Predictions(Listener):
    def attach(self) -> None:
        self.found: list[Prediction] = []
        """In the backward pass that is under way, or that ended last."""
        self.last_output: Tensor | None = None
        self.last_model: Any = None
        self._of_call: collections.deque[_Output] = collections.deque(maxlen=_OF_A_CALL)
        self._outputs: collections.deque[_Output] = collections.deque(maxlen=_OF_A_BACKWARD)
        self._read: list[tuple[Any, Tensor]] = []
        """The targets that were found, since the same scores may leave several modules."""
        self._matched: set[Source] = set()

    def is_wanted(self) -> bool:
        return PRINCIPLES in self.observer.settings.experiments

    def check_hooks(self) -> Iterator[Hook]:
        yield Hook("torch.nn.functional:cross_entropy", before(self._note_scores))

    @guarded
    def _note_scores(self, /, input: Any, *_: Any, **__: Any) -> None:
        """For those that no module gave, such as a product with the table of words."""
        if type(input) is not Tensor or input.grad_fn is None or input.dim() not in (2, 3):
            return
        if self.observer.passes.in_backward:
            return
        model = self.last_model if self.observer.passes.outermost is None else self.observer.passes.outermost
        if model is None:
            return
        if not any(input.shape[1] in known.tensor.shape[1:] for known in (*self._outputs, *self._of_call)):
            self._outputs.append(_Output(input, model, tuple(self.observer.find(Sources).latest)))

    def module_left(self, module: Any, inputs: Any, output: Any, depth: int) -> None:
        passes = self.observer.passes
        if passes.in_backward:
            return
        sources = tuple(self.observer.find(Sources).latest)
        for tensor in list(tensors.within(output))[:3]:
            is_new = not any(tensor is known.tensor for known in self._of_call)
            if type(tensor) is Tensor and tensor.grad_fn is not None and tensor.dim() in (2, 3) and is_new:
                self._of_call.append(_Output(tensor, passes.outermost, sources))
        if depth:
            return
        self._outputs.extend(self._of_call)
        self._of_call.clear()
        given = next((tensor for tensor in tensors.within(output) if tensor.requires_grad), None)
        if given is not None and next(module.parameters(), None) is not None:
            self.last_output, self.last_model = given.detach(), module

    def backward_started(self, losses: Any) -> None:
        self.found, self._read, self._matched = [], [], set()
        for output in (*self._outputs, *self._of_call):
            if output.tensor.grad_fn is not None and output.tensor.is_floating_point():
                # The hook holds its own tensor, so the list is emptied once it has run.
                output.tensor.register_hook(functools.partial(self._on_gradient, [output]))
        self._outputs.clear()
        self._of_call.clear()

    @guarded
    @torch.no_grad()
    def _on_gradient(self, waiting: list[_Output], gradient: Any) -> None:
        if not waiting or self.observer.find(Reaches).is_probing:
            return
        output = waiting.pop()
        if type(gradient) is not Tensor or tensors.local(output.tensor) is None or not gradient.isfinite().all():
            return
        with torch.autocast(gradient.device.type, enabled=False):
            self._read_output(output, gradient)

    def _read_output(self, output: _Output, whole: Tensor) -> None:
        values, gradient = (_classes_last(tensor, output).flatten(0, -2) for tensor in (output.tensor.detach(), whole))
        width = gradient.shape[1]
        if not (reached := gradient.ne(0).any(1)).any():
            return
        # A penalty on the scores' normaliser reaches positions that have no target, and has one sign there.
        trained = (gradient.gt(0).any(1) & gradient.lt(0).any(1)).nonzero()[:, 0]
        if width >= cross_entropy.FEWEST_CLASSES and len(trained):
            chosen = _some(trained, width)
            fit = cross_entropy.of_scores(values[chosen], gradient[chosen])
            wanted = torch.full_like(reached, UNTRAINED, dtype=torch.long)
            # A target whose probability is lowered, as a rejected reply's is, has the highest gradient and not the lowest.
            some_rise = _is_hard(fit) and bool(fit.weights[fit.fits].lt(0).any())
            wanted[trained] = (gradient.abs().argmax(1) if some_rise else gradient.argmin(1))[trained]
            wanted[chosen[fit.fits]] = fit.targets[fit.fits]
            if self._take(output, whole, fit, wanted, len(trained), width):
                return
        if not output.sources or output.sources[-1] in self._matched:
            return
        if _positions(_classes_last(whole, output).shape[:-1], output.sources[-1].ids) is None:
            return
        for head in _heads(output):
            chosen = _some(reached.nonzero()[:, 0], len(head.weight))
            fit = cross_entropy.of_hidden_states(values[chosen], gradient[chosen], head)
            wanted = torch.full_like(reached, UNTRAINED, dtype=torch.long)
            wanted[chosen[fit.fits]] = fit.targets[fit.fits]
            if _is_hard(fit) and self._take(output, whole, fit, wanted, int(reached.sum()), len(head.weight)):
                return

    def _take(self, output: _Output, gradient: Tensor, fit: Fit, wanted: Tensor, count: int, classes: int) -> bool:
        """Whether these are scores. With a teacher's distribution mixed in, they are known by the next token."""
        shape = _classes_last(gradient, output).shape[:-1]
        match, is_hard = _best_match(output, shape, wanted), _is_hard(fit)
        if match and not match.counts.are_next and 2 * match.counts.crossed > match.counts.followed:
            match = self._in_true_layout(output, gradient, match, wanted)
        if not is_hard and not (match and match.counts.are_next):
            return False
        trained, origin = wanted[wanted != UNTRAINED], output.sources[-1:] or output.model
        if any(known == origin and trained.equal(earlier) for known, earlier in self._read) and not self._adds(match):
            return True
        self._read.append((origin, trained))
        fitted = fit.fits if is_hard else torch.ones_like(fit.fits)
        weights = fit.weights[fitted]
        prediction = Prediction(
            count=count,
            rows=match.positions.shape[1 - match.time_axis] if match else shape[0],
            are_tokens=bool(match) or len(shape) > 1,
            is_hard=is_hard,
            weights=(float(weights.min()), float(weights.median()), float(weights.max())),
            loss=float(fit.losses[fitted].mean().nan_to_num(1e30, 1e30)),
            chance=math.log(classes),
        )
        if match:
            self._matched |= {match.source, output.sources[-1]}
            prediction.targets, prediction.reaches = match.counts, self._reaches(output, gradient, match, wanted)
            # Scores that were cut or chunked have told their weights already, but could not be placed.
            self.found = [earlier for earlier in self.found if earlier.targets or _is_another(earlier, prediction)]
        self.found.append(prediction)
        return True

    def _in_true_layout(self, output: _Output, gradient: Tensor, match: _Match, wanted: Tensor) -> _Match | None:
        """Either the labels are transposed, or the model has transposed its scores. What a score depends on tells which."""
        reaches, assumed = self.observer.find(Reaches), match.positions
        other = assumed.reshape(assumed.shape[::-1]).T
        telling = assumed[(assumed != other) & wanted[assumed].ne(UNTRAINED)].tolist()
        if not telling or not reaches.can_probe(output.model):
            return None
        votes = 0.0
        for position in telling[:: len(telling) // 3 + 1]:
            sizes = reaches.sizes(output.tensor, _alone(gradient, output, position), match.source)
            if sizes is None:
                return None
            votes += float((sizes[assumed == position] - sizes[other == position]).sign())
        return match if votes > 0 else _along_best_axis(match.source, other, wanted)

    def _adds(self, match: _Match | None) -> bool:
        return match is not None and match.source not in self._matched

    def _reaches(self, output: _Output, gradient: Tensor, match: _Match, wanted: Tensor) -> list[Reach]:
        """Of the first, a middle and the last score of the row that has most, in each early update's first pass."""
        reaches, counts = self.observer.find(Reaches), match.counts
        is_early = self.observer.updates.done < _PROBED_UPDATES and self.observer.passes.window.backwards == 1
        are_own = counts.own > 0.9 * counts.read and not counts.are_next
        if not (is_early and (counts.are_next or are_own) and reaches.can_probe(output.model)):
            return []
        ids, positions, mask = match.source.ids, match.positions, match.source.mask
        if not match.time_axis:
            ids, positions, mask = ids.T, positions.T, None
        # A position of padding may be hidden from every token, and then attends to all of them.
        is_text = ~targets.filler(ids) if mask is None else mask
        fitting = wanted[positions][:, :-1].eq(ids[:, :-1] if are_own else ids[:, 1:]) & is_text[:, :-1]
        fullest = fitting.sum(1).eq(fitting.sum(1).max()).nonzero()[:, 0]
        row = int(fullest[len(fullest) // 2])  # If the rows turn out to be positions, the first would have no context.
        places = fitting[row].nonzero()[:, 0].tolist()
        found = []
        for place in sorted({*places[:1], *places[len(places) // 2 :][:1], *places[-1:]}):
            direction = _alone(gradient, output, int(positions[row, place]))
            at = (row, place) if match.time_axis else (place, row)
            found.append(
                reaches.measure(output.tensor, direction, match.source, at, None if are_own else match.time_axis)
            )
        return [reach for reach in found if reach]
