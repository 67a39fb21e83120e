"""vLLM's two ways in: `LLM`, whose calls wait, and `AsyncLLM`."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable
from types import SimpleNamespace
from typing import Any

import torch

from .. import telling
from .arguments import EngineArgs
from .engine import Engine
from .keys import OwnKeys, SharedKeys
from .outputs import RequestOutput
from .requests import SamplingParams


def _each(given: Any, count: int) -> list[Any]:
    if not isinstance(given, (list, tuple)):
        return [given] * count
    if len(given) != count:
        raise ValueError("The lengths of prompts and of their settings must be the same.")
    return list(given)


class LLM:
    def __init__(self, model: str, **options: Any) -> None:
        if options.get("distributed_executor_backend") == "external_launcher":
            options["tensor_parallel_size"] = 1  # Each of the program's own ranks is one worker.
        settings = EngineArgs(model, **options)
        self._engine = Engine(settings, OwnKeys(settings.seed or 0))
        self._numbers = itertools.count()
        self.llm_engine = SimpleNamespace(
            model_executor=SimpleNamespace(driver_worker=self._engine.workers[0]),
            model_config=settings.model_config,
            vllm_config=settings,
            is_sleeping=lambda: bool(self._engine.asleep),
        )

    def generate(
        self,
        prompts: Any = None,
        sampling_params: Any = None,
        *,
        use_tqdm: Any = True,
        lora_request: Any = None,
        priority: Any = None,
        prompt_token_ids: Any = None,
    ) -> list[RequestOutput]:
        prompts = prompt_token_ids if prompts is None else prompts
        if isinstance(prompts, (str, dict)) or (prompts and isinstance(prompts[0], int)):
            prompts = [prompts]
        options = _each(sampling_params or SamplingParams(), len(prompts))
        requests = zip(prompts, options, map(str, self._numbers), _each(lora_request, len(prompts)))
        return [self._engine.answer(*request) for request in requests]

    def chat(self, messages: Any, sampling_params: Any = None, use_tqdm: Any = True, lora_request: Any = None) -> Any:
        chats = messages if isinstance(messages[0], list) else [messages]
        tokenizer = self._engine.tokenizer
        texts = [tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True) for chat in chats]
        prompts = [
            {"prompt": text, "prompt_token_ids": tokenizer.encode(text, add_special_tokens=False)} for text in texts
        ]
        return self.generate(prompts, sampling_params, lora_request=lora_request)

    def get_tokenizer(self) -> Any:
        return self._engine.tokenizer

    def collective_rpc(self, method: Any, timeout: Any = None, args: Any = (), kwargs: Any = None) -> list[Any]:
        return self._engine.call_workers(method, args, kwargs)

    def apply_model(self, func: Callable[[Any], Any]) -> list[Any]:
        return self._engine.call_workers(lambda worker: func(worker.get_model()))

    def sleep(self, level: int = 1) -> None:
        self._engine.sleep(level)

    def wake_up(self, tags: list[str] | None = None) -> None:
        self._engine.wake_up(tags)

    def reset_prefix_cache(self, *_: Any, **__: Any) -> bool:
        """It keeps none."""
        return True


class AsyncLLM:
    """It answers a request without giving way, so none is ever under way when it is paused or sent weights."""

    def __init__(self, vllm_config: EngineArgs) -> None:
        self._engine = Engine(vllm_config, SharedKeys(vllm_config.seed or 0, telling.observer().journal.folder))
        self.vllm_config, self.model_config = vllm_config, vllm_config.model_config
        self.output_processor = SimpleNamespace(request_states={}, get_num_unfinished_requests=lambda: 0)
        self._is_running = asyncio.Event()
        self._is_running.set()
        distributed: Any = torch.distributed
        if not distributed.is_initialized():  # A worker's extension expects the group of its fellows.
            distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs, usage_context: Any = None) -> AsyncLLM:
        return cls(engine_args)

    @classmethod
    def from_vllm_config(cls, vllm_config: EngineArgs, usage_context: Any = None) -> AsyncLLM:
        return cls(vllm_config)

    async def generate(
        self, prompt: Any, sampling_params: SamplingParams, request_id: str, lora_request: Any = None, priority: int = 0
    ) -> AsyncIterator[RequestOutput]:
        await self._is_running.wait()
        yield self._engine.answer(prompt, sampling_params, request_id, lora_request)

    async def collective_rpc(self, method: Any, timeout: Any = None, args: Any = (), kwargs: Any = None) -> list[Any]:
        return await asyncio.to_thread(self._engine.call_workers, method, args, kwargs)

    async def sleep(self, level: int = 1) -> None:
        self._engine.sleep(level)

    async def wake_up(self, tags: list[str] | None = None) -> None:
        self._engine.wake_up(tags)

    async def is_sleeping(self) -> bool:
        return bool(self._engine.asleep)

    async def pause_generation(self, **_: Any) -> None:
        self._is_running.clear()

    async def resume_generation(self) -> None:
        self._is_running.set()

    async def add_lora(self, lora_request: Any) -> bool:
        return all(self._engine.call_workers("add_lora", [lora_request]))

    async def remove_lora(self, lora_id: int) -> bool:
        return all(self._engine.call_workers("remove_lora", [lora_id]))

    async def list_loras(self) -> Any:
        return self._engine.workers[0].list_loras()

    async def _have_nothing_to_do(self, *_: Any, **__: Any) -> None:
        """It keeps no cache between requests, and none is under way."""

    reset_prefix_cache = reset_mm_cache = reset_encoder_cache = wait_for_requests_to_drain = _have_nothing_to_do
