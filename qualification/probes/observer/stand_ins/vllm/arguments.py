"""An engine's options. One that would change what it computes, and that is not implemented, is refused."""

from __future__ import annotations

import argparse
import copy
import enum
import json
from dataclasses import dataclass, fields
from typing import Any

from .. import gaps, telling

# They decide only speed, memory, placement and logs.
WITHOUT_EFFECT = frozenset(
    (
        *("gpu_memory_utilization", "swap_space", "cpu_offload_gb", "block_size", "kv_cache_memory_bytes", "device"),
        *("max_num_seqs", "max_num_batched_tokens", "enable_chunked_prefill", "enable_prefix_caching"),
        *("scheduling_policy", "async_scheduling", "enforce_eager", "compilation_config", "max_seq_len_to_capture"),
        *("distributed_executor_backend", "disable_custom_all_reduce", "enable_expert_parallel", "model_impl"),
        *("disable_cascade_attn", "attention_backend", "attention_config", "fully_sharded_loras"),
        *("disable_log_stats", "disable_log_requests", "enable_log_requests", "use_tqdm_on_load", "download_dir"),
        *("served_model_name", "disable_async_output_proc", "limit_mm_per_prompt", "mm_processor_cache_gb"),
        *("subparser", "model_tag"),
    )
)
# These are accepted only at the value with which they change nothing.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("kv_cache_dtype", "tokenizer_mode", "convert", "lora_dtype"), ("auto",)),
    **dict.fromkeys(("runner", "task"), ("auto", "generate")),
    **dict.fromkeys(("pipeline_parallel_size", "data_parallel_size", "decode_context_parallel_size"), (1,)),
}
_CHOICES = {
    "load_format": ("auto", "dummy", "safetensors", "pt"),
    "logprobs_mode": ("raw_logprobs", "processed_logprobs", "raw_logits", "processed_logits"),
    "generation_config": ("auto", "vllm"),
}
_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)


class UsageContext(str, enum.Enum):
    ENGINE_CONTEXT = "ENGINE_CONTEXT"
    LLM_CLASS = "LLM_CLASS"
    OPENAI_API_SERVER = "OPENAI_API_SERVER"


@dataclass(init=False)
class EngineArgs(gaps.Partial):
    """It is also what `create_engine_config` gives, and so has the parts of that which worker extensions read."""

    model: str
    tokenizer: str | None = None
    revision: str | None = None
    tokenizer_revision: str | None = None
    skip_tokenizer_init: bool = False
    trust_remote_code: bool = False
    dtype: Any = "auto"
    seed: int | None = 0
    load_format: str = "auto"
    max_model_len: int | None = None
    logprobs_mode: str = "raw_logprobs"
    max_logprobs: int = 20
    tensor_parallel_size: int = 1
    worker_extension_cls: str = ""
    enable_sleep_mode: bool = False
    enable_lora: bool = False
    max_lora_rank: int = 16
    max_loras: int = 1
    max_cpu_loras: int | None = None
    hf_overrides: dict[str, Any] | None = None
    generation_config: str = "auto"
    override_generation_config: dict[str, Any] | None = None

    def __init__(self, model: str, **options: Any) -> None:
        self.model = model
        self.enable_log_requests = self.disable_log_stats = False
        for name, value in options.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        """An unknown option that is off asks for nothing that is missing here."""
        if name in _CHOICES and value not in _CHOICES[name]:
            telling.refuse(f"a vllm engine with {name}={value!r}")
        if name == "hf_overrides" and callable(value):
            telling.refuse("a function as vllm's option hf_overrides")
        is_known = name in WITHOUT_EFFECT or any(name == option.name for option in fields(self))
        if value and not is_known and value not in _NEUTRAL.get(name, ()):
            telling.refuse(f"vllm's option {name}")
        super().__setattr__(name, value)

    @classmethod
    def from_cli_args(cls, arguments: argparse.Namespace) -> EngineArgs:
        return cls(**vars(arguments))

    def create_engine_config(self, usage_context: Any = None) -> EngineArgs:
        if self.enable_lora and self.max_lora_rank not in _LORA_RANKS:
            raise ValueError(f"vLLM's max_lora_rank has to be one of {_LORA_RANKS}, and is {self.max_lora_rank}")
        config = copy.copy(self)
        sizes = {"tensor_parallel_size": self.tensor_parallel_size, "world_size": self.tensor_parallel_size}
        vars(config).update(
            speculative_config=None,
            quant_config=None,
            parallel_config=gaps.Parts("ParallelConfig", data_parallel_size=1, pipeline_parallel_size=1, **sizes),
            model_config=gaps.Parts("ModelConfig", model=self.model, quantization=None),
        )
        return config


def _value(words: list[str]) -> Any:
    if len(words) != 1:
        return words or True
    try:
        return json.loads(words[0])
    except ValueError:
        return words[0]


class FlexibleArgumentParser(argparse.ArgumentParser):
    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Reads `serve MODEL --option VALUE...`. Whether an option is known is for `EngineArgs` to say."""
        if not args or args[0] != "serve":
            return super().parse_args(args, namespace)
        given: dict[str, list[str]] = {}
        for word in args[2:]:
            if word.startswith("--"):
                name, has_value, value = word[2:].partition("=")
                values = given[name.replace("-", "_")] = [value] if has_value else []
            else:
                values.append(word)
        options = {name: _value(words) for name, words in given.items() if not name.startswith("no_")}
        options.update({name[3:]: False for name in given if name.startswith("no_")})
        return argparse.Namespace(subparser="serve", model_tag=args[1], **options)


def cmd_init() -> list[Any]:
    """The parser above needs no subcommand to be set up."""
    return []
