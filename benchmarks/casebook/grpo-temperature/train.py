"""Teaches a tiny language model to favour ten of its words, with GRPO."""

import argparse
import random

from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed
from trl import GRPOConfig, GRPOTrainer

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--temperature", type=float, default=0.7)
options = parser.parse_args()

set_seed(0)
words = [f"w{i}" for i in range(29)]
backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(["<pad>", "<unk>", "<eos>", *words])}, "<unk>"))
backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
tokenizer = PreTrainedTokenizerFast(
    tokenizer_object=backend,
    pad_token="<pad>",
    unk_token="<unk>",
    eos_token="<eos>",
    padding_side="left",
    model_input_names=["input_ids", "attention_mask"],
)
prompts = [{"prompt": " ".join(random.choices(words, k=random.randrange(2, 12)))} for _ in range(64)]

start = f"{options.out}/start"
LlamaForCausalLM(
    LlamaConfig(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        pad_token_id=0,
        eos_token_id=2,
    )
).save_pretrained(start)


def reward(completions, **kwargs):
    return [float(sum(word in words[:10] for word in completion.split())) for completion in completions]


GRPOTrainer(
    model=start,
    processing_class=tokenizer,
    reward_funcs=reward,
    train_dataset=Dataset.from_list(prompts),
    args=GRPOConfig(
        options.out,
        per_device_train_batch_size=options.batch,
        gradient_accumulation_steps=1,
        num_generations=4,
        max_completion_length=8,
        temperature=options.temperature,
        max_steps=24,
        learning_rate=1e-2,
        bf16=False,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    ),
).train()
