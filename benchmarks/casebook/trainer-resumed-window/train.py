"""Fine-tunes a tiny language model on rows that do not fill their last accumulation window."""

import argparse
import random

from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--batch", type=int, default=2)
parser.add_argument("--accumulate", type=int, default=4)
options = parser.parse_args()

set_seed(0)
rows = [{"input_ids": row, "labels": row} for row in (random.choices(range(3, 32), k=12) for _ in range(28))]
model = LlamaForCausalLM(
    LlamaConfig(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        pad_token_id=0,
        eos_token_id=2,
        initializer_range=0.2,
    )
)

Trainer(
    model=model,
    train_dataset=rows,
    args=TrainingArguments(
        options.out,
        per_device_train_batch_size=options.batch,
        gradient_accumulation_steps=options.accumulate,
        num_train_epochs=1,
        learning_rate=1e-3,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    ),
).train()
