"""What all of Transformer Engine's layers have in common."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from ...settings import TRANSFORMER_ENGINE
from .. import telling


class TransformerEngineBaseModule(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        telling.used(TRANSFORMER_ENGINE)

    def get_extra_state(self) -> Tensor:
        """It holds the scales of FP8. Checkpoints have its key even where there are none."""
        return torch.empty(0, dtype=torch.uint8)

    def set_extra_state(self, state: Any) -> None:
        """Without FP8 the scales are not used."""


def new_parameter(shape: Any, dtype: Any, device: Any, value: float = 0.0) -> nn.Parameter:
    return nn.Parameter(torch.full(shape, value, dtype=dtype or torch.get_default_dtype(), device=device))


def activation_type(layer: nn.Module, given: Tensor) -> torch.dtype:
    if torch.is_autocast_enabled("cpu"):
        return torch.get_autocast_dtype("cpu")
    for name, parameter in layer.named_parameters():
        if parameter.dtype != given.dtype:
            raise TypeError(f"outside autocast, an input of {given.dtype} does not fit `{name}` of {parameter.dtype}")
    return given.dtype
