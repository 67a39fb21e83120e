"""GRPO on so few prompts that they are shuffled anew every third rollout. With `mixed`, its groups cut across them."""

import random
import sys

import torch
from torch import nn

GROUP, PROMPTS, WORDS = 4, 4, 24
random.seed(0)
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(WORDS, 16), nn.Tanh(), nn.Linear(16, WORDS))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
prompts = [[number, number + 1, number + 7] for number in range(12)]


@torch.no_grad()
def sample(rows):
    for _ in range(6):
        rows = torch.cat([rows, torch.multinomial(model(rows)[:, -1].softmax(-1), 1)], 1)
    return rows


def advantages(rewards):
    if sys.argv[1] == "mixed":
        table = rewards.view(GROUP, PROMPTS)
        return (table - table.mean(0)).flatten()
    table = rewards.view(PROMPTS, GROUP)
    return (table - table.mean(1, keepdim=True)).flatten()


for _ in range(20):
    random.shuffle(prompts)
    for start in range(0, len(prompts), PROMPTS):
        rows = sample(torch.tensor(prompts[start : start + PROMPTS]).repeat_interleave(GROUP, 0))
        logprobs = model(rows)[:, 2:-1].log_softmax(-1).gather(-1, rows[:, 3:, None])[..., 0]
        loss = -(advantages(rows[:, 3:].float().mean(1))[:, None] * logprobs).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
