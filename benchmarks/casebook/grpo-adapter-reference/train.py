"""Goes on teaching a tiny language model's LoRA adapter with GRPO, with a KL penalty."""

import argparse
import random

from datasets import Dataset
from peft import LoraConfig, PeftModel, get_peft_model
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
# Random weights stand in for those of an earlier fine-tuning.
lora = LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False, task_type="CAUSAL_LM")
get_peft_model(model, lora).save_pretrained(f"{options.out}/adapter")


def reward(completions, **kwargs):
    return [float(sum(word in words[: len(words) // 3] for word in completion.split())) for completion in completions]


GRPOTrainer(
    model=PeftModel.from_pretrained(
        LlamaForCausalLM.from_pretrained(start), f"{options.out}/adapter", is_trainable=True
    ),
    processing_class=tokenizer,
    reward_funcs=reward,
    train_dataset=Dataset.from_list(prompts),
    args=GRPOConfig(
        options.out,
        per_device_train_batch_size=16,
        num_generations=4,
        max_completion_length=8,
        beta=0.1,
        max_steps=24,
        learning_rate=1e-3,
        bf16=False,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    ),
).train()
