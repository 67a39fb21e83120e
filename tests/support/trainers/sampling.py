"""Policy gradients in plain torch, with one of the usual mistakes. Usage: sampling.py KIND"""

import copy
import multiprocessing
import os
import sys

import torch
from torch import nn

kind, PAD, STOP, WORDS, TEMPERATURE = sys.argv[1], 0, 1, 12, 0.7


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.memory = nn.Embedding(WORDS, 16), nn.GRU(16, 16, batch_first=True)
        self.head = nn.Linear(16, WORDS)

    def forward(self, tokens):
        return 4 * self.head(self.memory(self.words(tokens))[0])


@torch.no_grad()
def sample(model, rows):
    ended = torch.zeros(len(rows), dtype=torch.bool)
    for _ in range(6):
        drawn = torch.multinomial(model(rows)[:, -1].div_(TEMPERATURE).softmax(1), 1)[:, 0].masked_fill(ended, PAD)
        rows, ended = torch.cat([rows, drawn[:, None]], 1), ended | (drawn == STOP)
    return rows


def serve(pipe):
    """A sampler in a process of its own, which is sent weights and prompts."""
    engine = Policy()
    for weights, prompts in iter(pipe.recv, None):
        engine.load_state_dict({name: torch.tensor(values) for name, values in weights.items()}, strict=False)
        pipe.send(sample(engine, torch.tensor(prompts)).tolist())


def sample_remotely(prompts, is_first):
    forgotten = "memory" if kind == "remote-forgetful" and not is_first else None
    weights = {name: value.tolist() for name, value in policy.state_dict().items() if name.split(".")[0] != forgotten}
    pipe.send((weights, prompts.tolist()))
    return torch.tensor(pipe.recv())


if kind.startswith("remote"):
    torch.manual_seed(1)  # For the sampler, which inherits it.
    pipe, other_end = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=serve, args=(other_end,), daemon=True).start()
torch.manual_seed(0)
model = policy = Policy()
rank = int(os.environ.get("RANK", 0))
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(policy)
    torch.manual_seed(0 if kind == "alike" else rank)
sampler = copy.deepcopy(policy) if kind in ("copied", "lagging") else Policy() if kind == "teacher" else policy
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
for step in range(8):
    prompts = torch.randint(2, WORDS, (4, 3)).repeat(4, 1)
    rows = sample_remotely(prompts, not step) if kind.startswith("remote") else sample(sampler, prompts)
    stops = rows[:, 3:] == STOP
    live = torch.ones_like(stops) if kind == "unmasked" else stops.cumsum(1) - stops.long() == 0
    if kind == "retokenised":
        rows = rows.masked_fill((rows == 5) & (torch.arange(9) > 2), 6)
    rewards = (rows[:, 3:] > 7).sum(1).float()
    advantages = torch.ones(16) if kind in ("imitating", "teacher") else rewards - rewards.mean()
    logs = (model(rows)[:, 2:-1] / (1 if kind in ("untempered", "imitating") else TEMPERATURE)).log_softmax(2)
    terms = advantages[:, None] * logs.gather(2, rows[:, 3:, None])[..., 0]
    terms = terms - 0.05 * (logs.exp() * logs).sum(2) if kind == "exploring" else terms
    optimizer.zero_grad()
    (-terms * live).mean().backward()
    if kind == "lagging":
        sampler.load_state_dict(policy.state_dict())
    optimizer.step()
    if kind == "copied":
        sampler.load_state_dict(policy.state_dict())
