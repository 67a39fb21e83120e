"""DeepSpeed and Megatron, which step on float32 copies or flat partitions of the model's parameters."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import steps
from .patching import around


def _torch_optimizers(wrapper: Any) -> list[Any]:
    chained = getattr(wrapper, "chained_optimizers", None)
    if chained is not None:
        return [inner for own in chained for inner in _torch_optimizers(own)]
    inner = vars(wrapper).get("optimizer")
    if inner is not None:
        return _torch_optimizers(inner)
    return [wrapper] if isinstance(wrapper, torch.optim.Optimizer) else []


def _held(inner: list[Any]) -> list[Any]:
    return [own for optimizer in inner for group in optimizer.param_groups for own in group["params"]]


def _deepspeed(engine: Any) -> steps.Stepper:
    wrapper, inner = engine.optimizer, _torch_optimizers(engine.optimizer)
    if inner == [wrapper]:
        return steps.Stepper(id(engine), _held(inner), inner)
    homes = ("trainable_param_groups", "bit16_groups", "bf16_groups", "fp16_groups")
    groups = next(
        (own for own in (vars(wrapper).get(name) for name in homes) if own), [list(engine.module.parameters())]
    )
    parameters = [own for group in groups for own in (group["params"] if isinstance(group, dict) else group)]
    masters = list(getattr(wrapper, "fp32_partitioned_groups_flat", None) or _held(inner))
    # Under ZeRO this gathers the gradient. Every rank is here, and asks for the same ones in the same order.
    gradient = sys.modules["deepspeed.utils"].safe_get_full_grad
    return steps.Stepper(id(engine), parameters, inner, gradient, masters, lambda: bool(vars(wrapper).get("overflow")))


def attach_deepspeed(module: Any) -> None:
    def step(original: Callable[..., Any], engine: Any, /, *arguments: Any, **named: Any) -> Any:
        with steps.stepping(lambda: _deepspeed(engine)):
            return original(engine, *arguments, **named)

    around(module.DeepSpeedEngine, "_take_model_step", step)


def _megatron_parameters(optimizer: Any) -> Iterator[Any]:
    for own in getattr(optimizer, "chained_optimizers", [optimizer]):
        if vars(own).get("buffers"):
            yield from (parameter for buffer in own.buffers for parameter in buffer.params)
        elif hasattr(own, "float16_groups"):
            yield from (parameter for group in (*own.float16_groups, *own.fp32_from_fp32_groups) for parameter in group)
        else:
            yield from _held(_torch_optimizers(own))


def attach_megatron(module: Any) -> None:
    def step(original: Callable[..., Any], optimizer: Any, /, *arguments: Any, **named: Any) -> Any:
        result: list[Any] = []

        def describe() -> steps.Stepper:
            inner, parameters = _torch_optimizers(optimizer), list(_megatron_parameters(optimizer))
            masters = None if set(map(id, _held(inner))) == set(map(id, parameters)) else _held(inner)
            return steps.Stepper(id(optimizer), parameters, inner, masters=masters, skipped=lambda: not result[0][0])

        with steps.stepping(describe):
            result.append(original(optimizer, *arguments, **named))
        return result[0]

    kinds = [module.MegatronOptimizer]
    for kind in kinds:
        kinds += kind.__subclasses__()
    for kind in set(kinds[1:]):
        if "step" in vars(kind):
            around(kind, "step", step)
