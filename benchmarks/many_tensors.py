"""Trains a chain of small layers, and saves now and then. Usage: many_tensors.py TENSORS UPDATES [--resume]"""

import sys

import torch

tensors, updates = map(int, sys.argv[1:3])
torch.manual_seed(0)
layers = torch.nn.ModuleList(torch.nn.Linear(16, 16) for _ in range(tensors // 2))
optimizer = torch.optim.AdamW(layers.parameters(), 1e-3)
done = 0
if "--resume" in sys.argv:
    done, weights, moments = torch.load("last.pt")
    layers.load_state_dict(weights)
    optimizer.load_state_dict(moments)
for update in range(done + 1, updates + 1):
    states = inputs = torch.randn(8, 16, generator=torch.Generator().manual_seed(update))
    for layer in layers:
        states = states + layer(states).tanh() / len(layers)
    (states + inputs).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if update == updates // 2:
        torch.save([update, layers.state_dict(), optimizer.state_dict()], "last.pt")
