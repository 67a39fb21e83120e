"""Fits a small regression network on several processes with Accelerate, drawing hard rows first."""

import argparse

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader, Sampler, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--batch", type=int, default=4)
options = parser.parse_args()


class WeightedShuffle(Sampler):
    """Visits every row once per epoch; heavier rows tend to come earlier."""

    def __init__(self, weights, seed=0):
        self.weights, self.seed, self.epoch = weights, seed, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return len(self.weights)

    def __iter__(self):
        generator = torch.Generator().manual_seed(self.seed + self.epoch)
        return iter(torch.multinomial(self.weights, len(self), generator=generator).tolist())


accelerator = Accelerator(cpu=True)
set_seed(0)
features = torch.randn(32, 8)
targets = features.sin().sum(1, keepdim=True)
loader = DataLoader(
    TensorDataset(features, targets), options.batch, sampler=WeightedShuffle(1 + targets.abs().flatten())
)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

for epoch in range(6):
    loader.set_epoch(epoch)
    for x, y in loader:
        accelerator.backward(torch.nn.functional.mse_loss(model(x), y))
        optimizer.step()
        optimizer.zero_grad()

accelerator.save_state(options.out)
accelerator.end_training()
