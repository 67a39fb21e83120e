"""A plain supervised loop with a DataLoader, on one rank or several."""

import argparse
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, Sampler

from qualification.reference.training import ranks

ROWS, WIDTH, BATCH, EPOCHS = 32, 8, 4, 8


class Rows(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, noisy: bool) -> None:
        self.features = torch.randn(ROWS, WIDTH, generator=torch.Generator().manual_seed(0))
        self.noisy = noisy

    def __len__(self) -> int:
        return ROWS

    def noise(self) -> float:
        return random.gauss(0, 0.1) if self.noisy else 0.0

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.features[index] + self.noise(), self.features[index].sin().sum(0, keepdim=True)


class Share(Sampler[int]):
    """This rank's rows of one epoch, without those that it has already trained on."""

    def __init__(self, seed: int, epoch: int, done: int) -> None:
        self.seed, self.epoch, self.done, self.shuffle = seed, epoch, done, True

    def order(self) -> list[int]:
        return random.Random(f"{self.seed} {self.epoch}").sample(range(ROWS), ROWS)

    def share_of_rank(self, order: list[int]) -> list[int]:
        return order[ranks.index() :: ranks.size()]

    def __iter__(self) -> Iterator[int]:
        return iter(self.share_of_rank(self.order())[self.done :])


class Loop:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.updates = options, 0
        torch.manual_seed(options.seed)
        self.model = self.make_model()
        self.optimizer = torch.optim.AdamW(self.trained(), lr=1e-2)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)

    def make_model(self) -> nn.Sequential:
        norm = nn.LayerNorm(16) if self.options.layer_norm else nn.BatchNorm1d(16)
        return nn.Sequential(nn.Linear(WIDTH, 16), norm, nn.Tanh(), nn.Dropout(0.2), nn.Linear(16, 1))

    def trained(self) -> list[nn.Parameter]:
        return list(self.model.parameters())

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.mse_loss(self.model(features), targets)

    def clear(self) -> None:
        self.optimizer.zero_grad()

    def average(self) -> None:
        ranks.average([parameter.grad for parameter in self.model.parameters() if parameter.grad is not None])

    def path(self, updates: int) -> Path:
        return Path(self.options.out, f"rank-{ranks.index()}", f"{updates}.pt")

    def latest(self) -> int:
        return max(int(path.stem) for path in self.path(0).parent.glob("*.pt"))

    def save(self) -> None:
        state = {name: getattr(self, name).state_dict() for name in ("model", "optimizer", "scheduler")}
        self.path(self.updates).parent.mkdir(parents=True, exist_ok=True)
        torch.save({**state, "rng": torch.get_rng_state(), "updates": self.updates}, self.path(self.updates))

    def restore(self, state: dict[str, Any]) -> None:
        for name in ("model", "optimizer", "scheduler"):
            getattr(self, name).load_state_dict(state[name])
        torch.set_rng_state(state["rng"])
        self.updates = state["updates"]

    def train(self) -> None:
        if self.options.resume:
            self.restore(torch.load(self.path(self.latest())))
        workers = self.options.workers
        first, done = divmod(self.updates, ROWS // BATCH // ranks.size())
        for epoch in range(first, EPOCHS):
            share = Share(self.options.seed, epoch, done * BATCH if epoch == first else 0)
            # With a generator of its own, starting an epoch draws nothing from dropout's.
            seeds = torch.Generator().manual_seed(self.options.seed + epoch)
            for batch in DataLoader(Rows(workers > 0), BATCH, sampler=share, num_workers=workers, generator=seeds):
                self.clear()
                for part in zip(*(tensor.chunk(self.options.accumulate) for tensor in batch), strict=True):
                    torch.autograd.backward(self.loss(*part) / self.options.accumulate)
                self.average()
                self.optimizer.step()
                self.scheduler.step()
                self.updates += 1
                self.save()


def parser() -> argparse.ArgumentParser:
    built = argparse.ArgumentParser(description=__doc__)
    built.add_argument("--out", required=True)
    built.add_argument("--resume", action="store_true")
    built.add_argument("--layer-norm", action="store_true")
    built.add_argument("--accumulate", type=int, default=int(os.environ.get("ACCUMULATE", 1)))
    for name, default in (("--seed", 0), ("--ranks", 1), ("--workers", 0)):
        built.add_argument(name, type=int, default=default)
    return built


def train(options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    if options.ranks > 1:
        ranks.run(options.ranks, False, lambda given: Loop(given).train(), options)
    else:
        Loop(options).train()
