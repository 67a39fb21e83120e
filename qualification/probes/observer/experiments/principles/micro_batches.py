"""What each backward pass of an update adds to the gradient, and what the step then does with that."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch

from ... import sites, tensors
from ...listener import Listener
from ...settings import PRINCIPLES
from ...updates import Step
from . import terms
from .predictions import Prediction, Predictions
from .terms import Term

_MOST_PASSES, _SMALL, _SAMPLED_VALUES = 512, 1 << 20, 1 << 14


@dataclass
class MicroBatch:
    """`MicroBatch` in history/principles.py says what each means."""

    site: str
    adds: bool
    loss: float = 0.0
    terms: list[Term] = field(default_factory=list)
    predictions: list[Prediction] = field(default_factory=list)


@dataclass
class _Before:
    micro_batches: list[MicroBatch]
    summed: dict[int, str]
    steps_model: bool


@dataclass
class _After:
    climb: float | None


def _sample(tensor: Any) -> Any:
    flat = None if tensor is None or tensor.is_sparse else tensors.local(tensor)
    return None if flat is None else flat[:: len(flat) // _SAMPLED_VALUES + 1].to(torch.float64, copy=True)


class MicroBatches(Listener):
    def attach(self) -> None:
        self._passes: list[MicroBatch] = []
        self._witness: Any = None
        """One parameter, whose gradient shows whether all of them were cleared or divided."""
        self._summed = ""
        self._before: list[tuple[Any, Any, Any]] = []
        """For the step under way: each parameter, and a sample of its values and of its gradient."""

    def is_wanted(self) -> bool:
        return PRINCIPLES in self.observer.settings.experiments

    def _sketch(self) -> str:
        return "" if self._witness is None or self._witness.grad is None else tensors.sketch(self._witness.grad)

    def backward_started(self, losses: Any) -> None:
        current = MicroBatch(sites.current(with_columns=True), adds=self._sketch() == self._summed)
        given = list(tensors.within(losses))
        if len(given) == 1 and given[0].numel() == 1 and type(given[0]) is torch.Tensor:
            current.loss = float(given[0].nan_to_num(0, 0, 0))
            current.terms = terms.watch(given[0], self.observer.find(Predictions).last_output)
        self._passes = [*self._passes[-_MOST_PASSES:], current]

    def backward_ended(self) -> None:
        if not self._passes:  # The step was taken within the backward pass.
            return
        predictions = self.observer.find(Predictions)
        self._passes[-1].predictions = predictions.found
        if self._witness is None:
            of_model = predictions.last_model.parameters() if predictions.last_model is not None else ()
            held = [weight for weight in list(self.observer.models.optimised()) or of_model if weight.grad is not None]
            fed = (weight for weight in reversed(held) if not weight.grad.is_sparse and weight.numel() <= _SMALL)
            self._witness = next((weight for weight in fed if tensors.digest(weight.grad) != tensors.ZERO), None)
        self._summed = self._sketch()

    def describe_step(self, step: Step) -> _Before:
        gradient_of = self.observer.passes.gradient_of
        samples = [(weight, _sample(weight), _sample(gradient_of(weight))) for weight in step.stepper.parameters]
        self._before = [sample for sample in samples if sample[1] is not None and sample[2] is not None]
        witness = step.numbers.get(id(self._witness))
        model = self.observer.find(Predictions).last_model
        stepped = {id(slot.tensor) for slot in step.stepped.values()}
        return _Before(
            self._passes,
            summed={} if witness is None else {witness: self._summed},
            steps_model=model is None or any(id(weight) in stepped for weight in model.parameters()),
        )

    def step_taken(self, step: Step) -> _After:
        """The cosine between the step and the gradient."""
        product = moved = steepness = 0.0
        for weight, before, gradient in self._before:
            after = _sample(weight)
            if after is not None and after.shape == before.shape == gradient.shape:
                product += float((after - before) @ gradient)
                moved += float((after - before).square().sum())
                steepness += float(gradient.square().sum())
        self._before = []
        return _After(product / (moved * steepness) ** 0.5 if 0 < moved * steepness < float("inf") else None)

    def window_closed(self) -> None:
        self._passes, self._witness, self._summed = [], None, ""
