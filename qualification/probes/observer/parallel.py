"""Which rank this is, and which part of the model it holds."""

from __future__ import annotations

import functools
import os
import runpy
import sys
from collections.abc import Callable, Iterable
from typing import Any

from . import journal, seeds
from .patching import around, before

_exchanges = [False]


def is_sharded(tensor: Any) -> bool:
    placements = getattr(tensor, "placements", ())
    own = any(getattr(tensor, name, False) for name in ("tensor_model_parallel", "_is_flat_param", "_fsdp_flattened"))
    return own or hasattr(tensor, "ds_id") or any(not placement.is_replicate() for placement in placements)


def has_whole_gradient(tensor: Any) -> bool:
    """Whether the gradient that is recorded for a twin is that of all the shards together."""
    return not is_sharded(tensor) or hasattr(tensor, "ds_id") or hasattr(tensor, "full_tensor")


def _part(roots: list[Any], parameters: Iterable[Any]) -> str | None:
    """Ranks with the same part are data-parallel peers. None where no live object says so."""
    megatron = sys.modules.get("megatron.core.parallel_state")
    if megatron and megatron.model_parallel_is_initialized():
        kinds = ("tensor_model", "pipeline_model", "context", "expert_model")
        return str([getattr(megatron, f"get_{kind}_parallel_rank")() for kind in kinds])
    wrappers = {kind.__name__: module for root in roots for module in root.modules() for kind in type(module).__mro__}
    distributed = sys.modules["torch.distributed"]
    for name, attribute in (("DeepSpeedEngine", "data_parallel_group"), ("DistributedDataParallel", "process_group")):
        if group := getattr(wrappers.get(name), attribute, None):
            return str(distributed.get_process_group_ranks(group))
    split = next((own for own in parameters if hasattr(own, "placements") and is_sharded(own)), None)
    if split is not None:
        # FSDP's own dimensions come first. Any other holds another part of the model.
        own = ("FSDPModule" in wrappers) + ("FSDPModule" in wrappers and split.placements[0].is_replicate())
        return str(list(split.device_mesh.get_coordinate())[own:])
    return "" if wrappers.keys() & {"DeepSpeedEngine", "FullyShardedDataParallel"} else None


def identity(roots: list[Any], parameters: Iterable[Any]) -> dict[str, Any]:
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        rank, size = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
        return {"rank": int(rank), "world": int(size)} if rank.isdigit() and size.isdigit() else {}
    own = {"rank": distributed.get_rank(), "world": distributed.get_world_size()}
    return {**own, "part": _part(roots, parameters), "pipelined": _exchanges[0]}


def attach(torch: Any) -> None:
    def initialise(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        result = original(*arguments, **named)
        seeds.for_rank(distributed.get_rank())
        return result

    def exchanged(*_: Any, **__: Any) -> None:
        _exchanges[0] = True

    if (distributed := torch.distributed).is_available():
        around(distributed, "init_process_group", initialise, distributed.distributed_c10d)
        # torch compares `isend` and `irecv` by identity, so a pipeline is known by the other three.
        for name in ("send", "recv", "batch_isend_irecv"):
            before(distributed, name, exchanged)


def _with_observer(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    runtime = dict(named.get("runtime_env") or {})
    given = dict(runtime.get("env_vars") or {})
    path = os.pathsep.join(filter(None, [journal.settings()["site"], given.get("PYTHONPATH")]))
    ours = {name: os.environ[name] for name in journal.settings()["forward"] if name in os.environ}
    runtime["env_vars"] = {**given, **ours, "PYTHONPATH": path}
    return original(*arguments, **{**named, "runtime_env": runtime})


def attach_ray(worker: Any) -> None:
    """The workers of a cluster that is already running inherit nothing from the command."""
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:  # A submitted job has it already, and Ray refuses it twice.
        around(worker, "init", _with_observer)


def attach_ray_jobs(module: Any) -> None:
    """`ray job submit` replaces the PYTHONPATH with the job's own."""
    around(module.JobSubmissionClient, "submit_job", _with_observer)


@functools.cache
def testify() -> None:
    """In a campaign. A process that is ended from outside could not say at its exit where it ran."""
    if witness := os.environ.get("QUALIFY_WITNESS"):
        journal.write("witness", worker=runpy.run_path(witness)["describe"]("trainer"))
