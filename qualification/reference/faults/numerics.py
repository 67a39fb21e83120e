"""Losses and advantages that are wrong in the same way in every arm."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from qualification.reference import batch_functions
from qualification.reference.faults.planting import Original, fault, replace
from qualification.reference.training import advantages, objectives
from qualification.reference.training.objectives import Batch, Loss


def _with_batch(name: str, change: Any) -> None:
    replace(objectives, name, lambda loss, batch, *rest: loss({**batch, **change(batch)}, *rest))
    if name in objectives.OBJECTIVES:  # The trainer looks its loss up there.
        objectives.OBJECTIVES[name] = getattr(objectives, name)


@fault
def no_clip() -> None:
    replace(objectives, "_clipped", lambda clipped, ratio, advantage, low, high: clipped(ratio, advantage, 1e9, 1e9))


@fault
def clip_slightly_wide() -> None:
    replace(objectives, "_clipped", lambda clip, ratio, advantage, low, high: clip(ratio, advantage, low, high + 0.002))


@fault
def mean_over_tokens() -> None:
    def reduce(_: Original, terms: Tensor, mask: Tensor, **__: Tensor) -> Loss:
        return Loss((terms * mask).sum() / mask.sum().clamp(min=1), {})

    replace(objectives, "_reduce", reduce)


@fault
def divide_by_no_tokens() -> None:
    replace(objectives, "_reduce", lambda _, terms, mask, **__: Loss(((terms * mask).sum(1) / mask.sum(1)).mean(), {}))


@fault
def divide_by_accumulation() -> None:
    replace(batch_functions, "_accumulated", lambda total, name, batch: total(name, batch) / batch["micro_batches"])


@fault
def loss_without_temperature() -> None:
    _with_batch("ppo", lambda batch: {"temperature": 1.0})


@fault
def shift_mask() -> None:
    _with_batch("ppo", lambda batch: {"mask": batch["mask"].roll(1, 1)})


@fault
def mask_by_token() -> None:
    _with_batch("ppo", lambda batch: {"mask": batch["mask"] * (batch["tokens"] != 0)})


@fault
def flip_sign() -> None:
    def flipped(loss: Original, batch: Batch) -> Loss:
        return Loss(-loss(batch).value, {})

    replace(objectives, "ppo", flipped)
    objectives.OBJECTIVES["ppo"] = objectives.ppo


@fault
def no_lower_clamp() -> None:
    replace(objectives, "dppo", lambda loss, batch: loss(batch, low=0.0))


@fault
def gate_ignores_direction() -> None:
    replace(objectives, "_outward", lambda _, ratio, advantage: (advantage > 0, advantage < 0))


@fault
def gate_on_reverse_kl() -> None:
    _with_batch("categorical_kl", lambda batch: {"logits": batch["old_logits"], "old_logits": batch["logits"]})


@fault
def min_p_leaves_the_mean() -> None:
    def without_rare(batch: Batch) -> Batch:
        likely = objectives.token_logprobs(batch["logits"], batch["tokens"], batch["temperature"]).exp() >= 0.001
        return {"mask": batch["mask"] * likely}

    _with_batch("async_grpo", without_rare)


@fault
def halve_value_loss() -> None:
    replace(
        objectives, "value_loss", lambda loss, *given: dataclasses.replace(whole := loss(*given), value=whole.value / 2)
    )


@fault
def bootstrap_from_padding() -> None:
    def gae(original: Original, rewards: Tensor, values: Tensor, lengths: Tensor) -> Any:
        return original(
            rewards + torch.nn.functional.pad(values, (0, 1)).gather(1, lengths[:, None])[:, 0], values, lengths
        )

    replace(advantages, "gae", gae)


@fault
def whiten_padding() -> None:
    replace(advantages, "whiten", lambda whiten, values, mask: whiten(values, torch.ones_like(mask)))


@fault
def normalise_across_groups() -> None:
    replace(advantages, "group_advantages", lambda group, rewards: group(rewards.view(1, -1)).view_as(rewards))


@fault
def variance_residue() -> None:
    def by_moments(_: Original, rewards: Tensor) -> Tensor:
        others = rewards.shape[1] - 1
        mean, square = ((power.sum(1, keepdim=True) - power) / others for power in (rewards, rewards.square()))
        deviation = ((square - mean.square()) * others / (others - 1)).sqrt().nan_to_num(0.0, 0.0)
        return (rewards - mean) / torch.where(deviation > 0, deviation + 1e-6, 1.0)

    replace(advantages, "leave_one_out", by_moments)


@fault
def kl_ignores_reference() -> None:
    replace(
        objectives, "k3", lambda k3, current, reference: k3(current, reference).detach() + current - current.detach()
    )
