"""What a worker tells a campaign about itself: where it ran, and how long each activity took."""

import contextlib
import os
import runpy
import time
from collections.abc import Iterator
from typing import Any

import torch


class Meter:
    def __init__(self, device: str) -> None:
        self.device = device
        self.seconds: dict[str, float] = {}

    @contextlib.contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        if self.device.startswith("cuda"):
            torch.cuda.synchronize(self.device)
        self.seconds[activity] = self.seconds.get(activity, 0.0) + time.perf_counter() - started


def record_worker(role: str, device: str, **measures: Any) -> None:
    """As any trainer's worker may (docs/campaigns.md). Outside a campaign it does nothing."""
    if witness := os.environ.get("QUALIFY_WITNESS"):
        runpy.run_path(witness)["record"](role, device, **measures)
