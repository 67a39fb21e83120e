"""NCCL's process groups are answered by gloo, and the wrappers that shard or replicate a model are given the CPU."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..listener import Listener
from ..patching import Hook
from ..settings import NCCL
from . import telling
from .cuda import devices

_GROUPS = ("init_process_group", "new_group", "barrier", "broadcast_object_list")
_IN_ONE_TENSOR = ("all_gather_into_tensor", "all_gather_single", "reduce_scatter_tensor", "reduce_scatter_single")
_OF_NCCL = ("device_id", "device_ids", "output_device", "pg_options", "device")
_MESH = "torch.distributed.device_mesh"


def _on_gloo(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    call = inspect.signature(original).bind(*arguments, **named)
    if "nccl" in str(call.arguments.get("backend")).lower():
        telling.used(NCCL)
        call.arguments["backend"] = "gloo"
    for name in _OF_NCCL:
        if name in call.arguments:
            call.arguments[name] = None
    return original(*call.args, **call.kwargs)


def _start_group(original: Callable[..., Any], /, backend: Any = None, *arguments: Any, **named: Any) -> Any:
    """Without a backend, a torch that was built for CUDA would choose NCCL."""
    return _on_gloo(original, backend or "nccl", *arguments, **named)


def _beside_the_default_group(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Trainers call this helper of torch's themselves, for a group that takes in an engine's processes."""
    call = inspect.signature(original).bind(*arguments, **named)
    if "nccl" in str(call.arguments["backend"]).lower():
        telling.used(NCCL)
        call.arguments["backend"] = sys.modules["torch.distributed"].Backend("gloo")
    return original(*call.args, **call.kwargs)


def _mesh_on_cpu(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    call = inspect.signature(original).bind(*arguments, **named)
    if devices.is_gpu(call.arguments["device_type"]):
        telling.used(NCCL)
        call.arguments["device_type"] = "cpu"
    return original(*call.args, **call.kwargs)


def _shard_flat(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    call = inspect.signature(original).bind(*arguments, **named)
    call.arguments["device_id"] = devices.MAYBE_GPU
    return original(*call.args, **call.kwargs)


def _flattened(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """NCCL takes the ranks' parts stacked or joined, and gloo only joined."""
    call = inspect.signature(original).bind(*arguments, **named)
    output, given = list(call.arguments)[:2]
    if call.arguments[output].dim() != call.arguments[given].dim():
        call.arguments.update({name: call.arguments[name].view(-1) for name in (output, given)})
    return original(*call.args, **call.kwargs)


def _rank(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """The workers of an engine are threads here, and each has a rank of its own."""
    rank = devices.state.thread.rank
    return original(*arguments, **named) if rank is None else rank


class Nccl(Listener):
    def hooks(self) -> Iterator[Hook]:
        aliases = ("torch.distributed.distributed_c10d",)
        for name in _GROUPS:
            yield Hook(f"torch.distributed:{name}", _start_group if name == "init_process_group" else _on_gloo, aliases)
        yield Hook("torch.distributed.distributed_c10d:_new_process_group_helper", _beside_the_default_group)
        for name in _IN_ONE_TENSOR:
            yield Hook(f"torch.distributed:{name}", _flattened, aliases, optional=True)
        yield Hook("torch.distributed:is_nccl_available", lambda _: True)
        yield Hook("torch.distributed:get_rank", _rank)
        yield Hook("torch.nn.parallel:DistributedDataParallel.__init__", _on_gloo)
        yield Hook(f"{_MESH}:init_device_mesh", _mesh_on_cpu, aliases=("torch.distributed",))
        yield Hook(f"{_MESH}:DeviceMesh.__init__", _mesh_on_cpu)
        yield Hook("torch.distributed.fsdp.fully_sharded_data_parallel:FullyShardedDataParallel.__init__", _shard_flat)
        # It refuses to broadcast from the CPU only because NCCL could not.
        check = "torch.distributed.fsdp._init_utils:_check_module_states_for_sync_module_states"
        yield Hook(check, lambda *_: None, optional=True)
