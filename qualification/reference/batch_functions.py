"""The reference stack's numerics as any user offers theirs to the `objectives` stage: a function of one batch each."""

from collections.abc import Callable

import torch
from torch import Tensor

from qualification.reference.training import advantages, objectives
from qualification.reference.training.objectives import Batch, Loss


def _accumulated(name: str, batch: Batch) -> Tensor:
    """Each micro-batch's loss is weighed by its share of the samples."""
    parts, total = batch.get("micro_batches", 1), len(batch["mask"])
    pieces = {key: value.chunk(parts) for key, value in batch.items() if isinstance(value, Tensor)}
    micro = [{**batch, **{key: piece[number] for key, piece in pieces.items()}} for number in range(parts)]
    losses: list[Loss] = [getattr(objectives, name)(part) for part in micro]
    return sum(
        (loss.value * len(part["mask"]) / total for loss, part in zip(losses, micro, strict=True)),
        batch["mask"].new_zeros(()),
    )


def __getattr__(name: str) -> Callable[[Batch], Tensor]:
    """Any other loss over logits, which can be split into micro-batches."""
    getattr(objectives, name)
    return lambda batch: _accumulated(name, batch)


def async_grpo(batch: Batch) -> Tensor:
    return objectives.async_grpo(batch).value


def flow_dppo_gaussian(batch: Batch) -> Tensor:
    return objectives.flow_dppo_gaussian(batch).value


def value_loss(batch: Batch) -> Tensor:
    return objectives.value_loss(batch["values"], batch["old_values"], batch["returns"], batch["mask"]).value


def gae(batch: Batch) -> Tensor:
    return advantages.gae(batch["rewards"], batch["values"], batch["lengths"])[0]


def whiten(batch: Batch) -> Tensor:
    return advantages.whiten(batch["advantages"], batch["mask"])


def group_advantages(batch: Batch) -> Tensor:
    return advantages.group_advantages(batch["rewards"])


def leave_one_out(batch: Batch) -> Tensor:
    return advantages.leave_one_out(batch["rewards"])


def categorical_kl(batch: Batch) -> Tensor:
    return objectives.categorical_kl(batch)


def entropy(batch: Batch) -> Tensor:
    log_p = objectives.log_distribution(batch["logits"], batch["temperature"])
    return -(torch.exp(log_p) * log_p.masked_fill(log_p.isneginf(), 0.0)).sum(-1)


def k1(batch: Batch) -> Tensor:
    estimate: Tensor = batch["logprobs"] - batch["ref_logprobs"]
    return estimate


def k2(batch: Batch) -> Tensor:
    return k1(batch).square() / 2


def k3(batch: Batch) -> Tensor:
    return objectives.k3(batch["logprobs"] * batch["mask"], batch["ref_logprobs"] * batch["mask"])
