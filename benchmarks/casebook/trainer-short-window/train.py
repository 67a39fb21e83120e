"""Trains a tiny classifier on rows that do not fill their last accumulation window."""

import argparse
import random

from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--batch", type=int, default=2)
parser.add_argument("--accumulate", type=int, default=4)
options = parser.parse_args()

set_seed(0)
rows = [{"input_ids": random.choices(range(1, 32), k=12), "labels": n % 2} for n in range(26)]
model = BertForSequenceClassification(
    BertConfig(vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
)

Trainer(
    model=model,
    train_dataset=rows,
    args=TrainingArguments(
        options.out,
        per_device_train_batch_size=options.batch,
        gradient_accumulation_steps=options.accumulate,
        num_train_epochs=4,
        learning_rate=1e-3,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    ),
).train()
