"""DeepSpeed: the step of its engine, its partitioned parameters, and a program's loop around an engine or a pipeline."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..experiments import recomputing
from ..experiments.replay import Replay
from ..patching import Hook, before
from ..recorders.loaders import Feeding, Loaders
from ..updates import Stepper, parameters_of, torch_optimizers
from .base import NO_SWITCH, Integration, Loop, Shard

_ENGINE = "deepspeed.runtime.engine:DeepSpeedEngine"
_TRAIN_BATCH = "deepspeed:PipelineEngine.train_batch"
# Where its several optimizers keep the model's parameters.
_GROUPS = ("trainable_param_groups", "bit16_groups", "bf16_groups", "fp16_groups")


def _whole_gradient(parameter: Any) -> Any:
    """Under ZeRO this gathers the gradient. Every rank is here, and asks for the same ones in the same order."""
    # With float32 accumulation each rank has the whole averaged gradient here, and `.grad` is at most a micro-batch's.
    # Some releases' own function returns `.grad` all the same, or fails.
    if getattr(parameter, "_hp_grad", None) is not None:
        return parameter._hp_grad.view(parameter.shape)
    return sys.modules["deepspeed.utils"].safe_get_full_grad(parameter)


def _stepper(engine: Any) -> Stepper:
    wrapper, optimizers = engine.optimizer, torch_optimizers(engine.optimizer)
    if optimizers == [wrapper]:
        return Stepper(id(engine), parameters_of(optimizers), optimizers)
    groups = next(filter(None, map(vars(wrapper).get, _GROUPS)), None) or [list(engine.module.parameters())]
    return Stepper(
        id(engine),
        [parameter for group in groups for parameter in (group["params"] if isinstance(group, dict) else group)],
        optimizers,
        gradient=_whole_gradient,
        masters=list(getattr(wrapper, "fp32_partitioned_groups_flat", None) or parameters_of(optimizers)),
        skipped=lambda: bool(vars(wrapper).get("overflow")),
        loss_scale=float(getattr(wrapper, "loss_scale", 1.0)),
    )


def _is_pipeline(engine: Any) -> bool:
    return hasattr(engine, "train_batch")


def _half(batch: Any, which: int) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.chunk(2)[which], batch)


class DeepSpeed(Integration):
    name = "DeepSpeed"
    versions = ("0.18", "0.20")
    wrappers = ("DeepSpeedEngine",)
    _engine: Any = None
    """The one that trained last."""

    def hooks(self) -> Iterator[Hook]:
        yield Hook(f"{_ENGINE}._take_model_step", self._step)

    def check_hooks(self) -> Iterator[Hook]:
        yield Hook(f"{_ENGINE}.backward", before(self._claim))
        yield Hook(_TRAIN_BATCH, before(self._claim))
        if self.variation:
            self.observer.find(Replay).begin()
            yield Hook("deepspeed:DeepSpeedConfig._configure_train_batch_size", before(self._set_batch))
            yield Hook(f"{_ENGINE}._configure_distributed_model", before(self._switch_recomputing))
            yield Hook(_TRAIN_BATCH, self._train_batch)

    def shard_of(self, parameter: Any) -> Shard | None:
        if getattr(parameter, "ds_tensor", None) is None:
            return None
        return Shard(parameter.ds_tensor, parameter.ds_shape)

    def model_part(self, modules: dict[str, Any]) -> str | None:
        if "DeepSpeedEngine" not in modules:
            return None
        group = getattr(modules["DeepSpeedEngine"], "data_parallel_group", None)
        return str(torch.distributed.get_process_group_ranks(group)) if group else ""

    def _step(self, original: Callable[..., Any], engine: Any, /, *arguments: Any, **named: Any) -> Any:
        with self.observer.updates.stepping(lambda: _stepper(engine)):
            return original(engine, *arguments, **named)

    def _claim(self, engine: Any, /, *_: Any, **__: Any) -> None:
        self._engine = engine
        self.claim_loop(lambda: self._describe(engine))

    def _describe(self, engine: Any) -> Loop:
        fixed = {"evaluation": NO_SWITCH}
        feeding, batch = self.observer.find(Loaders).feeding, engine.train_micro_batch_size_per_gpu()
        if _is_pipeline(engine):  # Its micro-batches are halved as it takes them, and only some stages have a loader.
            fixed["ranks"], feeding = "each rank is a stage of a pipeline", Feeding(batch)
        elif feeding.batch != batch:
            fixed["accumulation"] = fixed["ranks"] = "no torch DataLoader was seen to make its micro-batches"
        return Loop(
            self.name,
            batch=feeding.batch,
            accumulation=engine.gradient_accumulation_steps(),
            rows=feeding.rows,
            drops_rows=True,  # A window goes on into the next epoch.
            halves=_is_pipeline(engine),
            can_recompute=bool(recomputing.switches(engine.module)),
            replays=True,
            fixed=fixed,
        )

    def _set_batch(self, config: Any) -> None:
        vary = self.observer.settings.vary
        if vary.batch:
            config.train_micro_batch_size_per_gpu, config.gradient_accumulation_steps = vary.batch, vary.accumulation
            config.train_batch_size = None

    def _switch_recomputing(self, engine: Any, model: Any) -> None:
        recomputing.switch(model, self.observer.settings.vary.recompute)

    def _save_or_load(self, engine: Any) -> None:
        self.observer.find(Replay).between_updates(engine.save_checkpoint, engine.load_checkpoint)

    def before_pass(self) -> None:
        if self.variation and self._engine is not None and not _is_pipeline(self._engine):
            self._save_or_load(self._engine)

    def _train_batch(self, original: Callable[..., Any], engine: Any, data_iter: Any = None) -> Any:
        self._save_or_load(engine)
        if self.observer.settings.vary.batch and data_iter is not None:
            data_iter = (_half(batch, which) for batch in data_iter for which in (0, 1))
        return original(engine, data_iter)
