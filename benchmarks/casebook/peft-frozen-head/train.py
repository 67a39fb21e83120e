"""Prompt-tunes a tiny language model to classify rows."""

import argparse
import random

from peft import PromptTuningConfig, get_peft_model
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    LlamaForSequenceClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--resume", action="store_true", help="continue from the latest checkpoint in --out")
options = parser.parse_args()

set_seed(0)
rows = [[random.randrange(1, 32) for _ in range(12)] for _ in range(64)]
start = f"{options.out}/start"
LlamaForCausalLM(
    LlamaConfig(
        vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2, pad_token_id=0
    )
).save_pretrained(start)
model = LlamaForSequenceClassification.from_pretrained(start, num_labels=2)

Trainer(
    model=get_peft_model(model, PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=4)),
    train_dataset=[{"input_ids": row, "attention_mask": [1] * len(row), "labels": row[-1] % 2} for row in rows],
    args=TrainingArguments(
        options.out,
        per_device_train_batch_size=options.batch,
        max_steps=16,
        save_steps=1,
        label_names=["labels"],
        learning_rate=1e-2,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    ),
).train(resume_from_checkpoint=options.resume)
