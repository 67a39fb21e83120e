"""Shows each known fault with plain torch and the library alone. Usage: confirm.py [FAULT]..."""

import itertools
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from datasets import Dataset
from tiny import SETTINGS, config, saved, texts, tokenizer
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, TensorDataset

NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "dropout_rate": 0.0}
ROWS = [{"input_ids": [4 + (7 * row + at) % 60 for at in range(6)]} for row in range(16)]
LANGUAGE = [row | {"labels": row["input_ids"]} for row in ROWS]


def norms(train: Any) -> list[float]:
    """Of the raw gradient, at each update."""
    seen: list[float] = []

    def note(optimizer: Any, *_: Any) -> None:
        gradients = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        seen.append(float(torch.nn.utils.get_total_norm(gradients)))

    with register_optimizer_step_post_hook(note):
        train()
    return seen


def resumed(make: Any, step: int) -> list[Any]:
    """The unbroken trainer and the resumed one, once both have ended."""
    trainers = []
    for start in (None, f"out/checkpoint-{step}"):
        hf.set_seed(0)
        trainers.append(make())
        trainers[-1].train(resume_from_checkpoint=start)
    return trainers


def weight_gap(make: Any, step: int) -> str:
    first, second = (trainer.model.state_dict() for trainer in resumed(make, step))
    gaps = [float((first[name] - second[name]).abs().max()) for name in first]
    return f"{sum(map(bool, gaps))} of {len(gaps)} tensors differ, by up to {max(gaps):.2g}"


def arguments(kind: Any = hf.TrainingArguments, **options: Any) -> Any:
    return kind(**SETTINGS | {"save_steps": 1, "max_steps": 6} | options)


def renamed_weights() -> str:
    def language(family: str) -> Any:
        return lambda: hf.Trainer(hf.AutoModelForCausalLM.from_config(config(family)), arguments(), None, LANGUAGE)

    def images() -> Any:
        rows = [{"pixel_values": torch.randn(3, 8, 8), "labels": n % 2} for n in range(16)]
        return hf.Trainer(
            hf.ViTForImageClassification(config("vit", image_size=8, patch_size=4)), arguments(), None, rows
        )

    makers = {"Llama": language("llama"), "Mixtral": language("mixtral"), "ViT": images}
    return "; ".join(f"{name}: {weight_gap(make, 4)}" for name, make in makers.items())


def summed_heads() -> str:
    classes, ratios = [row | {"labels": n % 2} for n, row in enumerate(ROWS)], {}
    for family, kind, rows in (
        ("llama", "CausalLM", LANGUAGE),
        ("llama", "SequenceClassification", classes),
        ("bert", "SequenceClassification", classes),
        ("bert", "MaskedLM", LANGUAGE),
        ("modernbert", "TokenClassification", [row | {"labels": [0, 1] * 3} for row in ROWS]),
        ("t5", "Seq2SeqLM", LANGUAGE),
    ):
        found = []
        for batch in (2, 8):
            hf.set_seed(0)
            model = getattr(hf, f"AutoModelFor{kind}").from_config(
                config(family, decoder_start_token_id=0, **NO_DROPOUT)
            )
            sizes = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": 8 // batch}
            found += norms(hf.Trainer(model, arguments(max_steps=1, max_grad_norm=0, **sizes), None, rows).train)
        ratios[type(model).__name__] = round(found[0] / found[1], 3)
    return f"the gradient of 4 micro-batches over that of one batch: {ratios}"


def stream_order() -> str:
    def make(shuffled: bool) -> Any:
        rows = Dataset.from_list(LANGUAGE * 2).to_iterable_dataset(4)
        model = hf.AutoModelForCausalLM.from_config(config("llama"))
        return hf.Trainer(model, arguments(max_steps=8), None, rows.shuffle(0, buffer_size=8) if shuffled else rows)

    return f"in order: {weight_gap(lambda: make(False), 5)}; shuffled: {weight_gap(lambda: make(True), 5)}"


def shuffle_buffer() -> str:
    stream = Dataset.from_dict({"row": range(100)}).to_iterable_dataset(4).shuffle(0, buffer_size=10)
    seen = [own["row"] for own in itertools.islice(stream, 50)]
    stream.load_state_dict(stream.state_dict())
    return f"{100 - len({*seen, *(own['row'] for own in stream)})} of 100 rows are never seen"


def synced_reference() -> str:
    import trl

    def make(synced: bool) -> Any:
        pairs = Dataset.from_dict({name: texts(16) for name in ("prompt", "chosen", "rejected")})
        options = arguments(trl.DPOConfig, sync_ref_model=synced, ref_model_sync_steps=2)
        return trl.DPOTrainer(saved(), args=options, train_dataset=pairs)

    return f"fixed: {weight_gap(lambda: make(False), 4)}; synced: {weight_gap(lambda: make(True), 4)}"


def online(name: str, family: str, seen: list[Any], **options: Any) -> Any:
    import trl

    def reward(prompts: list[str], completions: list[str], **_: Any) -> list[float]:
        seen.append([rows["prompt"].index(prompt) for prompt in dict.fromkeys(prompts)])
        return [float(len(own)) for own in completions]

    rows = {"prompt": texts(8)}
    settings = arguments(getattr(trl, f"{name}Config"), num_generations=4, max_completion_length=4, **options)
    words = tokenizer(padding_side="left")
    return getattr(trl, f"{name}Trainer")(
        saved(family), reward, settings, Dataset.from_dict(rows), processing_class=words
    )


def prompt_order() -> str:
    found = []
    for name in ("GRPO", "RLOO"):
        seen: list[Any] = []
        resumed(lambda name=name, seen=seen: online(name, "llama", seen, max_steps=8), 4)
        found.append(f"{name}: first epoch {seen[:4]}, second {seen[4:8]}, second when resumed {seen[8:]}")
    return "; ".join(found)


def reused_completions() -> str:
    def make() -> Any:
        return online("GRPO", "llama", [], num_iterations=2, shuffle_dataset=False)

    return f"saved between two uses: {weight_gap(make, 1)}; saved after the second: {weight_gap(make, 2)}"


def left_padding() -> str:
    def gap(family: str) -> float:
        hf.set_seed(0)
        trainer = online("GRPO", family, [], disable_dropout=True)
        ids, model = torch.tensor([[0, 0, 0, 5, 6, 7, 8]]), trainer.model.eval()
        alone = model(ids[:, 3:]).logits[0, -2].log_softmax(-1)[8]
        return float(
            (trainer._get_per_token_logps_and_entropies(model, ids, (ids > 0).long(), 1)[0] - alone).abs().max()
        )

    return (
        f"three pad tokens move a token's log-probability by {gap('gpt2'):.2g} in GPT-2 and {gap('llama'):.2g} in Llama"
    )


def shuffled(rows: int) -> Any:
    return DataLoader(TensorDataset(torch.arange(rows)), 4, shuffle=True)


def lightning(data: Any, seen: list[Any], start: str | None = None, *callbacks: Any, **options: Any) -> None:
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch: Any, _: int) -> Any:
            seen.append((batch[0].tolist(), round(torch.rand(1).item(), 3)))
            return self.weight.sum()

        def configure_optimizers(self) -> Any:
            return torch.optim.SGD(self.parameters(), 0.1)

    pl.seed_everything(0)
    saver = pl.pytorch.callbacks.ModelCheckpoint(".", "{epoch}", save_top_k=-1)
    trainer = pl.Trainer(
        accelerator="cpu", callbacks=[saver, *callbacks], enable_progress_bar=False, logger=False, **options
    )
    trainer.fit(Module(), data, ckpt_path=start)


def lightning_resume() -> str:
    seen: list[Any] = []
    for start in (None, "epoch=0.ckpt"):
        lightning(shuffled(4), seen, start, max_epochs=2)
    return f"rows and a random number: first epoch {seen[0]}, second {seen[1]}, second when resumed {seen[2]}"


def lightning_window() -> str:
    found = norms(lambda: lightning(shuffled(20), [], max_epochs=1, accumulate_grad_batches=4))
    return f"gradients that should be equal: {found}"


def accelerate_window() -> str:
    from accelerate import Accelerator

    def train() -> None:
        accelerator, layer = Accelerator(cpu=True, gradient_accumulation_steps=4), torch.nn.Linear(1, 1, bias=False)
        model, optimizer, loader = accelerator.prepare(
            layer, torch.optim.SGD(layer.parameters()), DataLoader(torch.ones(5, 1))
        )
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch).mean())
                optimizer.step()
                optimizer.zero_grad()

    return f"gradients that should be equal: {norms(train)}"


def unused_pooler() -> str:
    import sentence_transformers as st

    model = st.SentenceTransformer(saved("bert", hf.AutoModel))
    model(model.preprocess(texts(2)))["sentence_embedding"].sum().backward()
    return f"no gradient reaches {[name for name, own in model.named_parameters() if own.grad is None]}"


FAULTS = (
    *(renamed_weights, summed_heads, stream_order, shuffle_buffer, synced_reference, prompt_order, left_padding),
    *(reused_completions, lightning_resume, lightning_window, accelerate_window, unused_pooler),
)


def show(*faults: Callable[[], str]) -> None:
    for fault in (own for own in faults if own.__name__ in sys.argv[1:] or not sys.argv[1:]):
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            print(f"{fault.__name__}: {fault()}", flush=True)


if __name__ == "__main__":
    show(*FAULTS)
