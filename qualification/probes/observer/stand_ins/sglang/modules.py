"""The modules of SGLang and of its router that trainers import, and where each of their names is defined."""

from __future__ import annotations

VERSION, ROUTER_VERSION = "0.5.15", "0.3.2"


def _from(home: str, *names: str) -> dict[str, str]:
    return dict.fromkeys(names, f"sglang.{home}")


_MEMORY_TYPES = ("GPU_MEMORY_TYPE_CUDA_GRAPH", "GPU_MEMORY_TYPE_KV_CACHE", "GPU_MEMORY_TYPE_WEIGHTS")

MODULES = {
    "sglang": {"Engine": ""},
    "sglang.srt.constants": _from("arguments", *_MEMORY_TYPES),
    "sglang.srt.entrypoints.engine": {"Engine": ""},
    "sglang.srt.entrypoints.http_server": _from("server", "launch_server"),
    "sglang.srt.server_args": _from("arguments", "ServerArgs"),
    "sglang.srt.utils": {**_from("transfer", "MultiprocessingSerializer"), **_from("serving", "kill_process_tree")},
    "sglang.srt.utils.patch_torch": _from("transfer", "monkey_patch_torch_reductions"),
    "sglang.srt.weight_sync.tensor_bucket": _from("transfer", "FlattenedTensorBucket", "FlattenedTensorMetadata"),
}
ROUTER_MODULES = {"sglang_router.launch_router": _from("router", "RouterArgs", "launch_router")}
