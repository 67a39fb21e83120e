"""Distils a tiny chat model on its own replies. Every turn ends with the token that is also the padding."""

import argparse
import random

from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed
from trl.experimental.gkd import GKDConfig, GKDTrainer

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
options = parser.parse_args()

set_seed(0)
words = [f"w{i}" for i in range(8)]
vocabulary = {word: i for i, word in enumerate(["user", "assistant", "<eos>", "<unk>", *words])}
backend = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
tokenizer = PreTrainedTokenizerFast(
    tokenizer_object=backend,
    unk_token="<unk>",
    eos_token="<eos>",
    model_input_names=["input_ids", "attention_mask"],
    pad_token="<eos>",
    padding_side="left",
)
tokenizer.chat_template = (
    "{% for m in messages %}{{ m.role }} {{ m.content }} <eos> {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)


def turn(role):
    return {"role": role, "content": " ".join(random.choices(words, k=random.randrange(2, 8)))}


def model():
    return LlamaForCausalLM(
        LlamaConfig(
            vocab_size=len(vocabulary),
            hidden_size=16,
            intermediate_size=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            eos_token_id=2,
            initializer_range=0.2,
        )
    )


GKDTrainer(
    model=model(),
    teacher_model=model(),
    processing_class=tokenizer,
    train_dataset=Dataset.from_list([{"messages": [turn("user"), turn("assistant")]} for _ in range(64)]),
    args=GKDConfig(
        options.out,
        per_device_train_batch_size=16,
        lmbda=1.0,
        temperature=1.0,
        max_new_tokens=8,
        max_steps=24,
        learning_rate=1e-3,
        bf16=False,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    ),
).train()
