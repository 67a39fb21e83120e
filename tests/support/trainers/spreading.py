"""Lets torch's own DataParallel run on a CPU, as if that were two GPUs. Only the moves between devices are replaced."""

import importlib
import threading

import torch
from torch.utils import _pytree as pytree

replicating = importlib.import_module("torch.nn.parallel.replicate")


def _copies(tensors, devices, detach=False):
    return [[tensor.detach() if detach else tensor.clone() for tensor in tensors] for _ in devices]


def _gathered(*parts):
    return torch.cat([torch.atleast_1d(part) for part in parts])


def forward(self, *arguments, **named):
    usual, replicating._broadcast_coalesced_reshape = replicating._broadcast_coalesced_reshape, _copies
    replicas = replicating.replicate(self.module, [0, 1], not torch.is_grad_enabled())
    replicating._broadcast_coalesced_reshape = usual
    outputs = []

    def run(half, with_gradients):
        def share(tensor):
            return tensor.chunk(2)[half] if tensor.dim() else tensor

        share_of_arguments, share_of_named = pytree.tree_map_only(torch.Tensor, share, (arguments, named))
        with torch.set_grad_enabled(with_gradients):
            outputs.append(replicas[half](*share_of_arguments, **share_of_named))

    for half in (0, 1):
        (thread := threading.Thread(target=run, args=(half, torch.is_grad_enabled()))).start()
        thread.join()
    return pytree.tree_map(_gathered, *outputs)
