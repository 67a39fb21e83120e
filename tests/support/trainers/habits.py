"""Loops with one habit each that a check could misread. Usage: habits.py KIND [FLAG]..."""

import os
import random
import sys

import torch
import torch.distributed as dist
from common import network, rows
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset, get_worker_info

flags = sys.argv[2:]
mse = nn.functional.mse_loss


def train(model, batches, parts=1, mean=True, after_backward=lambda: None, forward=None):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for x, y in batches:
        for part, targets in zip(x.chunk(parts), y.chunk(parts), strict=True):
            (mse((forward or model)(part).float(), targets) / (parts if mean else 1)).backward()
        after_backward()
        optimizer.step()
        optimizer.zero_grad()


def regrouped():
    return {"parts": 4 if {"parts", "summed"} & set(flags) else 1, "mean": "summed" not in flags}


class Stream(IterableDataset):
    """`divided` gives each worker its share, `shuffled` an order of its own."""

    def __iter__(self):
        worker, data = get_worker_info(), list(rows())
        data = data[worker.id :: worker.num_workers] if "divided" in flags else data
        return iter(random.sample(data, len(data)) if "shuffled" in flags else data)


class Augmented(Dataset):
    def __init__(self, offset=0):
        self.x, self.y = (own[offset:] for own in rows(offset + 32).tensors)

    def __len__(self):
        return 32

    def __getitem__(self, index):
        return self.x[index] + random.random(), self.y[index]


def workers():
    train(network(), DataLoader(Stream(), 8, num_workers=2))


def augmented():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    data = Augmented(32 * rank if "own" in flags else 0)
    sampler = DistributedSampler(data, 2, rank * ("divided" in flags)) if "sampler" in flags else None
    train(nn.parallel.DistributedDataParallel(network()), DataLoader(data, 4, sampler=sampler))


def scripted():
    model = network()
    model = torch.jit.script(model) if "whole" in flags else nn.Sequential(torch.jit.script(model[:2]), model[2:])
    train(model, DataLoader(rows(), 4))


def compiled():
    model = network()
    inner = torch.compile(model, backend="eager")

    def forward(x):
        with torch.autocast("cpu", torch.bfloat16):
            return inner(x)

    train(model, DataLoader(rows(), 8), forward=forward, **regrouped())


def flat_shards():
    from torch.distributed.fsdp import FullyShardedDataParallel

    dist.init_process_group("gloo")
    model = FullyShardedDataParallel(network(), device_id=torch.device("cpu"))
    train(model, DataLoader(rows(), 8), after_backward=lambda: model.clip_grad_norm_(1e-3), **regrouped())


def unnamed_ranks():
    """As under srun, which sets no RANK. Each rank draws its own rows."""
    if "SLURM_PROCID" not in os.environ:
        os.posix_spawn(sys.executable, sys.orig_argv, os.environ | {"SLURM_PROCID": "1"})
    model = network()
    dist.init_process_group(
        "gloo", f"file://{flags[0]}/meet", rank=int(os.environ.get("SLURM_PROCID", 0)), world_size=2
    )
    train(nn.parallel.DistributedDataParallel(model), ((torch.randn(4, 8), torch.ones(4, 1)) for _ in range(20)))


def drawn_anew():
    """A frozen layer that is drawn by chance and never saved. With `used`, it makes the targets."""
    model = nn.ModuleDict({"body": network(), "spare": nn.Linear(8, 1).requires_grad_(False)})
    optimizer, start = torch.optim.Adam(model.body.parameters()), 0
    if os.path.exists("saved"):
        start, weights, moments = torch.load("saved")
        model.body.load_state_dict(weights), optimizer.load_state_dict(moments)
    for step, (x, y) in list(enumerate(DataLoader(rows(), 4), 1))[start:]:
        mse(model.body(x), model.spare(x) if "used" in flags else y).backward()
        optimizer.step(), optimizer.zero_grad()
        torch.save((step, model.body.state_dict(), optimizer.state_dict()), "saved")


def accelerated():
    from accelerate import Accelerator

    torch.manual_seed(0)
    accelerator, model, scale = Accelerator(cpu=True), network(), nn.Parameter(torch.ones(1))
    if os.path.exists("start.pt"):
        print("from", torch.load("start.pt"))
    rate = 1e-2 * (accelerator.num_processes if "scaled" in flags else 1)
    optimizer = torch.optim.AdamW([*model.parameters(), *([scale] if "outside" in flags else [])], rate)
    model, optimizer, loader = accelerator.prepare(
        model, optimizer, DataLoader(Stream() if "stream" in flags else rows(), 4)
    )
    for x, y in loader:
        with accelerator.accumulate(model):
            accelerator.backward(mse(model(x) * (scale if "outside" in flags else 1), y))
            optimizer.step()
            optimizer.zero_grad()


if sys.argv[1] not in ("drawn_anew", "unnamed_ranks"):
    torch.manual_seed(0)
    random.seed(os.environ.get("RANK", "0"))
globals()[sys.argv[1]]()
