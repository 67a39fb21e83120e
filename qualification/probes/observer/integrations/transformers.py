"""Transformers: what `from_pretrained` had to make anew, and the Trainer with those built on it, such as TRL's.

A program may import Transformers without torch, so whatever needs torch is imported where it is used.
"""

from __future__ import annotations

import inspect
import math
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..events import Event
from ..experiments import recomputing
from ..patching import Hook, before
from ..settings import Variation
from .base import Integration, Loop

if TYPE_CHECKING:
    from ..updates import Updates

_TRAINER = "transformers.trainer:Trainer"
_RECOMPUTE = ("gradient_checkpointing", "activation_checkpointing")


@dataclass
class Outputs(Event):
    """Where the Trainer was told to save."""

    event = "outputs"
    path: str


@dataclass
class _Fields:
    anew: list[int]
    """The parameters that `from_pretrained` did not find in its checkpoint, and that take part in the loss."""


def _means_batches(trainer: Any) -> bool:
    """The Trainer promises a mean over all of an update's tokens only for a language model's built-in loss."""
    if (is_scaled := getattr(trainer, "loss_is_scaled_for_ga", None)) is not None:
        return not is_scaled or getattr(trainer.args, "loss_type", "") == "bnpo"
    generates = getattr(trainer.model, "can_generate", bool)()
    return not (generates and getattr(trainer, "model_accepts_loss_kwargs", True))


def _describe(trainer: Any, resumed: bool) -> Loop:
    from ..experiments import rows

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
    return Loop(
        Transformers.name,
        batch=args.train_batch_size,
        accumulation=accumulation,
        rows=rows.size(trainer.train_dataset),
        repeats=(getattr(args, "num_generations", None) or 1) * getattr(args, "num_iterations", 1),
        period=period,
        saves_within_rollouts=period > 1 and args.save_strategy == "steps" and bool(args.save_steps % period),
        drops_rows=args.dataloader_drop_last,
        can_recompute=bool(recomputing.switches(trainer.model)),
        means_batches=means,
        means_ranks=means or not getattr(args, "average_tokens_across_devices", False),
        owns_schedule=not args.dataloader_drop_last and trainer._created_lr_scheduler,
        fixed=fixed,
    )


def _steering(base: Any, vary: Variation, updates: Updates) -> Any:
    class Steering(base):  # type: ignore[misc]
        saved = False

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            # The Trainer's count includes the steps that an overflow skipped.
            control.should_save = 0 < vary.save_after == vary.resume_after + updates.done and not self.saved
            self.saved |= control.should_save
            if vary.evaluate is not None:
                control.should_evaluate = vary.evaluate

        def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_save = False
            if vary.evaluate is False:
                control.should_evaluate = False

    return Steering()


def _vary(trainer: Any, vary: Variation, updates: Updates) -> None:
    import torch

    from ..experiments import rows

    args = trainer.args
    trainer.train_dataset = rows.first(trainer.train_dataset, vary.rows)
    if vary.evaluate and trainer.eval_dataset is None and rows.size(trainer.train_dataset):
        trainer.eval_dataset = trainer.train_dataset
    trainer.eval_dataset = rows.first(trainer.eval_dataset, 2 * args.per_device_eval_batch_size)
    args.output_dir, args.load_best_model_at_end = vary.folder, False
    args.eval_on_start = getattr(args, "eval_on_start", False) and vary.evaluate is not False
    if vary.evaluate:  # Or a trainer that samples would rightly go on with other rollouts.
        trainer.evaluate = torch.random.fork_rng()(trainer.evaluate)
    if vary.recompute is False:
        recomputing.switch(trainer.model, False)
    trainer.add_callback(_steering(sys.modules["transformers.trainer"].TrainerCallback, vary, updates))
    callbacks = trainer.callback_handler.callbacks
    callbacks[:] = [callback for callback in callbacks if not hasattr(callback, "early_stopping_patience")]


class Transformers(Integration):
    name = "Transformers"
    versions = ("4.45", "5.27")

    def attach(self) -> None:
        super().attach()
        self._new_modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        """By id, the modules that hold a parameter which was not in its checkpoint."""
        self._used: set[int] = set()
        """Those through which a gradient has flowed."""

    def hooks(self) -> Iterator[Hook]:
        yield Hook("transformers.modeling_utils:PreTrainedModel.from_pretrained", self._from_pretrained)

    def check_hooks(self) -> Iterator[Hook]:
        yield Hook(f"{_TRAINER}.__init__", before(self._make_trainer))
        yield Hook(f"{_TRAINER}.train", self._train)
        if self.variation:  # A subclass works out its settings from these.
            yield Hook("transformers.training_args:TrainingArguments.__post_init__", before(self._make_arguments))

    def _from_pretrained(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        asked = named.pop("output_loading_info", False)
        model, report = original(*arguments, **named, output_loading_info=True)
        mismatched = (key if isinstance(key, str) else key[0] for key in report.get("mismatched_keys", ()))
        made = {*report.get("missing_keys", ()), *mismatched}
        parameters = dict(model.named_parameters(remove_duplicate=False))
        loaded = {id(parameter) for name, parameter in parameters.items() if name not in made}
        for name in made & parameters.keys():
            if id(parameters[name]) not in loaded:  # A tied head is not new.
                owner = model.get_submodule(name.rpartition(".")[0])
                self._new_modules[id(owner)] = owner
        return (model, report) if asked else model

    def module_left(self, module: Any, inputs: Any, output: Any, depth: int) -> None:
        if id(module) in self._new_modules and not self.observer.passes.in_backward:
            from ..passes import on_gradient

            on_gradient(output, lambda _: self._used.add(id(module)))

    def describe_window(self) -> _Fields:
        used = self._used & set(self._new_modules)
        return _Fields([number for number, slot in self.observer.models.live().items() if id(slot.owner()) in used])

    def _make_trainer(self, trainer: Any, /, model: Any = None, args: Any = None, *_: Any, **__: Any) -> None:
        """Its uploads and reporters are switched off, so that it goes on although the network is closed."""
        if args is None:
            return
        self._vary_arguments(args)
        if self.variation and self.variation.batch:  # One process may spread its batch over several GPUs.
            args.per_device_train_batch_size = max(self.variation.batch // max(args.n_gpu, 1), 1)
        args.report_to = []
        if not self.observer.settings.hub_allowed:
            args.push_to_hub = False
        self.observer.journal.write(Outputs(os.path.abspath(args.output_dir or ".")))

    def _make_arguments(self, args: Any) -> None:
        vary = self.observer.settings.vary
        # TRL counts a rollout in micro-batches, and it must keep its rows.
        if vary.batch and getattr(args, "steps_per_generation", None):
            args.steps_per_generation = max(args.steps_per_generation * vary.accumulation // vary.usual_accumulation, 1)
        self._vary_arguments(args)

    def _vary_arguments(self, args: Any) -> None:
        if not (vary := self.variation):
            return
        if vary.batch:
            args.per_device_train_batch_size, args.gradient_accumulation_steps = vary.batch, vary.accumulation
        for name in _RECOMPUTE:
            if vary.recompute is not None and hasattr(args, name):
                setattr(args, name, vary.recompute)
                setattr(
                    args, f"{name}_kwargs", getattr(args, f"{name}_kwargs", None) or dict(recomputing.NOT_REENTRANT)
                )

    def _train(self, original: Callable[..., Any], trainer: Any, /, *arguments: Any, **named: Any) -> Any:
        bound = inspect.signature(original).bind(trainer, *arguments, **named)
        resumed = bool(bound.arguments.get("resume_from_checkpoint"))
        self.claim_loop(lambda: _describe(trainer, resumed))
        if not (vary := self.variation):
            return original(trainer, *arguments, **named)
        _vary(trainer, vary, self.observer.updates)
        if vary.resume_after:
            latest = sys.modules["transformers.trainer"].get_last_checkpoint(vary.folder)
            bound.arguments["resume_from_checkpoint"] = latest or vary.folder
        original(*bound.args, **bound.kwargs)
        self.observer.journal.park()
