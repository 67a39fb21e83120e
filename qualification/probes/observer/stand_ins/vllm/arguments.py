"""An engine's options. One that would change what it computes, and that is not implemented, is refused."""

from __future__ import annotations

import argparse
import enum
import json
from dataclasses import dataclass, field, fields
from types import SimpleNamespace
from typing import Any

from .. import telling

# They decide only speed, memory, placement and logs, or the defaults of the HTTP server.
WITHOUT_EFFECT = frozenset(
    (
        *("gpu_memory_utilization", "swap_space", "cpu_offload_gb", "block_size", "kv_cache_memory_bytes", "device"),
        *("max_num_seqs", "max_num_batched_tokens", "enable_chunked_prefill", "enable_prefix_caching"),
        *("scheduling_policy", "async_scheduling", "enforce_eager", "compilation_config", "max_seq_len_to_capture"),
        *("distributed_executor_backend", "disable_custom_all_reduce", "enable_expert_parallel", "model_impl"),
        *("disable_cascade_attn", "attention_backend", "fully_sharded_loras", "max_loras", "max_cpu_loras"),
        *("disable_log_stats", "disable_log_requests", "enable_log_requests", "use_tqdm_on_load", "download_dir"),
        *("served_model_name", "override_generation_config", "limit_mm_per_prompt", "mm_processor_cache_gb"),
        *("subparser", "model_tag"),
    )
)
# These are accepted only at the value with which they change nothing.
_NEUTRAL = {"kv_cache_dtype": "auto", "pipeline_parallel_size": 1, "data_parallel_size": 1, "tokenizer_mode": "auto"}
_CHOICES = {
    "load_format": ("auto", "dummy", "safetensors", "pt"),
    "logprobs_mode": ("raw_logprobs", "processed_logprobs", "raw_logits", "processed_logits"),
}


class UsageContext(str, enum.Enum):
    ENGINE_CONTEXT = "ENGINE_CONTEXT"
    LLM_CLASS = "LLM_CLASS"
    OPENAI_API_SERVER = "OPENAI_API_SERVER"


@dataclass(init=False)
class EngineArgs:
    """It is also what `create_engine_config` gives, and so has the parts of that which worker extensions read."""

    model: str
    tokenizer: str | None = None
    revision: str | None = None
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
    hf_overrides: dict[str, Any] = field(default_factory=dict)

    def __init__(self, model: str, **options: Any) -> None:
        self.model, self.hf_overrides = model, {}
        self.enable_log_requests = self.disable_log_stats = False
        known = WITHOUT_EFFECT | {option.name for option in fields(self)}
        for name, value in options.items():
            if name in known and value in _CHOICES.get(name, [value]):
                setattr(self, name, value)
            elif value and value != _NEUTRAL.get(name):
                telling.refuse(f"a vllm engine with {name}={value!r}" if name in _CHOICES else f"vllm's option {name}")
        self.speculative_config = self.quant_config = None
        self.parallel_config = SimpleNamespace(tensor_parallel_size=self.tensor_parallel_size, data_parallel_size=1)
        self.model_config = SimpleNamespace(model=model, quantization=None)

    @classmethod
    def from_cli_args(cls, arguments: argparse.Namespace) -> EngineArgs:
        return cls(**vars(arguments))

    def create_engine_config(self, usage_context: Any = None) -> EngineArgs:
        return self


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
                values = given[word[2:].replace("-", "_")] = []
            else:
                values.append(word)
        options = {name: _value(words) for name, words in given.items() if not name.startswith("no_")}
        options.update({name[3:]: False for name in given if name.startswith("no_")})
        return argparse.Namespace(subparser="serve", model_tag=args[1], **options)


def cmd_init() -> list[Any]:
    """The parser above needs no subcommand to be set up."""
    return []
