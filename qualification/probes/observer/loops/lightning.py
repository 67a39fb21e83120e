"""Lightning's Trainer, under either of its package names."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

from .. import journal, loaders, recomputing, steps, variation
from ..patching import around

KIND = "Lightning"


def _validates_within_epochs(trainer: Any) -> bool:
    return isinstance(trainer.val_check_interval, int) or trainer.val_check_interval != 1


def _describe(trainer: Any, resumed: bool) -> dict[str, Any]:
    model, fixed = trainer.lightning_module, {}
    if not model.automatic_optimization:
        fixed["accumulation"] = "the module steps its optimizers itself"
    if isinstance(trainer.limit_train_batches, int) or trainer.limit_train_batches != 1:
        fixed["accumulation"] = fixed["ranks"] = "an epoch is limited to a number of batches"
    if not trainer.enable_validation:
        fixed["evaluation"] = "the Trainer was given nothing to validate"
    if resumed:
        fixed["all"] = "the command itself starts from a checkpoint"
    timers = ("_every_n_train_steps", "_train_time_interval")
    timed = any(getattr(saver, name, None) for saver in trainer.checkpoint_callbacks for name in timers)
    return {
        **loaders.feeding(),
        "accumulation": trainer.accumulate_grad_batches,
        "can_recompute": bool(recomputing.switches(model)),
        "forgets": ["rng"] if hasattr(trainer.train_dataloader, "state_dict") else ["rng", "batch"],
        "saves_within_epochs": timed or (trainer.enable_validation and _validates_within_epochs(trainer)),
        "fixed": fixed,
    }


def _steering(callbacks: Any, own: Any) -> Any:
    class Steering(callbacks.Checkpoint):  # type: ignore[misc]
        """It saves in the hooks in which ModelCheckpoint does."""

        saved = False

        def on_train_start(self, trainer: Any, _: Any) -> None:
            for config in trainer.lr_scheduler_configs:
                config.strict = False

        def on_train_batch_end(self, trainer: Any, module: Any, *_: Any, **__: Any) -> None:
            if not trainer.is_last_batch:
                self.on_train_epoch_end(trainer, module)

        def on_train_epoch_end(self, trainer: Any, _: Any) -> None:
            if own.save_after and own.resume_after + steps.run.updates == own.save_after and not self.saved:
                self.saved = True
                trainer.save_checkpoint(os.path.join(own.folder, f"{own.save_after}.ckpt"), weights_only=False)

    return Steering()


def _vary(trainer: Any, own: Any, callbacks: Any) -> None:
    usual, interval = trainer.accumulate_grad_batches, trainer.val_check_interval
    if own.evaluate:  # Inside an accumulation window only if the command's own validation can fall there.
        aligned = not _validates_within_epochs(trainer) or (isinstance(interval, int) and not interval % usual)
        trainer.val_check_interval, trainer.check_val_every_n_epoch = usual + (not aligned), 1
    elif own.rows or own.evaluate is False:
        trainer.val_check_interval, trainer.check_val_every_n_epoch = 1.0, trainer.check_val_every_n_epoch or 1
    trainer.limit_val_batches = 0 if own.evaluate is False or not trainer.limit_val_batches else 2
    trainer.accumulate_grad_batches = own.accumulation or usual
    kept = [each for each in trainer.callbacks if not isinstance(each, (callbacks.Checkpoint, callbacks.EarlyStopping))]
    trainer.callbacks = [*kept, _steering(callbacks, own)]


def attach(module: Any) -> None:
    def initialise(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        own = variation.of(KIND)
        return original(*arguments, **{**named, **({"devices": own.ranks} if own and own.ranks else {})})

    def fit(original: Callable[..., Any], trainer: Any, /, *arguments: Any, **named: Any) -> Any:
        bound = inspect.signature(original).bind(trainer, *arguments, **named)
        variation.claim(KIND, lambda: _describe(trainer, bool(trainer.ckpt_path)))
        if not (own := variation.of(KIND)):
            return original(trainer, *arguments, **named)
        _vary(trainer, own, sys.modules[module.__name__.replace("trainer.trainer", "callbacks")])
        recomputing.switch(bound.arguments["model"])
        if own.resume_after:
            bound.arguments["ckpt_path"] = os.path.join(own.folder, f"{own.resume_after}.ckpt")
        original(*bound.args, **bound.kwargs)
        journal.park()

    around(module.Trainer, "__init__", initialise)
    around(module.Trainer, "fit", fit)
