"""The fused cross entropy, with the two habits in which it differs from torch's and which can spoil a run silently.

It may write its gradient over the logits, and a label outside the vocabulary is no error.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from ...settings import FLASH_ATTENTION
from .. import gaps, telling


def _overwrite_after_backward(scores: Tensor, logits: Tensor, scale: float) -> None:
    """As a kernel's write, it is hidden from autograd. So whatever else has saved the logits finds the gradient there."""
    memory = logits.data

    def overwrite(gradient: Tensor | None) -> None:
        if gradient is not None:
            memory.copy_(gradient.detach() * scale)

    scores.register_hook(overwrite)


def cross_entropy_loss(
    logits: Tensor,
    labels: Tensor,
    precomputed_lse: Any = None,
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    lse_square_scale: float = 0.0,
    ignore_index: int = -100,
    inplace_backward: bool = False,
    process_group: Any = None,
) -> tuple[Tensor, Tensor]:
    """For each row its loss, and the part of that which is a penalty on the normaliser."""
    telling.used(FLASH_ATTENTION)
    if process_group is not None and torch.distributed.get_world_size(process_group) > 1:
        telling.refuse("flash_attn.cross_entropy_loss over a vocabulary that is split among ranks")
    gaps.refuse_given("flash_attn.cross_entropy_loss", precomputed_lse=precomputed_lse)
    if logits.dim() != 2 or labels.shape != logits.shape[:1] or logit_scale <= 0:
        raise AssertionError("flash-attn's cross entropy takes rows of logits, a label for each, and a positive scale")
    scores = logits.float() * logit_scale
    if inplace_backward and scores.requires_grad and logits.stride(1) == 1:  # Of other strides it makes a copy.
        _overwrite_after_backward(scores, logits, logit_scale)
    is_known, is_counted = (labels >= 0) & (labels < scores.shape[1]), labels != ignore_index
    logs = scores.log_softmax(1)
    losses = -logs.gather(1, labels.long().where(is_known, 0)[:, None])[:, 0]
    if (is_counted & ~is_known).any():  # Such a label costs nothing, and yet its gradient lowers every logit.
        normalisers = scores.logsumexp(1)
        losses = losses.where(is_known, normalisers - normalisers.detach())
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * logs.mean(1)
    penalties = torch.zeros_like(losses)
    if lse_square_scale:
        penalties = lse_square_scale * scores.logsumexp(1).square()
    return (losses + penalties).where(is_counted, 0), penalties.detach().where(is_counted, 0)


class CrossEntropyLoss(nn.Module):
    def __init__(
        self,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        logit_scale: float = 1.0,
        lse_square_scale: float = 0.0,
        inplace_backward: bool = False,
        process_group: Any = None,
        return_z_loss: bool = False,
    ) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise NotImplementedError(f"flash-attn's cross entropy has no reduction {reduction!r}")
        self.ignore_index, self.reduction, self.return_z_loss = ignore_index, reduction, return_z_loss
        self._options = (label_smoothing, logit_scale, lse_square_scale, ignore_index, inplace_backward, process_group)

    def _reduced(self, values: Tensor, target: Tensor) -> Tensor:
        if self.reduction == "mean":
            return values.sum() / (target != self.ignore_index).sum()
        return values.sum() if self.reduction == "sum" else values

    def forward(self, input: Tensor, target: Tensor, precomputed_lse: Any = None) -> Any:
        losses, penalties = cross_entropy_loss(input, target, precomputed_lse, *self._options)
        loss = self._reduced(losses, target)
        return (loss, self._reduced(penalties, target)) if self.return_z_loss else loss
