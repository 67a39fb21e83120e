"""What the trainers beside this file share. None of them knows of qualify."""

import hashlib

import torch
from torch import nn


def network(dropout=0.0):
    return nn.Sequential(
        nn.Linear(8, 16), nn.Tanh(), nn.Dropout(dropout), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)
    )


def rows(count=64):
    features = torch.randn(count, 8, generator=torch.Generator().manual_seed(7))
    return torch.utils.data.TensorDataset(features, features.sin().sum(1, keepdim=True))


def tell(model):
    """Prints a digest of the weights and the generator, for comparing an observed run with a plain one."""
    tensors = [getattr(own, "ds_tensor", getattr(own, "_local_tensor", own)) for own in model.parameters()]
    values = [own.detach().float().flatten().tolist() for own in (*tensors, torch.get_rng_state())]
    print(f"\nstate {hashlib.sha256(repr(values).encode()).hexdigest()}\n", end="", flush=True)
