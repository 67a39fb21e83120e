"""Small random models and made-up data, in place of those that the tutorials download."""

import os
import random
from typing import Any

import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = [f"w{number}" for number in range(60)]
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
SETTINGS = {"output_dir": "out", "per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
SETTINGS |= {"num_train_epochs": 3, "learning_rate": 1e-3, "use_cpu": True, "bf16": False, "disable_tqdm": True}


def tokenizer(**options: Any) -> Any:
    special = {f"{name}_token": f"<{name}>" for name in ("pad", "unk", "eos", "mask")}
    backend = Tokenizer(models.WordLevel({word: n for n, word in enumerate([*special.values(), *WORDS])}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    names = ["input_ids", "attention_mask"]
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=names, **special, **options)


def config(family: str, **options: Any) -> Any:
    special = {"vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.2}
    heads = {"num_key_value_heads": 1, "head_dim": 8}
    return hf.AutoConfig.for_model(family, **special | SIZES | heads | options)


def saved(family: str = "llama", kind: Any = hf.AutoModelForCausalLM, **options: Any) -> str:
    """A folder for `from_pretrained`. Each rank writes its own."""
    folder = f"start-{family}-{os.environ.get('RANK', 0)}"
    kind.from_config(config(family, **options)).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def texts(count: int = 64, words: list[str] = WORDS) -> list[str]:
    return ["".join(f" {word}" for word in random.choices(words, k=random.randrange(3, 12))) for _ in range(count)]
