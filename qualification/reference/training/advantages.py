"""From rewards to advantages. B samples, T response positions."""

import torch
from torch import Tensor


def gae(
    rewards: Tensor, values: Tensor, lengths: Tensor, gamma: float = 1.0, lam: float = 0.95
) -> tuple[Tensor, Tensor]:
    """[B] rewards, paid at each response's last position, and [B,T] values to [B,T] advantages and returns."""
    positions = torch.arange(values.shape[1], device=values.device)
    inside = positions < lengths[:, None]
    values = torch.where(inside, values, 0.0)
    paid = torch.where(positions == lengths[:, None] - 1, rewards[:, None].to(values.dtype), 0.0)
    deltas = paid + gamma * torch.nn.functional.pad(values[:, 1:], (0, 1)) - values
    advantages, running = torch.zeros_like(values), torch.zeros_like(values[:, 0])
    for position in reversed(range(values.shape[1])):
        running = deltas[:, position] + gamma * lam * running
        advantages[:, position] = running
    return advantages, advantages + values


def whiten(advantages: Tensor, mask: Tensor) -> Tensor:
    """Over all unmasked tokens, with the unbiased variance and the epsilon inside the root."""
    kept = advantages[mask > 0]
    if not len(kept):
        raise ValueError("cannot whiten: every token is masked")
    variance = kept.var() if len(kept) > 1 else kept.new_zeros(())
    return (advantages - kept.mean()) / torch.sqrt(variance + 1e-8)


def group_advantages(rewards: Tensor) -> Tensor:
    """[groups, n] rewards, with the unbiased deviation and the epsilon outside the root."""
    if rewards.shape[1] < 2:
        raise ValueError("a group needs at least two samples")
    # Measured from the first reward, a group of equal rewards is exactly zero. Its rounded mean would not be.
    shifted = rewards - rewards[:, :1]
    return (shifted - shifted.mean(1, keepdim=True)) / (shifted.std(1, keepdim=True) + 1e-6)


def leave_one_out(rewards: Tensor) -> Tensor:
    """[groups, n] rewards, each against the mean and deviation of the others; unscaled where those are all equal."""
    size = rewards.shape[1]
    if size < 2:
        return torch.zeros_like(rewards)
    others = rewards[:, None].expand(-1, size, -1)[:, ~torch.eye(size, dtype=torch.bool)].view(-1, size, size - 1)
    shifted = others - others[..., :1]  # As above: equal rewards must have a deviation of exactly zero.
    deviation = shifted.std(-1) if size > 2 else torch.zeros_like(rewards)
    return (rewards - others[..., 0] - shifted.mean(-1)) / torch.where(deviation > 0, deviation + 1e-6, 1.0)
