"""A regression in a plain loop. Its arguments name how it steps, clips and schedules."""

import sys

import torch
from torch import nn
from torch.nn import functional
from torch.optim import lr_scheduler

HABITS = set(sys.argv[1:])
UPDATES = 60
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
weights = list(model.parameters())


def error(rows=8):
    inputs = torch.randn(rows, 4)
    if "written-out" in HABITS:
        return (model(inputs) - 3 * inputs[:, :1]).pow(2).mean()
    return functional.mse_loss(model(inputs), 3 * inputs[:, :1])


def clip(limit):
    if "clamps" in HABITS:
        for weight in weights:
            weight.grad.data.clamp_(-limit, limit)
    else:
        nn.utils.clip_grad_norm_(weights, limit)


def step_by_hand():
    rate = 0.01 if "adds" in HABITS else -0.01
    if "asks" in HABITS:
        gradients = torch.autograd.grad(error(), weights)
    else:
        model.zero_grad()
        error().backward()
        gradients = [weight.grad for weight in weights]
    with torch.no_grad():
        for weight, gradient in zip(weights, gradients, strict=True):
            weight += rate * gradient


def play():
    maker = nn.Linear(4, 4)
    judging, making = torch.optim.Adam(weights), torch.optim.Adam(maker.parameters())

    def verdict(rows, label):
        return functional.binary_cross_entropy_with_logits(model(rows), torch.full((8, 1), label))

    for _ in range(UPDATES):
        making.zero_grad()
        (-verdict(maker(torch.randn(8, 4)), 0.0)).backward()
        making.step()
        judging.zero_grad()
        verdict(torch.randn(8, 4), 1.0).backward()
        verdict(maker(torch.randn(8, 4)).detach(), 0.0).backward()
        judging.step()


def schedule_of(optimizer):
    length = 20 if "short" in HABITS else UPDATES
    if "cosine" in HABITS:
        return lr_scheduler.CosineAnnealingLR(optimizer, length)
    if "cycles" in HABITS:
        return lr_scheduler.LambdaLR(optimizer, lambda tick: abs(tick % 8 - 4) / 4)
    return lr_scheduler.LambdaLR(optimizer, lambda tick: max(1 - tick / length, 0))


def train():
    optimizer = torch.optim.AdamW(weights, 1e-2)
    schedule, scaler = schedule_of(optimizer), torch.amp.GradScaler("cpu", enabled="scaled" in HABITS)
    for _ in range(UPDATES):
        optimizer.zero_grad()
        for rows in (2, 8) if "uneven" in HABITS else (8, 8):
            loss = error(rows) / 2
            scaler.scale(-loss if "negated" in HABITS else loss).backward()
            if "ticks-often" in HABITS:
                schedule.step()
        if "unscales" in HABITS:
            scaler.unscale_(optimizer)
        if "clips" in HABITS:
            clip(0.5 * scaler.get_scale() if "scales-limit" in HABITS else 0.5)
        if "measures" in HABITS:
            clip(float("inf"))
        scaler.step(optimizer)
        scaler.update()
        if HABITS & {"clips-late", "logs-norm"}:
            clip(float("inf") if "logs-norm" in HABITS else 0.5)
        if "ticks-often" not in HABITS:
            schedule.step()


if "by-hand" in HABITS:
    for _ in range(UPDATES):
        step_by_hand()
elif "plays" in HABITS:
    play()
else:
    train()
