"""Asks torch for kernels that give the same bits each time, in the runs of a command that did not repeat itself."""

from __future__ import annotations

import os
from collections.abc import Iterable

import torch

from ..listener import Listener
from ..patching import Hook
from ..settings import DETERMINISTIC


class Determinism(Listener):
    def is_wanted(self) -> bool:
        return DETERMINISTIC in self.observer.settings.experiments

    def check_hooks(self) -> Iterable[Hook]:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        # An operation that has no such kernel must go on running. The public function would import the compiler.
        torch._C._set_deterministic_algorithms(True, warn_only=True)
        self.observer.patches.on_undo(lambda: torch._C._set_deterministic_algorithms(False))
        torch._C._set_deterministic_fill_uninitialized_memory(False)
        return ()

    def before_pass(self) -> None:
        """cuDNN would otherwise choose each convolution by a timing."""
        torch._C._set_cudnn_benchmark(False)
