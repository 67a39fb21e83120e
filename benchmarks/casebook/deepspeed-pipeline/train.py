"""Fits a small regression network as a two-stage DeepSpeed pipeline."""

import argparse

import deepspeed
import torch
from deepspeed.pipe import PipelineModule

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--accumulate", type=int, default=2)
options = parser.parse_args()

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # Plain gloo needs no compiler.
deepspeed.init_distributed("gloo")
torch.manual_seed(0)
features = torch.randn(256, 8)
targets = features.sin().sum(1, keepdim=True)
layers = [torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)]
model = PipelineModule(layers, num_stages=2, loss_fn=torch.nn.functional.mse_loss, partition_method="uniform")
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.AdamW(model.parameters(), lr=1e-2),
    config={
        "train_micro_batch_size_per_gpu": options.batch,
        "gradient_accumulation_steps": options.accumulate,
        "gradient_clipping": 0.0,
    },
)

batches = zip(features.split(options.batch), targets.split(options.batch), strict=True)
for _ in range(16):
    engine.train_batch(batches)

engine.save_checkpoint(options.out)
