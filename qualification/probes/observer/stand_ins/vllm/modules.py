"""The modules of vLLM that trainers import, and where each of their names is defined."""

from __future__ import annotations

from ..gaps import refused

VERSION = "0.24.0"


def _from(home: str, *names: str) -> dict[str, str]:
    return dict.fromkeys(names, f"vllm.{home}")


_ARGUMENTS = {"EngineArgs": "vllm.arguments", "AsyncEngineArgs": "vllm.arguments:EngineArgs"}
_OUTPUTS = _from("outputs", "RequestOutput", "CompletionOutput")
_PROMPTS = _from("requests", "TokensPrompt", "TextPrompt")
_ASYNC = {"AsyncLLM": "vllm.clients", "AsyncLLMEngine": "vllm.clients:AsyncLLM"}

MODULES = {
    "vllm": {**_ARGUMENTS, **_OUTPUTS, **_PROMPTS, **_ASYNC, "LLM": "vllm.clients", "SamplingParams": "vllm.requests"},
    "vllm.engine.arg_utils": _ARGUMENTS,
    "vllm.engine.async_llm_engine": _ASYNC,
    "vllm.v1.engine.async_llm": _ASYNC,
    "vllm.entrypoints.llm": _from("clients", "LLM"),
    "vllm.version": {},
    "vllm.logger": _from("surroundings", "init_logger"),
    "vllm.triton_utils": _from("surroundings", "triton", "tl"),
    "vllm.config": _from("surroundings", "set_current_vllm_config", "CompilationConfig"),
    "vllm.v1.metrics.reader": {**_from("surroundings", "get_metrics_snapshot"), **refused("Gauge", "Counter")},
    "vllm.v1.metrics.loggers": refused("PrometheusStatLogger"),
    "vllm.v1.engine.core": refused("EngineCoreProc"),
    "vllm.v1.engine.utils": refused("CoreEngineProcManager"),
    "vllm.v1.worker.gpu_worker": refused("Worker"),
    "vllm.model_executor.layers.fused_moe.routed_experts": refused("RoutedExperts"),
    "vllm.model_executor.layers.fused_moe.runner.moe_runner": refused("MoERunner"),
    "vllm.sampling_params": {
        **_from("requests", "SamplingParams", "RequestOutputKind"),
        **_from("absent", "StructuredOutputsParams", "GuidedDecodingParams"),
    },
    "vllm.inputs": _PROMPTS,
    "vllm.outputs": _OUTPUTS,
    "vllm.logprobs": _from("outputs", "Logprob"),
    "vllm.utils": _from("requests", "random_uuid"),
    "vllm.utils.network_utils": _from("communicator", "get_ip", "get_open_port"),
    "vllm.utils.argparse_utils": _from("arguments", "FlexibleArgumentParser"),
    "vllm.usage.usage_lib": _from("arguments", "UsageContext"),
    "vllm.entrypoints.cli.serve": {**_from("arguments", "cmd_init"), **_from("absent", "run_headless")},
    "vllm.entrypoints.openai.api_server": _from("absent", "build_app", "init_app_state"),
    "vllm.entrypoints.openai.parser.harmony_utils": _from("absent", "get_encoding"),
    "vllm.distributed.parallel_state": {**_from("worker", "get_world_group"), **refused("get_pp_group")},
    "vllm.distributed.weight_transfer.nccl_engine": _from(
        "absent", "NCCLTrainerSendWeightsArgs", "NCCLWeightTransferEngine"
    ),
    "vllm.distributed.utils": _from("communicator", "StatelessProcessGroup"),
    "vllm.distributed.device_communicators.pynccl": _from("communicator", "PyNcclCommunicator"),
    "vllm.lora.request": _from("lora_request", "LoRARequest"),
    "vllm.lora.lora_model": _from("lora", "LoRAModel"),
    "vllm.lora.peft_helper": _from("lora", "PEFTHelper"),
    "vllm.lora.utils": _from("lora", "get_adapter_absolute_path"),
    "vllm.lora.worker_manager": _from("lora", "LRUCacheWorkerLoRAManager"),
    "vllm.model_executor.layers.linear": _from("absent", "LinearBase"),
    "vllm.model_executor.layers.fused_moe.layer": _from("absent", "FusedMoE"),
    "vllm.model_executor.layers.quantization.fp8": _from("absent", "Fp8Config"),
    "vllm.model_executor.model_loader.utils": _from("model", "process_weights_after_loading"),
}
