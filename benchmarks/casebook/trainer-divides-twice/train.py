"""Fine-tunes a tiny language model on several micro-batches for each update."""

import argparse
import random

from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--batch", type=int, default=2)
parser.add_argument("--accumulate", type=int, default=4)
options = parser.parse_args()

set_seed(0)
rows = [[random.randrange(1, 32) for _ in range(12)] for _ in range(32)]

Trainer(
    model=LlamaForCausalLM(
        LlamaConfig(vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
    ),
    train_dataset=[{"input_ids": row, "labels": row} for row in rows],
    args=TrainingArguments(
        options.out,
        per_device_train_batch_size=options.batch,
        gradient_accumulation_steps=options.accumulate,
        num_train_epochs=6,
        learning_rate=1e-2,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    ),
).train()
