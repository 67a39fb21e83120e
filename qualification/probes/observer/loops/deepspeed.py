"""A loop of the program's own around a DeepSpeed engine, or around its pipeline."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .. import forward, loaders, recomputing, variation
from ..patching import around, before
from . import replay

KIND = "DeepSpeed"
_latest: list[Any] = []


def _is_pipeline(engine: Any) -> bool:
    return hasattr(engine, "train_batch")


def _describe(engine: Any) -> dict[str, Any]:
    fixed, fed, batch = {"evaluation": replay.OWN_LOOP}, loaders.feeding(), engine.train_micro_batch_size_per_gpu()
    if _is_pipeline(engine):  # Its micro-batches are halved as it takes them, and only some stages have a loader.
        fixed["ranks"], fed = "each rank is a stage of a pipeline", {"batch": batch, "halves": True}
    elif fed["batch"] != batch:
        fixed["accumulation"] = fixed["ranks"] = "no torch DataLoader was seen to make its micro-batches"
    return {
        **fed,
        "accumulation": engine.gradient_accumulation_steps(),
        "drops_rows": True,  # A window goes on into the next epoch.
        "can_recompute": bool(recomputing.switches(engine.module)),
        "replays": True,
        "fixed": fixed,
    }


def _claim(engine: Any, *_: Any, **__: Any) -> None:
    _latest[:] = [engine]
    variation.claim(KIND, lambda: _describe(engine))


def _configure(config: Any) -> None:
    if (own := variation.wanted()).batch:
        config.train_micro_batch_size_per_gpu, config.gradient_accumulation_steps = own.batch, own.accumulation
        config.train_batch_size = None


def _halves(batch: Any) -> Iterator[Any]:
    for half in (0, 1):
        yield pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.chunk(2)[half], batch)  # noqa: B023


def attach(module: Any) -> None:
    before(module.DeepSpeedEngine, "backward", _claim)
    before(module.PipelineEngine, "train_batch", _claim)
    if not (own := variation.of(KIND)):
        return
    attend = replay.between_updates(
        lambda at: _latest[0].save_checkpoint(at), lambda at: _latest[0].load_checkpoint(at)
    )

    def train_batch(original: Callable[..., Any], engine: Any, data_iter: Any = None) -> Any:
        attend()
        if own.batch and data_iter is not None:
            data_iter = (half for batch in data_iter for half in _halves(batch))
        return original(engine, data_iter)

    before(module.DeepSpeedConfig, "_configure_train_batch_size", _configure)
    before(module.DeepSpeedEngine, "_configure_distributed_model", lambda _, model: recomputing.switch(model))
    around(module.PipelineEngine, "train_batch", train_batch)
    forward.before_each_pass.append(lambda: attend() if _latest and not _is_pipeline(_latest[0]) else None)
