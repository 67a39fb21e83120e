"""A learner made of Megatron's DDP, optimizer, scheduler and distributed checkpoint."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
from torch import Tensor, nn

from qualification.reference.megatron import convert
from qualification.reference.megatron.model import LoopedGPT
from qualification.reference.model.transformer import Actor, Critic
from qualification.reference.training.learner import lr_floor
from qualification.reference.training.settings import Settings

# Megatron falls back on these where neither Apex nor Transformer Engine is installed.
_STOCK_ADAMS = (torch.optim.Adam, torch.optim.AdamW)


def _momentum_to_load_into(optimizer: torch.optim.Optimizer, config: object = None) -> None:
    """Megatron loads only into state that exists, and has no initialiser for torch's SGD.

    Adam's would give it moments that it does not have, and leave out the momentum that it does.
    """
    for group in optimizer.param_groups:
        if group["momentum"]:
            for parameter in group["params"]:
                optimizer.state[parameter].setdefault("momentum_buffer", torch.zeros_like(parameter))


def _moments_to_load_into(optimizer: torch.optim.Optimizer) -> None:
    """The distributed optimizer reads Adam's step count before it has loaded one."""
    for parameter in (parameter for group in optimizer.param_groups for parameter in group["params"]):
        moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
        optimizer.state[parameter] = {"step": torch.tensor(0.0), **moments}


def _restore_steps(optimizer: torch.optim.Optimizer) -> None:
    """It also leaves all parameters sharing one count, which holds the value from before the load."""
    for group in optimizer.param_groups:
        for moments in filter(None, map(optimizer.state.get, group["params"])):
            moments["step"] = torch.tensor(float(group["step"]))


class MegatronLearner:
    def __init__(self, source: nn.Module, optimizer: str, lr: float, settings: Settings) -> None:
        assert isinstance(source, (Actor, Critic))
        self.model = LoopedGPT(source)
        self.shared_out = settings.distributed_optimizer and optimizer == "adam"  # It supports no other.
        wrapping = DistributedDataParallelConfig(use_distributed_optimizer=self.shared_out)
        self.parallel = DistributedDataParallel(self.model.config, wrapping, self.model)
        config = OptimizerConfig(
            optimizer=optimizer,
            lr=lr,
            min_lr=lr * lr_floor(settings),
            weight_decay=settings.weight_decay,
            sgd_momentum=settings.momentum,
            clip_grad=settings.max_grad_norm,
            use_distributed_optimizer=self.shared_out,
        )
        self.optimizer = get_megatron_optimizer(config, [self.parallel])
        self.parts = getattr(self.optimizer, "chained_optimizers", [self.optimizer])
        for part in self.parts:
            part.init_state_fn = part.init_state_fn or _momentum_to_load_into
        self.schedule = OptimizerParamScheduler(
            self.optimizer,
            init_lr=lr * lr_floor(settings),
            max_lr=lr,
            min_lr=lr * lr_floor(settings),
            lr_warmup_steps=settings.warmup_samples,
            lr_decay_steps=max(settings.total_samples, settings.warmup_samples + 1),
            lr_decay_style="linear",
            start_wd=settings.weight_decay,
            end_wd=settings.weight_decay,
            wd_incr_steps=settings.total_samples,
            wd_incr_style="constant",
        )

    def __call__(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        assert positions is None, "this back end does not pack"
        output: Tensor = self.parallel(tokens)
        return output

    def step(self, losses: Iterable[Tensor], samples: int) -> float:
        self.parallel.zero_grad_buffer()
        self.optimizer.zero_grad()
        for loss in losses:
            loss.backward()
        self.parallel.finish_grad_sync()
        _, norm, _ = self.optimizer.step()
        self.schedule.step(samples)
        return float(norm)

    def weights(self) -> dict[str, Tensor]:
        return convert.from_megatron({name: p.detach() for name, p in self.model.named_parameters()}, self.model.shape)

    def _state(self, loading: bool) -> dict[str, Any]:
        metadata = {"dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True)}
        model = self.model.sharded_state_dict(metadata=metadata)
        form = {"metadata": metadata | {"distrib_optim_sharding_type": "dp_reshardable"}} if self.shared_out else {}
        optimizer = self.optimizer.sharded_state_dict(model, is_loading=loading, **form)
        return {"model": model, "optimizer": optimizer, "opt_param_scheduler": self.schedule.state_dict()}

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        torch.distributed.barrier()
        dist_checkpointing.save(self._state(loading=False), str(folder))

    def load(self, folder: Path) -> None:
        stock = [part.optimizer for part in self.parts if self.shared_out and isinstance(part.optimizer, _STOCK_ADAMS)]
        for adam in stock:
            _moments_to_load_into(adam)
        state = dist_checkpointing.load(self._state(loading=True), str(folder))
        self.model.load_state_dict(state["model"])
        with torch.no_grad():  # In float32, the distributed optimizer copies straight into the parameters.
            self.optimizer.load_state_dict(state["optimizer"])
        for adam in stock:
            _restore_steps(adam)
        self.schedule.load_state_dict(state["opt_param_scheduler"])
