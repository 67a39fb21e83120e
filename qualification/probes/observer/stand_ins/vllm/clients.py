"""vLLM's two ways in: `LLM`, whose calls wait, and `AsyncLLM`."""

from __future__ import annotations

import asyncio
import itertools
import os
from collections.abc import AsyncIterator, Callable
from typing import Any

import torch

from .. import gaps, telling
from .arguments import EngineArgs
from .engine import Engine
from .keys import OwnKeys, SharedKeys
from .outputs import RequestOutput
from .requests import SamplingParams

_WITHOUT_EFFECT = ("start_engine_loop", "enable_log_requests", "disable_log_stats", "stat_loggers")


def _each(given: Any, count: int) -> list[Any]:
    if not isinstance(given, (list, tuple)):
        return [given] * count
    if len(given) != count:
        raise ValueError(f"{count} prompts came with a list of {len(given)} settings")
    return list(given)


def _join_group(is_launched: bool) -> None:
    """A worker's extension expects the group of its fellows, and under a launcher vLLM makes the program's."""
    distributed: Any = torch.distributed
    if distributed.is_initialized():
        return
    if is_launched and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        distributed.init_process_group("gloo")
    else:
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)


class LLM(gaps.Partial):
    _refused = (
        *("beam_search", "encode", "embed", "classify", "score", "reward", "enqueue", "wait_for_completion"),
        *("init_weight_transfer_engine", "start_weight_update", "update_weights", "finish_weight_update"),
        *("start_profile", "stop_profile"),
    )

    def __init__(self, model: str, **options: Any) -> None:
        if options.get("distributed_executor_backend") == "external_launcher":
            options["tensor_parallel_size"] = 1  # Each of the program's own ranks is one worker.
            _join_group(is_launched=True)
        config = EngineArgs(model, **options).create_engine_config()
        self._engine = engine = Engine(config, OwnKeys(config.seed or 0))
        self._numbers = itertools.count()
        self.model_config = config.model_config
        self.llm_engine = gaps.Parts(
            "LLMEngine",
            model_executor=gaps.Parts("Executor", driver_worker=engine.workers[0]),
            model_config=config.model_config,
            vllm_config=config,
            is_sleeping=lambda: engine.is_sleeping,
            reset_prefix_cache=self.reset_prefix_cache,
            add_lora=lambda lora_request: all(engine.call_workers("add_lora", [lora_request])),
            remove_lora=lambda lora_id: all(engine.call_workers("remove_lora", [lora_id])),
            list_loras=engine.workers[0].list_loras,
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
        **others: Any,
    ) -> list[RequestOutput]:
        gaps.refuse_given("vllm.LLM.generate", **others)
        prompts = prompt_token_ids if prompts is None else prompts
        if isinstance(prompts, (str, dict)) or (prompts and isinstance(prompts[0], int)):
            prompts = [prompts]
        options = _each(sampling_params or self.get_default_sampling_params(), len(prompts))
        requests = zip(prompts, options, map(str, self._numbers), _each(lora_request, len(prompts)))
        return [self._engine.answer(*request) for request in requests]

    def chat(
        self,
        messages: Any,
        sampling_params: Any = None,
        use_tqdm: Any = True,
        lora_request: Any = None,
        *,
        chat_template: str | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Any = None,
        chat_template_kwargs: dict[str, Any] | None = None,
        **others: Any,
    ) -> list[RequestOutput]:
        gaps.refuse_given("vllm.LLM.chat", **others)
        tokenizer, prompts = self.get_tokenizer(), []
        how = {"add_generation_prompt": add_generation_prompt, "continue_final_message": continue_final_message}
        settings = {"chat_template": chat_template, "tools": tools, **how, **(chat_template_kwargs or {})}
        for chat in messages if isinstance(messages[0], list) else [messages]:
            if any(isinstance(message.get("content"), list) for message in chat):
                telling.refuse("vllm.LLM.chat with a message of several parts")
            text = tokenizer.apply_chat_template(chat, tokenize=False, **settings)
            prompts.append({"prompt": text, "prompt_token_ids": tokenizer.encode(text, add_special_tokens=False)})
        return self.generate(prompts, sampling_params, lora_request=lora_request)

    def get_tokenizer(self) -> Any:
        return self._engine.texts.tokenizer

    def get_metrics(self) -> list[Any]:
        """It keeps none."""
        return []

    def get_default_sampling_params(self) -> SamplingParams:
        return self._engine.default_options()

    def collective_rpc(self, method: Any, timeout: Any = None, args: Any = (), kwargs: Any = None) -> list[Any]:
        return self._engine.call_workers(method, args, kwargs)

    def apply_model(self, func: Callable[[Any], Any]) -> list[Any]:
        return self._engine.call_workers(lambda worker: func(worker.get_model()))

    def sleep(self, level: int = 1, mode: str = "abort") -> None:
        """The mode is for requests that are under way, and none is."""
        self._engine.sleep(level)

    def wake_up(self, tags: list[str] | None = None) -> None:
        self._engine.wake_up(tags)

    def reset_prefix_cache(self, *_: Any, **__: Any) -> bool:
        """It keeps none."""
        return True

    def reset_mm_cache(self) -> None:
        """It keeps none."""


class AsyncLLM(gaps.Partial):
    """It answers a request without giving way, so none is ever under way when it is paused or sent weights."""

    _refused = (
        *("add_request", "encode", "start_profile", "stop_profile"),
        *("init_weight_transfer_engine", "start_weight_update", "update_weights", "finish_weight_update"),
    )

    def __init__(self, vllm_config: EngineArgs) -> None:
        self._engine = Engine(vllm_config, SharedKeys(vllm_config.seed or 0, telling.observer().journal.folder))
        self.vllm_config, self.model_config = vllm_config, vllm_config.model_config
        self.output_processor = gaps.Parts("OutputProcessor", request_states={}, get_num_unfinished_requests=lambda: 0)
        self._was_resumed = asyncio.Event()
        _join_group(is_launched=False)

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs, usage_context: Any = None, **others: Any) -> AsyncLLM:
        return cls.from_vllm_config(engine_args.create_engine_config(), **others)

    @classmethod
    def from_vllm_config(cls, vllm_config: EngineArgs, usage_context: Any = None, **others: Any) -> AsyncLLM:
        unknown = {name: value for name, value in others.items() if name not in _WITHOUT_EFFECT}
        gaps.refuse_given("vllm.AsyncLLM", **unknown)
        return cls(vllm_config)

    async def generate(
        self,
        prompt: Any,
        sampling_params: SamplingParams,
        request_id: str,
        lora_request: Any = None,
        priority: int = 0,
        **others: Any,
    ) -> AsyncIterator[RequestOutput]:
        """As in vLLM, a request waits while the engine is paused or asleep."""
        gaps.refuse_given("vllm.AsyncLLM.generate", **others)
        while self._engine.is_paused:
            self._was_resumed.clear()
            await self._was_resumed.wait()
        yield self._engine.answer(prompt, sampling_params, request_id, lora_request)

    def get_tokenizer(self) -> Any:
        return self._engine.texts.tokenizer

    async def collective_rpc(self, method: Any, timeout: Any = None, args: Any = (), kwargs: Any = None) -> list[Any]:
        return await asyncio.to_thread(self._engine.call_workers, method, args, kwargs)

    async def sleep(self, level: int = 1, mode: str = "abort") -> None:
        self._engine.sleep(level)

    async def wake_up(self, tags: list[str] | None = None) -> None:
        self._engine.wake_up(tags)
        self._was_resumed.set()

    async def is_sleeping(self) -> bool:
        return self._engine.is_sleeping

    async def pause_generation(self, **_: Any) -> None:
        """Its options are for requests that are under way, and for the caches."""
        self._engine.is_paused = True

    async def resume_generation(self) -> None:
        self._engine.is_paused = False
        self._was_resumed.set()

    async def is_paused(self) -> bool:
        return self._engine.is_paused

    async def add_lora(self, lora_request: Any) -> bool:
        return all(self._engine.call_workers("add_lora", [lora_request]))

    async def remove_lora(self, lora_id: int) -> bool:
        return all(self._engine.call_workers("remove_lora", [lora_id]))

    async def list_loras(self) -> Any:
        return self._engine.workers[0].list_loras()

    async def _have_nothing_to_do(self, *_: Any, **__: Any) -> None:
        """It keeps no cache between requests, and none is under way."""

    reset_mm_cache = reset_encoder_cache = wait_for_requests_to_drain = abort = check_health = _have_nothing_to_do

    async def reset_prefix_cache(self, *_: Any, **__: Any) -> bool:
        """It keeps none."""
        return True

    def shutdown(self, timeout: Any = None) -> None:
        """It has no process of its own."""
