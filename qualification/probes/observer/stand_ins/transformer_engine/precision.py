"""Eight-bit arithmetic, which programs switch off in many places. Switching it on is refused."""

from __future__ import annotations

import contextlib
import enum
from typing import Any

from .. import telling


class Format(enum.Enum):
    E2M1, E4M3, E5M2, HYBRID = range(4)


def fp8_autocast(enabled: bool = True, *_: Any, **__: Any) -> Any:
    if enabled:
        telling.refuse("Transformer Engine's FP8")
    return contextlib.nullcontext()


fp8_model_init = fp8_autocast


class FP8GlobalStateManager:
    @staticmethod
    def is_fp8_enabled() -> bool:
        return False

    is_fp8_calibration = with_fp8_parameters = is_fp8_enabled
