"""The Transformers Trainer and TRL, with no flag for a resume or a twin. Usage: with_trainer.py KIND"""

import sys

import torch
import transformers as hf
from language import WORDS, config, texts, tokenizer

kind = sys.argv[1]
settings = {"output_dir": "out", "per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "max_steps": 40}
settings |= {"learning_rate": 1e-2, "use_cpu": True, "bf16": False, "disable_tqdm": True}
if kind in ("recomputing", "remasking"):
    options = {"use_reentrant": False, "preserve_rng_state": kind == "recomputing"}
    settings |= {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": options}
hf.set_seed(0)


class Undivided(hf.Trainer):
    """It ignores `num_items_in_batch`, which the Trainer then expects it to have used."""

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        return (outputs.loss, outputs) if return_outputs else outputs.loss


class Contrastive(hf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        states = model(inputs["input_ids"], inputs["attention_mask"]).last_hidden_state
        loss = torch.nn.functional.cross_entropy(states[:, 0] @ states[:, 1].T, torch.arange(len(states)))
        return (loss, (states,)) if return_outputs else loss


class Forgetful(hf.Trainer):
    def _load_optimizer_and_scheduler(self, checkpoint):
        super()._load_optimizer_and_scheduler(checkpoint)
        self.optimizer.state.clear()

    def evaluate(self, *arguments, **named):
        with torch.no_grad():
            self.model.lm_head.weight.mul_(0.9)
        return super().evaluate(*arguments, **named)


class Skipping(hf.Trainer):
    """Its first two steps change nothing, as when float16 overflows."""

    def training_step(self, *arguments, **named):
        return torch.zeros(()) if self.state.global_step < 2 else super().training_step(*arguments, **named)


class Mean(Undivided):
    loss_is_scaled_for_ga = False


class Unloadable(hf.Trainer):
    def _load_rng_state(self, checkpoint):
        raise FileNotFoundError("no such checkpoint")


def supervised():
    words = tokenizer()
    model = hf.LlamaModel(config()) if kind == "contrastive" else hf.LlamaForCausalLM(config(attention_dropout=0.1))
    trainer = globals().get(kind.title(), hf.Trainer)
    rows, collator = [words(text) for text in texts(70)], hf.DataCollatorForLanguageModeling(words, mlm=False)
    trainer(model, hf.TrainingArguments(**settings), collator, rows).train()


def reinforced():
    import trl
    from datasets import Dataset

    model = hf.LlamaForCausalLM(config())
    options = {"num_generations": 4, "max_completion_length": 8, "temperature": 0.7}
    if kind == "grpo-reused":
        options |= {"num_iterations": 2, "shuffle_dataset": False, "save_steps": int(sys.argv[2])}
    trainer, arguments = (trl.RLOOTrainer, trl.RLOOConfig) if kind == "rloo" else (trl.GRPOTrainer, trl.GRPOConfig)

    def reward(completions, **_):
        return [float(sum(word in WORDS[:10] for word in own.split())) for own in completions]

    model.save_pretrained("start")
    trainer = trainer(
        model="start",
        reward_funcs=reward,
        args=arguments(**settings, **options),
        train_dataset=Dataset.from_dict({"prompt": texts()}),
        processing_class=tokenizer(padding_side="left"),
    )
    if kind == "grpo-cooler":
        trainer.generation_config.temperature = 0.5
    trainer.train()


def named():
    """Loads whatever model the second argument names."""
    model = hf.AutoModelForCausalLM.from_pretrained(sys.argv[2], dtype=torch.float32)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(5, 900, (64, 8)).tolist()]
    hf.Trainer(model, hf.TrainingArguments(**settings), train_dataset=rows).train()


(reinforced if kind.startswith(("grpo", "rloo")) else named if kind == "named" else supervised)()
