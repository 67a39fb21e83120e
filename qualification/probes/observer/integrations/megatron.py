"""Megatron Core, whose optimizers step on float32 copies or flat partitions of the model's parameters."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..patching import Hook
from ..updates import Stepper, parameters_of, torch_optimizers
from .base import Integration

_SPLITS = ("tensor_model", "pipeline_model", "context", "expert_model")


def _model_parameters(optimizer: Any) -> Iterator[Any]:
    for part in getattr(optimizer, "chained_optimizers", [optimizer]):
        if vars(part).get("buffers"):
            for buffer in part.buffers:
                yield from buffer.params
        elif hasattr(part, "float16_groups"):
            for group in (*part.float16_groups, *part.fp32_from_fp32_groups):
                yield from group
        else:
            yield from parameters_of(torch_optimizers(part))


def _stepper(optimizer: Any, skipped: Callable[[], bool]) -> Stepper:
    optimizers, parameters = torch_optimizers(optimizer), list(_model_parameters(optimizer))
    held = parameters_of(optimizers)
    masters = None if set(map(id, held)) == set(map(id, parameters)) else held
    # A rank whose parameters are all frozen has a stub, with no scaler.
    scale = float(optimizer.get_loss_scale()) if parameters else 1.0
    return Stepper(id(optimizer), parameters, optimizers, masters=masters, skipped=skipped, loss_scale=scale)


class Megatron(Integration):
    name = "Megatron"
    versions = ("0.16", "0.16")

    def hooks(self) -> Iterator[Hook]:
        yield Hook("megatron.core.optimizer:MegatronOptimizer.step", self._step, subclasses=True)

    def _step(self, original: Callable[..., Any], optimizer: Any, /, *arguments: Any, **named: Any) -> Any:
        result: Any = None  # Its first item says whether the step was taken.
        with self.observer.updates.stepping(lambda: _stepper(optimizer, skipped=lambda: not result[0])):
            result = original(optimizer, *arguments, **named)
        return result

    def model_part(self, modules: dict[str, Any]) -> str | None:
        state = sys.modules.get("megatron.core.parallel_state")
        if state and state.model_parallel_is_initialized():
            return str([getattr(state, f"get_{split}_parallel_rank")() for split in _SPLITS])
        return None
