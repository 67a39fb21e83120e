"""The kernels that DeepSpeed would compile. For all else it has a CPU accelerator of its own, which the harness chooses."""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any, NoReturn

import torch

from ..listener import Listener
from ..patching import Hook
from ..settings import DEEPSPEED_KERNELS
from . import adam, gaps, telling
from .cuda import devices


def _adam(
    chunk_size: int,
    overflow: Any,
    tensors: list[list[torch.Tensor]],
    rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    step: int,
    decouples_decay: int,
    corrects_bias: int,
    decay: float,
) -> None:
    telling.used(DEEPSPEED_KERNELS)
    taken = adam.Step(rate, beta1, beta2, epsilon, step, bool(decouples_decay), bool(corrects_bias), decay)
    for of_parameter in zip(*tensors):
        adam.take(taken, *of_parameter)


class _HostAdam:
    """The kernel of the optimizer that is offloaded to the host."""

    adam_rollback = staticmethod(gaps.refusal("the rollback of DeepSpeed's CPU Adam"))

    def __init__(self) -> None:
        self._decouples_decay: dict[int, bool] = {}

    def create_adam(self, key: int, rate: float, b1: float, b2: float, eps: float, decay: float, *flags: bool) -> None:
        self._decouples_decay[key] = flags[0]

    def destroy_adam(self, key: int) -> None:
        self._decouples_decay.pop(key, None)

    def adam_update(self, key: int, step: int, *arguments: Any) -> None:
        rate, beta1, beta2, epsilon, decay, corrects_bias, weight, gradient, first_moment, second_moment = arguments
        tensors = [[gradient], [weight], [first_moment], [second_moment]]
        _adam(0, None, tensors, rate, beta1, beta2, epsilon, step, self._decouples_decay[key], corrects_bias, decay)


def _refuse_kernel(original: Any, builder: Any, *_: Any, **__: Any) -> NoReturn:
    """One builder answers for all that its CPU accelerator lacks, so only the caller shows which kernel is meant."""
    telling.refuse(f"the kernel that {devices.caller(2)} builds")


class Kernels(Listener):
    def hooks(self) -> Iterator[Hook]:
        fused, on_host = types.SimpleNamespace(multi_tensor_adam=_adam), _HostAdam()
        yield Hook("deepspeed.ops.adam.fused_adam:FusedAdamBuilder.load", lambda *_, **__: fused)
        yield Hook("deepspeed.ops.adam.cpu_adam:CPUAdamBuilder.load", lambda *_, **__: on_host)
        yield Hook("deepspeed.ops.op_builder.cpu.no_impl:NotImplementedBuilder.load", _refuse_kernel, optional=True)
        yield Hook("deepspeed.comm.torch:build_shm_op", lambda _: None, optional=True)
