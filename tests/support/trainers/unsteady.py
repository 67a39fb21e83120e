"""A loop that does not repeat itself. Usage: unsteady.py [HABIT]... [resume]

`atomics` rounds a gradient by chance, and `kernel` does so unless torch is asked not to. `arrivals` takes its rows in
any order. The other words are faults and twins.
"""

import os
import random
import sys

import torch
from common import network, rows

words = set(sys.argv[1:])
torch.manual_seed(0)
model = network(0.2)
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step)
parts, turns = {"model": model, "optimizer": optimizer, "schedule": schedule}, [(model, optimizer)]
if "turns" in words:
    parts["critic"] = network()
    parts["of-critic"] = torch.optim.AdamW(parts["critic"].parameters(), 1e-2)
    turns.append((parts["critic"], parts["of-critic"]))
features, targets = rows().tensors
chance, start = random.SystemRandom(), 0

if "resume" in words:
    saved = torch.load("state.pt")
    start = saved["step"]
    for name, part in parts.items():
        if f"loses-{name}" not in words:
            part.load_state_dict(saved[name])
    if "loses-rng" not in words:
        torch.set_rng_state(saved["rng"])

for step in range(start, 20):
    chosen = chance.sample(range(64), 8) if "arrivals" in words else slice(step % 8 * 8, step % 8 * 8 + 8)
    for net, stepper in turns:
        stepper.zero_grad()
        loss = (net(features[chosen]) - targets[chosen]).square().mean()
        (loss * (4 if "summed" in words else 1)).backward()
        if "atomics" in words or ("kernel" in words and not torch.are_deterministic_algorithms_enabled()):
            bits = torch.tensor([byte & 1 for byte in os.urandom(128)]).view(16, 8)
            net[0].weight.grad.mul_(1 + bits * 2.0**-23)
        stepper.step()
    schedule.step()
    state = {name: part.state_dict() for name, part in parts.items()}
    torch.save({**state, "step": step + 1, "rng": torch.get_rng_state()}, "state.pt")
