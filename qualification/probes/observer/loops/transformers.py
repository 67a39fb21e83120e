"""The Transformers Trainer, and those that are built on it, such as TRL's and that of sentence-transformers."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch

from .. import feeding, journal, recomputing, steps, variation
from ..patching import around, before

KIND = "Transformers"
_RECOMPUTE = ("gradient_checkpointing", "activation_checkpointing")


def _means_batches(trainer: Any) -> bool:
    """The Trainer promises a mean over all of an update's tokens only for a language model's own loss."""
    if (is_scaled := getattr(trainer, "loss_is_scaled_for_ga", None)) is not None:
        return not is_scaled or getattr(trainer.args, "loss_type", "") == "bnpo"
    generates = getattr(trainer.model, "can_generate", bool)()
    return not (generates and getattr(trainer, "model_accepts_loss_kwargs", True))


def _describe(trainer: Any, resumed: bool) -> dict[str, Any]:
    args, fixed = trainer.args, {}
    if getattr(args, "save_only_model", False):
        fixed["resume"] = "the Trainer is set to save the model alone"
    if getattr(args, "ignore_data_skip", False):
        fixed["resume"] = "the Trainer is set not to return to its place in the data"
    if any(word in str(args.lr_scheduler_type).lower() for word in ("plateau", "greedy")):
        fixed["evaluation"] = "the learning rate follows the evaluation"
    if resumed:
        fixed["all"] = "the command itself starts from a checkpoint"
    accumulation, means = args.gradient_accumulation_steps, _means_batches(trainer)
    rollout = (getattr(args, "steps_per_generation", None) or accumulation) * getattr(args, "num_iterations", 1)
    period = math.lcm(rollout, accumulation) // accumulation
    return {
        "batch": args.per_device_train_batch_size,
        "accumulation": accumulation,
        "rows": feeding.size(trainer.train_dataset),
        "repeats": (getattr(args, "num_generations", None) or 1) * getattr(args, "num_iterations", 1),
        "period": period,
        "saves_within_rollouts": period > 1 and args.save_strategy == "steps" and bool(args.save_steps % period),
        "drops_rows": args.dataloader_drop_last,
        "can_recompute": bool(recomputing.switches(trainer.model)),
        "means_batches": means,
        "means_ranks": means or not getattr(args, "average_tokens_across_devices", False),
        "owns_schedule": not args.dataloader_drop_last and trainer._created_lr_scheduler,
        "fixed": fixed,
    }


def _set(args: Any) -> None:
    if not (own := variation.of(KIND)) or args is None:
        return
    if own.batch:
        args.per_device_train_batch_size, args.gradient_accumulation_steps = own.batch, own.accumulation
    for name in (name for name in _RECOMPUTE if own.recompute is not None and hasattr(args, name)):
        setattr(args, name, own.recompute)
        setattr(args, f"{name}_kwargs", getattr(args, f"{name}_kwargs", None) or dict(recomputing.NOT_REENTRANT))


def _steering(base: Any, own: Any) -> Any:
    class Steering(base):  # type: ignore[misc]
        saved = False

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            # The Trainer's own count includes the steps that an overflow skipped.
            control.should_save = 0 < own.save_after == own.resume_after + steps.run.updates and not self.saved
            self.saved |= control.should_save
            control.should_evaluate = control.should_evaluate if own.evaluate is None else own.evaluate

        def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_save = False
            control.should_evaluate &= own.evaluate is not False

    return Steering()


def _vary(trainer: Any, own: Any, module: Any) -> None:
    args = trainer.args
    trainer.train_dataset = feeding.first(trainer.train_dataset, own.rows)
    if own.evaluate and trainer.eval_dataset is None and feeding.size(trainer.train_dataset):
        trainer.eval_dataset = trainer.train_dataset
    trainer.eval_dataset = feeding.first(trainer.eval_dataset, 2 * args.per_device_eval_batch_size)
    args.output_dir, args.load_best_model_at_end = own.folder, False
    args.eval_on_start = getattr(args, "eval_on_start", False) and own.evaluate is not False
    if own.evaluate:  # Or a trainer that samples would rightly go on with other rollouts.
        trainer.evaluate = torch.random.fork_rng()(trainer.evaluate)
    if own.recompute is False:
        recomputing.switch(trainer.model)
    trainer.add_callback(_steering(module.TrainerCallback, own))
    handler = trainer.callback_handler
    handler.callbacks[:] = [each for each in handler.callbacks if not hasattr(each, "early_stopping_patience")]


def attach_arguments(module: Any) -> None:
    """A subclass works out its own settings from these."""
    before(module.TrainingArguments, "__post_init__", _set)


def attach(module: Any) -> None:
    def train(original: Callable[..., Any], trainer: Any, /, *arguments: Any, **named: Any) -> Any:
        bound = inspect.signature(original).bind(trainer, *arguments, **named)
        resumed = bool(bound.arguments.get("resume_from_checkpoint"))
        variation.claim(KIND, lambda: _describe(trainer, resumed))
        if not (own := variation.of(KIND)):
            return original(trainer, *arguments, **named)
        _vary(trainer, own, module)
        if own.resume_after:
            bound.arguments["resume_from_checkpoint"] = module.get_last_checkpoint(own.folder) or own.folder
        original(*bound.args, **bound.kwargs)
        journal.park()

    before(module.Trainer, "__init__", lambda trainer, model=None, args=None, *_, **__: _set(args))
    around(module.Trainer, "train", train)
