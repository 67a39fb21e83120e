"""Measures a case's fault with plain torch. Usage, in the case's interpreter: measure.py WHAT SCRIPT [ARGUMENT]...

It takes the script's trainer just before it would train. `what` is one of the functions below.
"""

import os
import runpy
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch.optim.optimizer import register_optimizer_step_pre_hook

SCRIPT = os.path.abspath(sys.argv[2])


def trainer_of(*arguments: str, **settings: Any) -> Any:
    found, train, sys.argv = [], transformers.Trainer.train, [SCRIPT, *arguments]
    transformers.Trainer.train = lambda trainer: found.append(trainer)
    runpy.run_path(SCRIPT, run_name="__main__")
    transformers.Trainer.train = train
    vars(found[0].args).update(max_grad_norm=0.0, **settings)
    return found[0]


def norms(trainer: Any, **options: Any) -> list[float]:
    """Of the raw gradient, at each update."""
    seen: list[float] = []

    def note(*_: Any) -> None:
        seen.append(float(sum(p.grad.square().sum() for p in trainer.model.parameters() if p.grad is not None)) ** 0.5)

    with register_optimizer_step_pre_hook(note):
        trainer.train(**options)
    return seen


def around_generate(trainer: Any, look: Callable[[Any], None]) -> None:
    generate = trainer.model.generate

    def watched(*arguments: Any, **named: Any) -> Any:
        look(result := generate(*arguments, **named, return_dict_in_generate=True, output_scores=True))
        return result.sequences

    trainer.model.generate = watched


def sampler_gap() -> str:
    trainer, samples, inputs, outputs = trainer_of(max_steps=1), [], [], []
    around_generate(trainer, samples.append)
    trainer.model.get_input_embeddings().register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    trainer.model.lm_head.register_forward_hook(lambda _, __, scores: outputs.append(scores.detach()))
    trainer.train()
    (sampled,), gaps = samples, []
    start = sampled.sequences.shape[1] - len(sampled.scores)
    for row, drawn in zip(sampled.sequences, sampled.scores[0], strict=True):
        same = (inputs[-1][:, :start] == row[:start]).all(1).nonzero()[0, 0]  # The trainer may shuffle its rows.
        scored = outputs[-1][same, start - 1 - inputs[-1].shape[1]]
        gaps.append(float((drawn.log_softmax(-1) - scored.log_softmax(-1))[row[start]].abs()))
    return f"the first tokens' log-probabilities differ by {sum(gaps) / len(gaps):.2g} on average"


def same_numbers() -> str:
    trainer_of()
    draws = [None, None]
    torch.distributed.all_gather_object(draws, torch.rand(1).item())
    return f"the two ranks draw {draws[0]:.4f} and {draws[1]:.4f} first"


def accumulation() -> str:
    found = []
    for batch, parts in ("24", "81"):  # One after the other, since Accelerate's settings are global.
        trainer = trainer_of("--batch", batch, "--accumulate", parts, max_steps=4)
        for module in trainer.model.modules():
            if isinstance(module, torch.nn.Dropout) or hasattr(module, "dropout_prob"):
                module.p = module.dropout_prob = 0.0
        found.append(norms(trainer))
    ratios = [f"{a / b:.3g}" for a, b in zip(*found, strict=True)]
    return f"2x4 over 8x1, the gradient's norm at updates 1 to 4: {', '.join(ratios)}"


def resumed_updates() -> str:
    whole = len(norms(trainer_of(save_steps=1)))
    return (
        f"{len(norms(trainer_of(), resume_from_checkpoint='out/checkpoint-2'))} updates follow a resume at 2 of {whole}"
    )


def end_tokens() -> str:
    batch = next(iter(trainer_of().get_train_dataloader()))
    return f"{int((batch['labels'] == 2).sum())} end tokens among the labels of {len(batch['labels'])} rows"


def divisor() -> str:
    trainer, seen = trainer_of(max_steps=1), []
    compute = trainer.compute_loss
    trainer.compute_loss = lambda model, batch, **named: seen.append(batch) or compute(model, batch, **named)
    trainer.train()
    return f"the loss has {int(seen[0]['completion_mask'].sum())} tokens, and is divided by {int(seen[0]['num_items_in_batch'])}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        print("measured:", globals()[sys.argv[1]]())
