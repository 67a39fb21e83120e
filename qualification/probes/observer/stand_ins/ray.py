"""A Ray that the command starts has one node of eight GPUs, and CPUs enough for any number of actors."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..listener import Listener
from ..patching import Hook
from ..settings import GPUS_VARIABLE, RANKS, RAY_GPUS
from . import telling

GPUS, CPUS, OBJECT_STORE_BYTES = 8, 128, 1 << 30
_VARIABLES = {
    # Or it would start an idle Python for each of those CPUs.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Its workers would otherwise starve on a busy machine, and be taken for dead.
    "RAY_worker_niceness": "0",
    "RAY_worker_register_timeout_seconds": "600",
}


def _start_node(original: Callable[..., Any], node: Any, /, ray_params: Any, *arguments: Any, **named: Any) -> None:
    if not named.get("connect_only"):
        telling.used(RAY_GPUS)
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        if not listed and telling.observer().settings.vary.flip == RANKS:  # The command may have asked for just one.
            ray_params.num_gpus = max(ray_params.num_gpus or 0, GPUS)
        ray_params.update_if_absent(num_gpus=len(listed.split(",")) if listed else GPUS)
        ray_params.update_if_absent(num_cpus=CPUS, object_store_memory=OBJECT_STORE_BYTES)
        ray_params.no_monitor = True
        os.environ.update(_VARIABLES)
        os.environ[GPUS_VARIABLE] = str(ray_params.num_gpus)
    original(node, ray_params, *arguments, **named)


def _start_dashboard(original: Callable[..., Any], node: Any, /, include_dashboard: Any, **named: Any) -> None:
    """It is a dozen processes, which only `ray job` and a program that asks for them have a use for."""
    if include_dashboard or "ray.scripts.scripts" in sys.modules:  # The latter is `ray start`.
        original(node, include_dashboard=include_dashboard, **named)


class Cluster(Listener):
    def hooks(self) -> Iterator[Hook]:
        yield Hook("ray._private.node:Node.__init__", _start_node)
        yield Hook("ray._private.node:Node.start_api_server", _start_dashboard)
