"""Megatron Core's wrapper, optimizer and backward step. Usage: with_megatron.py [direct] [recompute] [uncleared] [scaled]"""

import sys

import torch
from common import network, rows
from torch.utils.checkpoint import checkpoint

from qualification.reference.megatron.shim import cpu_shim


class Model(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, self.layers = config, network()

    def forward(self, features):
        hidden, rest = self.layers[0](features), self.layers[1:]
        return checkpoint(rest, hidden, use_reentrant=True) if "recompute" in sys.argv else rest(hidden)


with cpu_shim():
    from megatron.core import distributed, optimizer, parallel_state, transformer
    from megatron.core.pipeline_parallel.schedules import backward_step

    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel()
    torch.manual_seed(0)
    # With this setting, Megatron calls autograd's engine itself.
    config = transformer.TransformerConfig(
        num_layers=1, hidden_size=16, num_attention_heads=1, deallocate_pipeline_outputs="direct" in sys.argv
    )
    model = distributed.DistributedDataParallel(config, distributed.DistributedDataParallelConfig(), Model(config))
    settings = optimizer.OptimizerConfig(lr=1e-2, bf16="scaled" in sys.argv, loss_scale=1024.0 * ("scaled" in sys.argv))
    stepper = optimizer.get_megatron_optimizer(settings, [model])
    config.grad_scale_func = lambda loss: stepper.scale_loss(loss)[0]
    for features, targets in zip(*(tensor.split(8) for tensor in rows().tensors), strict=True):
        if "uncleared" not in sys.argv:
            model.zero_grad_buffer()
        stepper.zero_grad()
        loss = torch.nn.functional.mse_loss(model(features), targets)
        backward_step(None, loss, None, None, config)
        model.finish_grad_sync()
        stepper.step()
