"""Fits a small regression network with DeepSpeed in bfloat16."""

import argparse

import deepspeed
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--stage", type=int, default=0)
options = parser.parse_args()

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # Plain gloo needs no compiler.
deepspeed.init_distributed("gloo")
torch.manual_seed(0)
features = torch.randn(256, 8)
targets = features.sin().sum(1, keepdim=True)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.AdamW(model.parameters(), lr=1e-2),
    config={
        "train_micro_batch_size_per_gpu": options.batch,
        "bf16": {"enabled": True},
        "zero_optimization": {"stage": options.stage},
    },
)

rank, world = engine.global_rank, engine.world_size
for x, y in zip(features[rank::world].split(options.batch), targets[rank::world].split(options.batch), strict=True):
    engine.backward(torch.nn.functional.mse_loss(engine(x.bfloat16()).float(), y))
    engine.step()

engine.save_checkpoint(options.out)
