"""A GPU script on Megatron Core's own loop: Transformer Engine's layers, packed rows, and the distributed optimizer.

Usage: torchrun ... megatron_gpt.py [--split RANKS] [--micro-batch ROWS] [--resume] [--fault NAME]
"""

import argparse
import itertools
import os
from pathlib import Path

import torch
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig, finalize_model_grads
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_with_transformer_engine_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.packed_seq_params import PackedSeqParams
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.module import Float16Module

WORDS, ROWS, STEPS = 64, 4, 6


def build(split):
    config = TransformerConfig(
        num_layers=1,
        hidden_size=32,
        num_attention_heads=4,
        num_query_groups=2,
        normalization="RMSNorm",
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        bf16=True,
        params_dtype=torch.bfloat16,
        tensor_model_parallel_size=split,
        sequence_parallel=split > 1,
        apply_rope_fusion=True,
        gradient_accumulation_fusion=True,
        calculate_per_token_loss=True,
        finalize_model_grads_func=finalize_model_grads,
    )
    return GPTModel(
        config, get_gpt_layer_with_transformer_engine_spec(), WORDS, 64, position_embedding_type="rope"
    ).cuda()


def state(gpt, optimizer, is_loading=False):
    weights = gpt.sharded_state_dict()
    layout = {"distrib_optim_sharding_type": "dp_reshardable"}
    return {"model": weights, "optimizer": optimizer.sharded_state_dict(weights, is_loading, metadata=layout)}


def micro_batches(step, size):
    generator = torch.Generator().manual_seed(step)
    rows = [torch.randint(WORDS, (5 + 2 * row,), generator=generator) for row in range(ROWS)]
    own = rows[parallel_state.get_data_parallel_rank() :: parallel_state.get_data_parallel_world_size()]
    return [own[start : start + size] for start in range(0, len(own), size)]


def forward(batches, model):
    rows = next(batches)
    lengths = [len(row) - 1 for row in rows]
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device="cuda")
    packing = PackedSeqParams("thd", offsets, offsets, max_seqlen_q=max(lengths), max_seqlen_kv=max(lengths))
    ids, labels = torch.cat([row[:-1] for row in rows]).cuda(), torch.cat([row[1:] for row in rows]).cuda()
    losses = model(ids[None], None, None, labels=labels[None], packed_seq_params=packing)
    return losses, lambda losses: (losses.float().sum(), torch.tensor(len(ids), dtype=torch.int, device="cuda"), {})


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--split", type=int, default=2)
    parser.add_argument("--micro-batch", type=int, default=2)
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--fault", choices=["moments"])
    options = parser.parse_args()

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    parallel_state.initialize_model_parallel(options.split)
    torch.manual_seed(0)
    model_parallel_cuda_manual_seed(0)

    gpt = build(options.split)
    sharing = DistributedDataParallelConfig(use_distributed_optimizer=True, grad_reduce_in_fp32=True)
    model = DistributedDataParallel(gpt.config, sharing, Float16Module(gpt.config, gpt))
    stepping = OptimizerConfig(lr=1e-2, bf16=True, params_dtype=torch.bfloat16, use_distributed_optimizer=True)
    optimizer = get_megatron_optimizer(stepping, [model])

    done = max((int(folder.name) for folder in Path("saves").glob("*")), default=0) if options.resume else 0
    if done:
        saved = dist_checkpointing.load(state(gpt, optimizer, is_loading=True), f"saves/{done}")
        gpt.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        if options.fault == "moments":
            for moments in optimizer.chained_optimizers[0].optimizer.state.values():
                moments["exp_avg"].zero_()

    for step in range(done + 1, STEPS + 1):
        model.zero_grad_buffer()
        optimizer.zero_grad()
        batches = micro_batches(step, options.micro_batch)
        get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=iter(batches),
            model=model,
            num_microbatches=len(batches),
            seq_length=64,
            micro_batch_size=1,
        )
        optimizer.step()
        if step == 2:
            Path(f"saves/{step}").mkdir(parents=True, exist_ok=True)
            dist_checkpointing.save(state(gpt, optimizer), f"saves/{step}")


if __name__ == "__main__":
    main()
