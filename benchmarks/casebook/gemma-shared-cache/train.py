"""Trains a tiny Gemma 4 text model."""

import argparse
import random

from transformers import Gemma4ForCausalLM, Gemma4TextConfig, Trainer, TrainingArguments, set_seed

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--checkpointing", action="store_true", help="recompute activations to save memory")
options = parser.parse_args()

set_seed(0)
rows = [[random.randrange(3, 32) for _ in range(12)] for _ in range(64)]
config = Gemma4TextConfig(
    vocab_size=32,
    hidden_size=16,
    intermediate_size=32,
    num_hidden_layers=4,
    num_attention_heads=2,
    num_key_value_heads=1,
    head_dim=8,
    global_head_dim=8,
    sliding_window=8,
    num_kv_shared_layers=2,
    layer_types=["sliding_attention", "full_attention"] * 2,
    vocab_size_per_layer_input=32,
    hidden_size_per_layer_input=4,
)

Trainer(
    model=Gemma4ForCausalLM(config),
    train_dataset=[{"input_ids": row, "labels": row} for row in rows],
    args=TrainingArguments(
        options.out,
        per_device_train_batch_size=options.batch,
        gradient_accumulation_steps=options.accumulate,
        gradient_checkpointing=options.checkpointing,
        use_cache=not options.checkpointing,
        max_steps=24,
        learning_rate=1e-3,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    ),
).train()
