"""A tiny language model and its tokenizer, for the trainers beside this file."""

import random

import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = [f"w{number}" for number in range(29)]
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}


def tokenizer(**options):
    backend = Tokenizer(models.WordLevel({w: n for n, w in enumerate(["<pad>", "<unk>", "<eos>", *WORDS])}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"pad_token": "<pad>", "unk_token": "<unk>", "eos_token": "<eos>"}
    names = ["input_ids", "attention_mask"]
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=names, **special, **options)


def config(kind=hf.LlamaConfig, **options):
    return kind(**{"vocab_size": 32, "pad_token_id": 0, "eos_token_id": 2, "initializer_range": 0.2} | SIZES | options)


def texts(count=64, words=WORDS):
    return [" ".join(random.choices(words, k=random.randrange(3, 12))) for _ in range(count)]
