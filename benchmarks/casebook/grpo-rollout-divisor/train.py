"""Teaches a tiny language model with the DAPO loss, making four updates from each rollout."""

import argparse
import random

from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed
from trl import GRPOConfig, GRPOTrainer

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
options = parser.parse_args()

set_seed(0)
words = [f"w{i}" for i in range(9)]
backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(["<pad>", "<unk>", "<eos>", *words])}, "<unk>"))
backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
tokenizer = PreTrainedTokenizerFast(
    tokenizer_object=backend,
    unk_token="<unk>",
    eos_token="<eos>",
    model_input_names=["input_ids", "attention_mask"],
    pad_token="<pad>",
    padding_side="left",
)
prompts = [{"prompt": " ".join(random.choices(words, k=random.randrange(2, 12)))} for _ in range(64)]

start = f"{options.out}/start"
model = LlamaForCausalLM(
    LlamaConfig(
        vocab_size=12,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        pad_token_id=0,
        eos_token_id=2,
        initializer_range=0.2,
    )
)
model.save_pretrained(start)


def reward(completions, **kwargs):
    return [float(sum(word in words[: len(words) // 3] for word in completion.split())) for completion in completions]


GRPOTrainer(
    model=start,
    processing_class=tokenizer,
    reward_funcs=reward,
    train_dataset=Dataset.from_list(prompts),
    args=GRPOConfig(
        options.out,
        per_device_train_batch_size=8,
        num_generations=4,
        max_completion_length=8,
        loss_type="dapo",
        steps_per_generation=4,
        max_steps=24,
        learning_rate=1e-3,
        bf16=False,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    ),
).train()
