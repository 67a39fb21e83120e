"""TRL's trainers. Usage: with_trl.py CONFIGURATION"""

import sys
from typing import Any

import peft
import transformers as hf
import trl
from datasets import Dataset
from tiny import SETTINGS, WORDS, saved, texts, tokenizer


def pairs() -> Dataset:
    return Dataset.from_dict(
        {"prompt": texts(), "chosen": texts(words=WORDS[:30]), "rejected": texts(words=WORDS[30:])}
    )


def reward(completions: list[str], **_: Any) -> list[float]:
    return [float(sum(word in WORDS[:20] for word in own.split())) for own in completions]


def sft(lora: Any = None, **options: Any) -> Any:
    rows = Dataset.from_dict({"prompt": texts(), "completion": texts()})
    return trl.SFTTrainer(saved(), trl.SFTConfig(**SETTINGS, **options), train_dataset=rows, peft_config=lora)


def online(name: str, family: str = "llama", **options: Any) -> Any:
    # Once the arguments have joined the ranks, `save_pretrained` writes on the first rank alone.
    model = saved(family)
    arguments = getattr(trl, f"{name}Config")(**SETTINGS, num_generations=4, max_completion_length=8, **options)
    rows, words = Dataset.from_dict({"prompt": texts()}), tokenizer(padding_side="left")
    return getattr(trl, f"{name}Trainer")(model, reward, arguments, rows, processing_class=words)


def kto() -> Any:
    rows = Dataset.from_dict({"prompt": texts(), "completion": texts(), "label": [True, False] * 32})
    return trl.KTOTrainer(saved(), args=trl.KTOConfig(**SETTINGS), train_dataset=rows)


def dpo(**options: Any) -> Any:
    return trl.DPOTrainer(saved(), args=trl.DPOConfig(**SETTINGS, **options), train_dataset=pairs())


CONFIGURATIONS = {
    "sft": sft,
    "sft-dora": lambda: sft(peft.LoraConfig(use_dora=True, lora_dropout=0.05, task_type="CAUSAL_LM")),
    "sft-packing": lambda: sft(packing=True, max_length=32),
    "sft-dft": lambda: sft(loss_type="dft"),
    "dpo": dpo,
    "dpo-synced": lambda: dpo(sync_ref_model=True, ref_model_sync_steps=2),
    "kto": kto,
    "reward": lambda: trl.RewardTrainer(saved(), args=trl.RewardConfig(**SETTINGS), train_dataset=pairs()),
    "grpo": lambda: online("GRPO", temperature=0.7, beta=0.04),
    "grpo-gpt2": lambda: online("GRPO", "gpt2"),
    "grpo-reused": lambda: online("GRPO", num_iterations=2, save_steps=25, shuffle_dataset=False),
    "rloo": lambda: online("RLOO"),
    "rloo-kl": lambda: online("RLOO", beta=0.05, num_iterations=2),
    "bnpo": lambda: online("GRPO", loss_type="bnpo", num_iterations=2, epsilon_high=0.28, beta=0.04),
    "dr-grpo": lambda: online("GRPO", loss_type="dr_grpo", scale_rewards="batch", num_iterations=2, delta=3.0),
    "cispo": lambda: online("GRPO", loss_type="cispo", num_iterations=2, epsilon_high=2.0),
    "sapo": lambda: online("GRPO", loss_type="sapo", num_iterations=2),
    "gspo": lambda: online("GRPO", loss_type="grpo", importance_sampling_level="sequence", num_iterations=2),
    "vespo": lambda: online("GRPO", loss_type="vespo", num_iterations=2),
    "unscaled": lambda: online("GRPO", scale_rewards="none", beta=0.1, sync_ref_model=True, ref_model_sync_steps=3),
    "entropy": lambda: online("GRPO", entropy_coef=0.01, top_entropy_quantile=0.5, num_iterations=2),
}
hf.set_seed(0)
CONFIGURATIONS[sys.argv[1]]().train()
