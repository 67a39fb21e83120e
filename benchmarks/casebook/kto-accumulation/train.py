"""Teaches a tiny language model from good and bad answers with KTO."""

import argparse
import copy
import random

from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed
from trl import KTOConfig, KTOTrainer

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--batch", type=int, default=2)
parser.add_argument("--accumulate", type=int, default=4)
options = parser.parse_args()

set_seed(0)
words = [f"w{i}" for i in range(29)]
backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(["<pad>", "<unk>", "<eos>", *words])}, "<unk>"))
backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
tokenizer = PreTrainedTokenizerFast(
    tokenizer_object=backend,
    unk_token="<unk>",
    eos_token="<eos>",
    model_input_names=["input_ids", "attention_mask"],
    pad_token="<pad>",
)


def text(choices):
    return "".join(" " + word for word in random.choices(choices, k=random.randrange(3, 8)))


rows = [
    {"prompt": text(words), "completion": text(words[:15] if n % 2 else words[15:]), "label": bool(n % 2)}
    for n in range(64)
]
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

KTOTrainer(
    model=model,
    ref_model=copy.deepcopy(model),
    processing_class=tokenizer,
    train_dataset=Dataset.from_list(rows),
    args=KTOConfig(
        options.out,
        per_device_train_batch_size=options.batch,
        gradient_accumulation_steps=options.accumulate,
        max_steps=24,
        learning_rate=1e-3,
        bf16=False,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    ),
).train()
