"""The Transformers Trainer, on several families and task heads, and with PEFT. Usage: with_transformers.py CONFIGURATION"""

import random
import sys
from typing import Any

import peft
import torch
import transformers as hf
from datasets import Dataset
from tiny import SETTINGS, config, saved, texts, tokenizer

hf.set_seed(0)
words = tokenizer()
rows = [dict(words(text)) for text in texts()]


def trainer(model: Any, data: Any, collator: Any = None, **options: Any) -> Any:
    return hf.Trainer(model, hf.TrainingArguments(**SETTINGS | options), collator, data)


def causal(family: str, adapter: Any = None, data: Any = rows, steps: int = -1, **options: Any) -> Any:
    model = hf.AutoModelForCausalLM.from_pretrained(saved(family, **options))
    model = peft.get_peft_model(model, adapter) if adapter else model
    return trainer(model, data, hf.DataCollatorForLanguageModeling(words, mlm=False), max_steps=steps)


def llama(**options: Any) -> Any:
    model = hf.AutoModelForCausalLM.from_pretrained(saved())
    return trainer(model, rows, hf.DataCollatorForLanguageModeling(words, mlm=False), **options)


def masked(family: str) -> Any:
    model = hf.AutoModelForMaskedLM.from_pretrained(saved(family, hf.AutoModelForMaskedLM))
    labelled = [row | {"labels": row["input_ids"]} for row in rows]
    return trainer(model, labelled, hf.DataCollatorForTokenClassification(words))


def classifier(family: str, adapter: Any = None) -> Any:
    model = hf.AutoModelForSequenceClassification.from_pretrained(saved(family, hf.AutoModel), num_labels=3)
    labelled = [row | {"labels": random.randrange(3)} for row in rows]
    return trainer(
        peft.get_peft_model(model, adapter) if adapter else model, labelled, hf.DataCollatorWithPadding(words)
    )


def tagger() -> Any:
    model = hf.AutoModelForTokenClassification.from_pretrained(saved("modernbert", hf.AutoModel), num_labels=3)
    labelled = [row | {"labels": [token % 3 for token in row["input_ids"]]} for row in rows]
    return trainer(model, labelled, hf.DataCollatorForTokenClassification(words))


def translator() -> Any:
    model = hf.T5ForConditionalGeneration(config("t5", d_kv=8, d_ff=24, num_decoder_layers=2, decoder_start_token_id=0))
    labelled = [row | {"labels": words(text)["input_ids"]} for row, text in zip(rows, texts(), strict=True)]
    arguments = hf.Seq2SeqTrainingArguments(**SETTINGS)
    return hf.Seq2SeqTrainer(model, arguments, hf.DataCollatorForSeq2Seq(words, model), labelled)


def images() -> Any:
    model = hf.ViTForImageClassification(config("vit", image_size=8, patch_size=4, num_labels=3))
    return trainer(model, [{"pixel_values": torch.randn(3, 8, 8), "labels": n % 3} for n in range(64)])


def streamed() -> Any:
    return causal("llama", data=Dataset.from_list(rows[:32]).to_iterable_dataset(4).shuffle(0, buffer_size=8), steps=24)


CONFIGURATIONS = {
    "qwen3": lambda: causal("qwen3"),
    "gemma3": lambda: causal("gemma3_text", sliding_window=4, layer_types=["sliding_attention", "full_attention"]),
    "mixtral": lambda: causal("mixtral", num_local_experts=4),
    "bert-masked": lambda: masked("bert"),
    "bert-classes": lambda: classifier("bert"),
    "modernbert-tokens": tagger,
    "t5": translator,
    "vit": images,
    "stream": streamed,
    "smoothed": lambda: llama(label_smoothing_factor=0.1),
    "adafactor": lambda: llama(optim="adafactor", lr_scheduler_type="cosine", warmup_steps=2),
    "pissa": lambda: causal("llama", peft.LoraConfig(task_type="CAUSAL_LM", r=2, init_lora_weights="pissa")),
    "lora-classes": lambda: classifier("llama", peft.LoraConfig(task_type="SEQ_CLS")),
    "prompt-tuning": lambda: causal("llama", peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4)),
    "prefix-tuning": lambda: causal("llama", peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4)),
}
CONFIGURATIONS[sys.argv[1]]().train()
