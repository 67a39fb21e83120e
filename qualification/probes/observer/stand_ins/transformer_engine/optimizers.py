"""The fused Adam, with the real one's layout of state, and the kernels that clip a gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...settings import TRANSFORMER_ENGINE
from .. import adam, gaps, telling

_MOMENTS = ("exp_avg", "exp_avg_sq")


def multi_tensor_applier(kernel: Callable[..., Any], overflow: Tensor, lists: Any, *arguments: Any) -> Any:
    return kernel(0, overflow, lists, *arguments)


@torch.no_grad()
def multi_tensor_l2norm(chunk_size: int, overflow: Tensor, lists: Any, per_tensor: bool = False) -> Any:
    norms = torch.stack([tensor.float().norm() for tensor in lists[0]])
    return norms.norm().reshape(1), norms if per_tensor else norms[:0]


@torch.no_grad()
def multi_tensor_scale(chunk_size: int, overflow: Tensor, lists: Any, scale: float) -> None:
    for source, target in zip(*lists):
        if not source.isfinite().all():
            overflow.fill_(1)
        target.copy_(source.float() * scale)


class FusedAdam(torch.optim.Optimizer):
    """Its count of steps is in each group, and not in each parameter's state as in torch."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        bias_correction: bool = True,
        adam_w_mode: bool = True,
        set_grad_none: bool | None = None,
        **others: Any,
    ) -> None:
        telling.used(TRANSFORMER_ENGINE)
        changed = {name: value for name, value in others.items() if value is not torch.float32}
        gaps.refuse_given("Transformer Engine's FusedAdam", **changed)
        settings = {"lr": lr, "bias_correction": bias_correction, "betas": betas, "eps": eps}
        super().__init__(params, {**settings, "weight_decay": weight_decay})
        self.adam_w_mode, self.set_grad_none = adam_w_mode, set_grad_none

    def zero_grad(self, set_to_none: bool = True) -> None:
        super().zero_grad(set_to_none if self.set_grad_none is None else self.set_grad_none)

    def initialize_state(self, param: Tensor, store_param_remainders: bool = False) -> None:
        self.state[param] = {name: torch.zeros_like(param, dtype=torch.float32) for name in _MOMENTS}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """torch would round the moments to the type of their parameter."""
        super().load_state_dict(state_dict)
        for saved, group in zip(state_dict["param_groups"], self.param_groups):
            for number, parameter in zip(saved["params"], group["params"]):
                if number in state_dict["state"]:
                    state = state_dict["state"][number]
                    self.state[parameter] = {name: state[name].to(torch.float32, copy=True) for name in _MOMENTS}

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            if group["params"]:
                self._step_group(group)
        return loss

    def _step_group(self, group: dict[str, Any]) -> None:
        group["step"] = group.get("step", 0) + 1
        (beta1, beta2), corrects, decay = group["betas"], group["bias_correction"], group["weight_decay"]
        step = adam.Step(group["lr"], beta1, beta2, group["eps"], group["step"], self.adam_w_mode, corrects, decay)
        for parameter in group["params"]:
            if not self.state[parameter]:
                self.initialize_state(parameter)
            if parameter.grad is not None:
                adam.take(step, parameter.grad, parameter, *(self.state[parameter][name] for name in _MOMENTS))
