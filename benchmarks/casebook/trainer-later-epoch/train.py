"""Fine-tunes a tiny language model for several epochs, saving as it goes."""

import argparse
import random

from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--resume", action="store_true", help="continue from the latest checkpoint in --out")
options = parser.parse_args()

set_seed(0)
rows = [[random.randrange(1, 32) for _ in range(12)] for _ in range(16)]

Trainer(
    model=LlamaForCausalLM(
        LlamaConfig(vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
    ),
    train_dataset=[{"input_ids": row, "labels": row} for row in rows],
    args=TrainingArguments(
        options.out,
        per_device_train_batch_size=options.batch,
        num_train_epochs=6,
        save_steps=1,
        learning_rate=1e-2,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    ),
).train(resume_from_checkpoint=options.resume)
