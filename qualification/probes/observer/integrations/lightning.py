"""Lightning's Trainer, under either of its package names."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..experiments import recomputing
from ..patching import Hook
from ..recorders.loaders import Loaders
from ..settings import Variation
from ..updates import Updates
from .base import Integration, Loop

_SAVE_TIMERS = ("_every_n_train_steps", "_train_time_interval")


def _validates_within_epochs(trainer: Any) -> bool:
    return isinstance(trainer.val_check_interval, int) or trainer.val_check_interval != 1


def _steering(callbacks: Any, vary: Variation, updates: Updates) -> Any:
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
            if vary.save_after and vary.resume_after + updates.done == vary.save_after and not self.saved:
                self.saved = True
                trainer.save_checkpoint(os.path.join(vary.folder, f"{vary.save_after}.ckpt"), weights_only=False)

    return Steering()


class Lightning(Integration):
    name = "Lightning"
    versions = ("2.0", "2.6")

    def check_hooks(self) -> Iterator[Hook]:
        trainer = f"{self.package}.trainer.trainer:Trainer"
        yield Hook(f"{trainer}.fit", self._fit)
        if self.variation and self.variation.ranks:
            yield Hook(f"{trainer}.__init__", self._set_devices)

    def _set_devices(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        return original(*arguments, **{**named, "devices": self.observer.settings.vary.ranks})

    def _fit(self, original: Callable[..., Any], trainer: Any, /, *arguments: Any, **named: Any) -> Any:
        self.claim_loop(lambda: self._describe(trainer))
        if not (vary := self.variation):
            return original(trainer, *arguments, **named)
        bound = inspect.signature(original).bind(trainer, *arguments, **named)
        self._vary(trainer, vary)
        recomputing.switch(bound.arguments["model"], vary.recompute)
        if vary.resume_after:
            bound.arguments["ckpt_path"] = os.path.join(vary.folder, f"{vary.resume_after}.ckpt")
        original(*bound.args, **bound.kwargs)
        self.observer.journal.park()

    def _describe(self, trainer: Any) -> Loop:
        model, fixed = trainer.lightning_module, {}
        if not model.automatic_optimization:
            fixed["accumulation"] = "the module steps its optimizers itself"
        if isinstance(trainer.limit_train_batches, int) or trainer.limit_train_batches != 1:
            fixed["accumulation"] = fixed["ranks"] = "an epoch is limited to a number of batches"
        if not trainer.enable_validation:
            fixed["evaluation"] = "the Trainer was given nothing to validate"
        if trainer.ckpt_path:
            fixed["all"] = "the command itself starts from a checkpoint"
        timed = any(getattr(saver, name, None) for saver in trainer.checkpoint_callbacks for name in _SAVE_TIMERS)
        return Loop(
            self.name,
            **self.observer.find(Loaders).feeding._asdict(),
            accumulation=trainer.accumulate_grad_batches,
            can_recompute=bool(recomputing.switches(model)),
            forgets=["rng"] if hasattr(trainer.train_dataloader, "state_dict") else ["rng", "batch"],
            saves_within_epochs=timed or (trainer.enable_validation and _validates_within_epochs(trainer)),
            fixed=fixed,
        )

    def _vary(self, trainer: Any, vary: Variation) -> None:
        usual, interval = trainer.accumulate_grad_batches, trainer.val_check_interval
        if vary.evaluate:  # Inside an accumulation window only if the command's validation can fall there.
            aligned = not _validates_within_epochs(trainer) or (isinstance(interval, int) and not interval % usual)
            trainer.val_check_interval, trainer.check_val_every_n_epoch = usual if aligned else usual + 1, 1
        elif vary.rows or vary.evaluate is False:
            trainer.val_check_interval, trainer.check_val_every_n_epoch = 1.0, trainer.check_val_every_n_epoch or 1
        trainer.limit_val_batches = 0 if vary.evaluate is False or not trainer.limit_val_batches else 2
        trainer.accumulate_grad_batches = vary.accumulation or usual
        callbacks = sys.modules[f"{self.package}.callbacks"]
        replaced = (callbacks.Checkpoint, callbacks.EarlyStopping)
        kept = [callback for callback in trainer.callbacks if not isinstance(callback, replaced)]
        trainer.callbacks = [*kept, _steering(callbacks, vary, self.observer.updates)]
