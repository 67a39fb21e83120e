"""verl's own policy losses, as functions of one batch."""

import torch
from verl.trainer.ppo import core_algos
from verl.workers.config import ActorConfig


def _call(name: str, batch: dict, **settings) -> torch.Tensor:
    new, old = (
        torch.log_softmax(batch[key] / batch["temperature"], -1).gather(-1, batch["tokens"][..., None])[..., 0]
        for key in ("logits", "old_logits")
    )
    config = ActorConfig(strategy="fsdp", rollout_n=1, ppo_micro_batch_size_per_gpu=1, **settings)
    loss = core_algos.get_policy_loss_fn(name)
    return loss(old, new, batch["advantages"], batch["mask"], config.loss_agg_mode, config)[0]


def ppo(batch: dict) -> torch.Tensor:
    return _call("vanilla", batch)


def dppo_tv(batch: dict) -> torch.Tensor:
    return _call("dppo_tv", batch)


def dppo_kl(batch: dict) -> torch.Tensor:
    return _call("dppo_kl", batch)
