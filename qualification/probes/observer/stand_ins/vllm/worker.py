"""One of an engine's workers. Under tensor parallelism each holds a whole model, and the first one samples."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Callable
from typing import Any

from .. import gaps
from ..cuda import devices
from .arguments import EngineArgs
from .lora import LRUCacheWorkerLoRAManager
from .model import Model


class Worker(gaps.Partial):
    _refused = ("init_weight_transfer_engine", "update_weights", "sleep", "wake_up", "save_sharded_state")

    def __init__(self, vllm_config: EngineArgs, local_rank: int) -> None:
        self.rank = self.local_rank = local_rank
        self.device = devices.StandInGpu(devices.state.current + local_rank)
        self.vllm_config, self.model_config = vllm_config, vllm_config.model_config
        model = Model(vllm_config)
        self.model_config.hf_config, self.model_config.dtype = model.config, next(model.parameters()).dtype
        self.model_config.max_model_len = _longest(vllm_config.max_model_len, model.config.get_text_config())
        self.model_config.architectures = model.config.architectures or []
        self.model_config.get_vocab_size = lambda: model.config.get_text_config().vocab_size
        lora_manager = LRUCacheWorkerLoRAManager(model, vllm_config) if vllm_config.enable_lora else None
        self.model_runner = gaps.Parts(
            "GPUModelRunner", model=model, vllm_config=vllm_config, lora_manager=lora_manager
        )

    def get_model(self) -> Any:
        return self.model_runner.model

    def reload_weights(self, *sources: Any, **named: Any) -> None:
        gaps.refuse_given("vllm's reload_weights", weights_iterator=sources or None, **named)
        self.model_runner.model.reload(self.vllm_config)

    def _adapters(self) -> Any:
        if not self.model_runner.lora_manager:
            raise ValueError("the engine was given an adapter, and was started without enable_lora")
        return self.model_runner.lora_manager

    def add_lora(self, lora_request: Any) -> Any:
        return self._adapters().add_adapter(lora_request)

    def remove_lora(self, lora_id: int) -> bool:
        return self._adapters().adapters.pop(lora_id, None) is not None

    def list_loras(self) -> set[int]:
        return set(self._adapters().adapters)


def _longest(asked: int | None, config: Any) -> int:
    limit: int | None = getattr(config, "max_position_embeddings", None)
    if asked is None or asked == -1:
        return limit or 2048
    rotary = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    # Scaled positions reach further, by rules that differ from model to model.
    is_firm = not set(rotary) - {"rope_type", "rope_theta"} and not hasattr(config, "model_max_length")
    if limit and asked > limit and is_firm and os.environ.get("VLLM_ALLOW_LONG_MAX_MODEL_LEN") != "1":
        raise ValueError(f"vLLM would reject a max_model_len of {asked} for a model that has {limit} positions")
    return asked


def get_world_group() -> Any:
    """An extension asks it for its worker's rank."""
    return gaps.Parts("GroupCoordinator", rank=devices.state.thread.rank or 0)


def make(options: EngineArgs, rank: int) -> Any:
    """With the methods of the program's extension, which is how a trainer gets its own code into the engine."""
    extension = [pkgutil.resolve_name(options.worker_extension_cls)] if options.worker_extension_cls else []
    return type("Worker", (Worker, *extension), {})(vllm_config=options, local_rank=rank)


def call(worker: Any, method: str | Callable[..., Any], arguments: Any, named: Any, is_own_thread: bool) -> Any:
    if is_own_thread:
        devices.state.thread.index, devices.state.thread.rank = worker.device.index, worker.rank
    if callable(method):
        return method(worker, *arguments, **named)
    return getattr(worker, method)(*arguments, **named)
