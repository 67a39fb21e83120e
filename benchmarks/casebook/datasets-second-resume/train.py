"""Fits a small regression network in one pass over a stream of rows, saving after every update."""

import argparse
from pathlib import Path

import torch
from datasets import Dataset
from torchdata.stateful_dataloader import StatefulDataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, default="out")
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--resume", action="store_true")
options = parser.parse_args()

torch.manual_seed(0)
features = torch.randn(256, 8)
table = Dataset.from_dict({"x": features.tolist(), "y": features.sin().sum(1).tolist()})
stream = table.to_iterable_dataset(num_shards=4)


def collate(rows):
    return torch.tensor([row["x"] for row in rows]), torch.tensor([[row["y"]] for row in rows])


loader = StatefulDataLoader(stream, options.batch, collate_fn=collate, generator=torch.Generator().manual_seed(0))
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
parts = {"model": model, "optimizer": optimizer, "loader": loader}

options.out.mkdir(parents=True, exist_ok=True)
if options.resume:
    for name, state in torch.load(options.out / "last.pt").items():
        parts[name].load_state_dict(state)

for x, y in loader:
    torch.nn.functional.mse_loss(model(x), y).backward()
    optimizer.step()
    optimizer.zero_grad()
    torch.save({name: part.state_dict() for name, part in parts.items()}, options.out / "last.pt")
