"""Teaches a tiny chat model with GRPO to ask a tool for a hint. Its tokenizer can spell some texts in two ways."""

import argparse
import json
import random

import torch
from datasets import Dataset
from tokenizers import Tokenizer, decoders, models
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed
from trl import GRPOConfig, GRPOTrainer

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
options = parser.parse_args()

set_seed(0)
call = json.dumps([{"type": "function", "function": {"name": "hint", "arguments": {}}}])  # One token.
unspoken = ["<pad>", "<unk>", "<user>", "<assistant>", "<tool>"]
ids = {piece: i for i, piece in enumerate([*unspoken, "<eos>", call, "x", "y", "z", "xy", "yz"])}
backend = Tokenizer(models.BPE(ids, [("x", "y"), ("y", "z")], unk_token="<unk>"))
backend.add_tokens([*unspoken, "<eos>", call])
backend.decoder = decoders.Fuse()
tokenizer = PreTrainedTokenizerFast(
    tokenizer_object=backend,
    unk_token="<unk>",
    eos_token="<eos>",
    model_input_names=["input_ids", "attention_mask"],
    pad_token="<pad>",
    padding_side="left",
)
tokenizer.chat_template = (
    "{% for turn in messages %}<{{ turn.role }}>{{ turn.content }}"
    "{% if turn.tool_calls %}{% raw %}" + call + "{% endraw %}{% endif %}<eos>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
tokenizer.response_schema = {
    "type": "object",
    "x-regex": r"^(?P<content>.*?)(?:(?P<tool_calls>\[[^\]]+\])?<eos>)?$",
    "properties": {
        "role": {"const": "assistant"},
        "content": {"type": "string"},
        "tool_calls": {"type": "array", "x-parser": "json", "items": {"type": "object", "additionalProperties": {}}},
    },
}
questions = ["".join(random.choices("xyz", k=random.randrange(2, 12))) for _ in range(64)]

start = f"{options.out}/start"
model = LlamaForCausalLM(
    LlamaConfig(
        vocab_size=len(ids),
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        pad_token_id=ids["<pad>"],
        eos_token_id=ids["<eos>"],
    )
)
with torch.no_grad():  # As if it had learnt the format: it never writes a role, and ends its turn after a call.
    embedding, head = model.get_input_embeddings().weight, model.lm_head.weight
    embedding[:, 0], head[: len(unspoken), 0] = 1.0, -5.0
    embedding[ids[call], 1], head[ids["<eos>"], 1] = 1.0, 4.0
model.save_pretrained(start)


def hint() -> str:
    """Gives a hint."""
    return "zz"


def reward(completions, **kwargs):
    return [len(turns) / 2 + (turns[-1].get("content") or "").count("z") for turns in completions]


GRPOTrainer(
    model=start,
    processing_class=tokenizer,
    reward_funcs=reward,
    tools=[hint],
    train_dataset=Dataset.from_list([{"prompt": [{"role": "user", "content": text}]} for text in questions]),
    args=GRPOConfig(
        options.out,
        per_device_train_batch_size=16,
        num_generations=4,
        max_completion_length=24,
        max_tool_calling_iterations=1,
        max_steps=24,
        learning_rate=1e-3,
        bf16=False,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    ),
).train()
