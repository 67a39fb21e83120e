"""The gradient of each step, without any loss scale. Clipping hides a wrong scale, so it is measured before that."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .. import tensors
from ..integrations.pytorch import PyTorch
from ..listener import Listener
from ..passes import quietly
from ..patching import Hook, before
from ..settings import TWIN
from ..updates import Step

Measure = tuple[str, str]
"""A digest and a sketch."""


@dataclass
class _Fields:
    gradient: dict[int, Measure]


class Gradients(Listener):
    def attach(self) -> None:
        self._unclipped: dict[int, Measure] = {}
        """By the id of the parameter."""

    def hooks(self) -> Iterator[Hook]:
        """These cost nothing. A twin's run, in which the scale matters, also knows any other clipping."""
        aliases = ("torch.nn.utils.clip_grad",)
        yield Hook("torch.nn.utils:clip_grad_norm_", self._clip, aliases)
        yield Hook("torch.nn.utils:clip_grad_value_", self._clip, aliases)
        yield Hook("torch.nn.utils:clip_grads_with_norm_", self._clip, aliases, optional=True)
        yield Hook("torch.nn.utils.clip_grad:_clip_grads_with_norm_", self._clip, optional=True)
        yield Hook(
            "torch.distributed.fsdp.fully_sharded_data_parallel:FullyShardedDataParallel.clip_grad_norm_",
            before(lambda model, *_, **__: self.keep_unclipped(list(model.parameters()))),
            optional=True,
        )

    def _clip(self, original: Callable[..., Any], /, parameters: Any, *arguments: Any, **named: Any) -> Any:
        parameters = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        if self.observer.capture:
            self.observer.capture.keep_gradients(parameters)
        self.keep_unclipped(parameters)
        return original(parameters, *arguments, **named)

    @quietly
    def keep_unclipped(self, parameters: list[Any]) -> None:
        if self.observer.updates.step:
            return
        for parameter in parameters:
            if parameter.grad is not None and id(parameter) not in self._unclipped:
                gradient = self._whole(parameter, parameter.grad)
                with torch._C.DisableTorchFunction():  # A twin's run follows all that is computed from gradients.
                    self._unclipped[id(parameter)] = self._measure(gradient)

    @quietly
    def take_unclipped(self, gradients: dict[int, Any]) -> None:
        """Copies that were made before a clipping, by the id of the parameter."""
        optimised = {id(parameter): parameter for parameter in self.observer.models.optimised()}
        for key, gradient in gradients.items():
            self._unclipped[key] = self._measure(self._whole(optimised.get(key), gradient))

    def _whole(self, parameter: Any, gradient: Any) -> Any:
        """Twins may shard it in other ways."""
        if TWIN not in self.observer.settings.experiments:
            return gradient
        return self.observer.find(PyTorch).whole_gradient(parameter, gradient)

    def _measure(self, gradient: Any, loss_scale: float = 1.0) -> Measure:
        if loss_scale != 1:
            gradient = gradient.to(torch.promote_types(gradient.dtype, torch.float32)) / loss_scale
        digest = self.observer.models.digest(gradient)
        return digest, "" if digest == tensors.ZERO else tensors.sketch(gradient)

    def backward_started(self, losses: Any) -> None:
        self.forget_unclipped()

    def forget_unclipped(self) -> None:
        self._unclipped.clear()

    def describe_step(self, step: Step) -> _Fields | None:
        return None if step.stepper.computes_gradient else self._gradients(step)

    def step_taken(self, step: Step) -> _Fields | None:
        return self._gradients(step) if step.stepper.computes_gradient else None

    def _gradients(self, step: Step) -> _Fields:
        measures = {}
        for number, slot in step.described.items():
            parameter, is_stepped = slot.tensor, number in step.stepped
            if not parameter.requires_grad or (number in step.held and not is_stepped):  # Its own step will tell.
                continue
            gradient = step.stepper.gradient(parameter) if is_stepped else tensors.gradient_of(parameter)
            loss_scale = step.stepper.loss_scale if is_stepped else 1.0
            if gradient is not None:
                unclipped = self._unclipped.get(id(parameter))
                measures[number] = unclipped or self._measure(self._whole(parameter, gradient), loss_scale)
        return _Fields(measures)
