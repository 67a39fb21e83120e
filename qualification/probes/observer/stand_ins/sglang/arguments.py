"""A server's options. One that would change what it computes, and that is not implemented, is refused."""

from __future__ import annotations

import dataclasses
from typing import Any

from .. import telling

GPU_MEMORY_TYPE_WEIGHTS, GPU_MEMORY_TYPE_KV_CACHE, GPU_MEMORY_TYPE_CUDA_GRAPH = "weights", "kv_cache", "cuda_graph"

# Each table gives the options' defaults. Where there is none, it gives their type.
_IMPLEMENTED: dict[str, Any] = {
    **{"model_path": str, "tokenizer_path": str, "revision": str, "trust_remote_code": False, "dtype": "auto"},
    **{"host": "127.0.0.1", "port": 30000, "api_key": str, "random_seed": int, "context_length": int, "tp_size": 1},
    **{"load_format": "auto", "enable_memory_saver": False, "enable_weights_cpu_backup": False},
    **{"enable_deterministic_inference": False, "weight_version": "default"},
}
# They decide only speed, memory, placement and logs, or are about routes that are not served.
_WITHOUT_EFFECT: dict[str, Any] = {
    **dict.fromkeys(("mem_fraction_static", "watchdog_timeout", "schedule_conservativeness"), float),
    **dict.fromkeys(("nccl_port", "base_gpu_id", "gpu_id_step", "moe_dense_tp_size", "dist_timeout"), int),
    **dict.fromkeys(("max_running_requests", "max_total_tokens", "max_prefill_tokens", "chunked_prefill_size"), int),
    **dict.fromkeys(("page_size", "cuda_graph_max_bs", "cuda_graph_max_bs_decode"), int),
    **dict.fromkeys(("dist_init_addr", "attention_backend", "sampling_backend", "moe_a2a_backend"), str),
    **dict.fromkeys(("deepep_mode", "moe_runner_backend", "schedule_policy", "log_level", "served_model_name"), str),
    **dict.fromkeys(("tool_call_parser", "reasoning_parser"), str),
    **dict.fromkeys(("skip_server_warmup", "enable_metrics", "enable_draft_weights_cpu_backup"), False),
    **dict.fromkeys(("disable_radix_cache", "disable_cuda_graph", "disable_overlap_schedule"), False),
    **dict.fromkeys(("disable_custom_all_reduce", "enable_dp_attention", "enable_dp_lm_head"), False),
    **dict.fromkeys(("disable_piecewise_cuda_graph", "disable_prefill_cuda_graph"), False),
    **{"dp_size": 1, "ep_size": 1, "moe_dp_size": 1, "cuda_graph_bs": list},
}
# These are accepted only at their defaults.
_REFUSED: dict[str, Any] = {
    **{"pp_size": 1, "nnodes": 1, "node_rank": 0, "kv_cache_dtype": "auto", "disaggregation_mode": "null"},
    **dict.fromkeys(("quantization", "speculative_algorithm", "rl_on_policy_target", "json_model_override_args"), str),
    **dict.fromkeys(("preferred_sampling_params", "lora_paths"), str),
    **dict.fromkeys(("enable_return_routed_experts", "enable_lora", "enable_fp32_lm_head", "encoder_only"), False),
}
_OPTIONS = {**_IMPLEMENTED, **_WITHOUT_EFFECT, **_REFUSED}
_LONG_NAMES = {"tp_size": "tensor", "dp_size": "data", "pp_size": "pipeline", "ep_size": "expert"}


def _default(name: str) -> Any:
    return None if isinstance(_OPTIONS[name], type) else _OPTIONS[name]


_Fields: Any = dataclasses.make_dataclass("_Fields", [(name, Any, _default(name)) for name in _OPTIONS])


def add_option(parser: Any, flags: list[str], default_or_type: Any) -> None:
    if default_or_type is False:
        parser.add_argument(*flags, action="store_true")
    elif default_or_type is list:
        parser.add_argument(*flags, nargs="+")
    elif isinstance(default_or_type, type):
        parser.add_argument(*flags, type=default_or_type)
    else:
        parser.add_argument(*flags, type=type(default_or_type), default=default_or_type)


class ServerArgs(_Fields):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        for name, value in options.items():
            if name not in _OPTIONS or (name in _REFUSED and value != _default(name)):
                telling.refuse(f"SGLang's option {name}")
        super().__init__(**options)

    @staticmethod
    def add_cli_args(parser: Any) -> None:
        for name, default_or_type in _OPTIONS.items():
            flags = [f"--{name.replace('_', '-')}"]
            if name in _LONG_NAMES:
                flags.append(f"--{_LONG_NAMES[name]}-parallel-size")
            add_option(parser, flags, default_or_type)

    @classmethod
    def from_cli_args(cls, arguments: Any) -> ServerArgs:
        return cls(**{name: value for name, value in vars(arguments).items() if name in _OPTIONS})

    def url(self) -> str:
        return f"http://{self.host}:{self.port}"
