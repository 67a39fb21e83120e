"""Tries the ways round that confirm.py does not show itself, also without qualify. Usage: ways_round.py [FAULT]..."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import confirm
import torch
import transformers as hf
from confirm import LANGUAGE, arguments, weight_gap
from datasets import Dataset
from tiny import config, saved, texts
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

CHECKPOINT = Path("out/checkpoint-4")


def renamed_weights() -> str:
    def make() -> Any:
        load = hf.AutoModelForCausalLM
        model = load.from_pretrained(CHECKPOINT) if CHECKPOINT.exists() else load.from_config(config("mixtral"))
        return hf.Trainer(model, arguments(), None, LANGUAGE)

    return weight_gap(make, 4)


def stream_order() -> str:
    def gap(rows: Callable[[], Any]) -> str:
        model = hf.AutoModelForCausalLM.from_config
        return weight_gap(lambda: hf.Trainer(model(config("llama")), arguments(max_steps=8), None, rows()), 5)

    sized, long = Dataset.from_list(LANGUAGE * 2), Dataset.from_list(LANGUAGE * 8)
    return f"with a length: {gap(lambda: sized)}; a long stream: {gap(lambda: long.to_iterable_dataset(4))}"


def shuffle_buffer() -> str:
    stream = Dataset.from_dict({"row": range(100)}).shuffle(0).to_iterable_dataset(4)
    seen = [own["row"] for own in itertools.islice(stream, 50)]
    stream.load_state_dict(stream.state_dict())
    return f"{100 - len({*seen, *(own['row'] for own in stream)})} of 100 rows are never seen"


def synced_reference() -> str:
    import trl

    def make() -> Any:
        class SaveReference(hf.TrainerCallback):
            def on_save(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
                trainer.ref_model.save_pretrained(f"out/checkpoint-{state.global_step}/reference")

        pairs = Dataset.from_dict({name: texts(16) for name in ("prompt", "chosen", "rejected")})
        options = arguments(trl.DPOConfig, sync_ref_model=True, ref_model_sync_steps=2)
        reference = hf.AutoModelForCausalLM.from_pretrained(CHECKPOINT / "reference") if CHECKPOINT.exists() else None
        trainer = trl.DPOTrainer(saved(), reference, options, train_dataset=pairs, callbacks=[SaveReference()])
        return trainer

    return weight_gap(make, 4)


def prompt_order() -> str:
    def gap(name: str) -> str:
        return weight_gap(lambda: confirm.online(name, "llama", [], max_steps=8, shuffle_dataset=False), 4)

    return f"GRPO: {gap('GRPO')}; RLOO: {gap('RLOO')}"


def lightning_resume() -> str:
    import lightning as pl

    class Seed(pl.Callback):
        def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
            torch.manual_seed(hash((trainer.current_epoch, index, trainer.global_rank)))

    rows = TensorDataset(torch.arange(4))
    seen: list[Any] = []
    for start in (None, "epoch=0.ckpt"):
        loader = DataLoader(rows, 4, sampler=DistributedSampler(rows, num_replicas=1, rank=0))
        confirm.lightning(loader, seen, start, Seed(), max_epochs=2)
    return f"rows and a random number: first epoch {seen[0]}, second {seen[1]}, second when resumed {seen[2]}"


def lightning_window() -> str:
    found = confirm.norms(lambda: confirm.lightning(confirm.shuffled(32), [], max_epochs=1, accumulate_grad_batches=4))
    return f"gradients that should be equal: {found}"


if __name__ == "__main__":
    confirm.show(
        renamed_weights,
        stream_order,
        shuffle_buffer,
        synced_reference,
        prompt_order,
        lightning_resume,
        lightning_window,
    )
