"""What a program's worker extension imports around the engine: its log, its metrics, its settings and Triton."""

from __future__ import annotations

import contextlib
import logging
from typing import Any

from .. import gaps

init_logger = logging.getLogger
CompilationConfig = dict  # Nothing is compiled.


def set_current_vllm_config(vllm_config: Any, *_: Any, **__: Any) -> Any:
    """Only vLLM's own layers read it."""
    return contextlib.nullcontext()


def get_metrics_snapshot() -> list[Any]:
    """The engine keeps none."""
    return []


class _Kernel:
    def __init__(self, function: Any) -> None:
        self._name = function.__name__

    def __getitem__(self, grid: Any) -> Any:
        return gaps.refusal(f"the Triton kernel {self._name}")


# They let a module define its kernels, as vLLM's own do where Triton is missing.
triton = gaps.Parts("triton", jit=_Kernel)
tl = gaps.Parts("triton.language", constexpr=int)
