"""Measures a case's fault with plain torch. Usage, in the case's interpreter: measure.py WHAT SCRIPT [ARGUMENT]...

It takes the script's trainer just before it would train. `what` is one of the functions below.
"""

import functools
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


def losses(trainer: Any) -> list[dict[str, Any]]:
    """Trains, and returns each micro-batch with its loss and its update.

    GRPO's also have their tokens' log-probabilities as `scores`, and how hard the loss raises those as `weights`.
    """
    seen: list[dict[str, Any]] = []
    compute = trainer.compute_loss

    def computed(model: Any, batch: dict[str, Any], **named: Any) -> Any:
        seen.append({**batch, "update": trainer.state.global_step + 1})
        seen[-1]["loss"] = (loss := compute(model, batch, **named)).item()
        return loss

    def scored(score: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        result = score(*arguments, **named)
        scores = result["logps"] if isinstance(result, dict) else result[0] if isinstance(result, tuple) else result
        if scores.requires_grad:
            scores.register_hook(lambda gradient: seen[-1].update(scores=scores.detach(), weights=-gradient))
        return result

    trainer.compute_loss = computed
    for name in ("_get_per_token_logps", "_get_per_token_logps_and_entropies"):
        if hasattr(trainer, name):
            setattr(trainer, name, functools.partial(scored, getattr(trainer, name)))
    trainer.train()
    return seen


def draws(trainer: Any) -> dict[tuple[int, ...], float]:
    """Fills as the trainer samples: each drawn token, after its unpadded context, with its log-probability."""
    drawn: dict[tuple[int, ...], float] = {}
    generate = trainer.model.generate

    def watched(*arguments: Any, return_dict_in_generate: bool = False, **named: Any) -> Any:
        result = generate(*arguments, **named, return_dict_in_generate=True, output_scores=True)
        mask, scores = named["attention_mask"].bool(), torch.stack(result.scores, 1).log_softmax(-1)
        for row, real, own in zip(result.sequences, mask, scores, strict=True):
            tokens = row[: len(real)][real].tolist()
            for token, step in zip(row[len(real) :].tolist(), own, strict=True):
                tokens.append(token)
                drawn[tuple(tokens)] = float(step[token])
                if token == trainer.processing_class.eos_token_id:
                    break
        return result if return_dict_in_generate else result.sequences

    trainer.model.generate = watched
    return drawn


def prompt_of(batch: dict[str, Any], row: int) -> tuple[int, ...]:
    return tuple(batch["prompt_ids"][row][batch["prompt_mask"][row].bool()].tolist())


def groups() -> list[torch.Tensor]:
    """The advantages of the first update, by prompt."""
    (batch,), found = losses(trainer_of(max_steps=1)), {}
    for row, advantage in enumerate(batch["advantages"]):
        found.setdefault(prompt_of(batch, row), []).append(advantage)
    return [torch.stack(own) for own in found.values()]


def deviations() -> str:
    return f"the advantages of each prompt deviate by {', '.join(f'{own.std():.2f}' for own in groups())} at update 1"


def baselines() -> str:
    found = groups()
    rows, worst = sum(map(len, found)), max(abs(own.mean()) for own in found)
    return f"{rows} replies answer {len(found)} prompts, and a prompt's mean advantage is up to {worst:.2f} from 0"


def reference_gap() -> str:
    (batch,) = losses(trainer_of(max_steps=1))
    gaps = (batch["scores"] - batch["ref_per_token_logps"])[batch["completion_mask"].bool()].abs()
    return f"before update 1, the policy's and the reference's log-probabilities differ by {gaps.mean():.2g} on average"


def ratios() -> str:
    trainer, true, used = trainer_of(max_steps=2), [], []
    drawn = draws(trainer)
    batch = next(own for own in losses(trainer) if own["update"] == 2)
    old = batch["scores"] if batch.get("old_per_token_logps") is None else batch["old_per_token_logps"]
    for row, place in batch["completion_mask"].nonzero().tolist():
        sampled = drawn[(*prompt_of(batch, row), *batch["completion_ids"][row, : place + 1].tolist())]
        true.append(float((batch["scores"][row, place] - sampled).exp()))
        used.append(float((batch["scores"] - old)[row, place].exp()))
    return (
        f"as update 2 starts, the true ratios run from {min(true):.2f} to {max(true):.2f},"
        f" and the loss uses {min(used):.2f} to {max(used):.2f}"
    )


def token_mean() -> str:
    (batch,) = losses(trainer_of(max_steps=1))
    mask = batch["completion_mask"]
    summed = -(batch["advantages"][:, None] * mask).sum()
    return f"update 1 has {int(mask.sum())} tokens, and their summed loss is divided by {summed / batch['loss']:.4g}"


def unsampled() -> str:
    trainer, found = trainer_of(max_steps=4), []
    drawn = draws(trainer)
    for batch in losses(trainer):
        for row, place in batch["weights"].nonzero().tolist():
            found.append((*prompt_of(batch, row), *batch["completion_ids"][row, : place + 1].tolist()) not in drawn)
    return f"in 4 updates, {sum(found)} of {len(found)} tokens with a gradient were not drawn after their context"


def kl_weights() -> str:
    """With all replies paid alike, a token's weight should be the penalty times the log of reference over policy."""
    trainer = trainer_of(max_steps=3)
    reward = trainer.reward_funcs[0]
    trainer.reward_funcs[0] = lambda **named: [own * (trainer.state.global_step < 2) for own in reward(**named)]
    batch = losses(trainer)[-1]
    mask = batch["completion_mask"]
    right = trainer.beta * (batch["ref_per_token_logps"] - batch["scores"]) * mask / mask.sum(1, True) / len(mask)
    gap, flipped = (batch["weights"] - right).norm() / right.norm(), int((batch["weights"] * right < 0).sum())
    return f"at update 3, the penalty's gradient is off by {gap:.2g} of its norm, and {flipped} of {int(mask.sum())} tokens have the wrong sign"


def drawn_end_tokens() -> str:
    trainer = trainer_of(max_steps=1)
    drawn = draws(trainer)
    (batch,) = losses(trainer)
    return f"{sum(row[-1] == 2 for row in drawn)} replies stop, and {int((batch['labels'] == 2).sum())} end tokens are among the labels"


def hidden_prompt() -> str:
    (batch,) = losses(trainer_of(max_steps=1))
    sampled = batch["prompt_attention_mask"]
    hidden = sampled > batch["attention_mask"][:, : sampled.shape[1]]
    return f"training hides {int(hidden.sum())} of the {int(sampled.sum())} prompt tokens that the sampler saw"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        print("measured:", globals()[sys.argv[1]]())
