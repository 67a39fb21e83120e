"""A program's loop around an Accelerator."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ..experiments import recomputing
from ..experiments.replay import Replay
from ..patching import Hook, before
from ..recorders.loaders import Loaders
from ..updates import parameters_of
from .base import NO_SWITCH, Integration, Loop

_ACCELERATOR = "accelerate.accelerator:Accelerator"


class Accelerate(Integration):
    name = "Accelerate"
    versions = ("1.0", "1.16")
    _accumulates = False
    _accelerator: Any = None
    """The one that trained last."""

    def check_hooks(self) -> Iterator[Hook]:
        yield Hook(f"{_ACCELERATOR}.accumulate", before(self._note_accumulation))
        yield Hook(f"{_ACCELERATOR}.backward", before(self._claim))
        if self.variation:
            self.observer.find(Replay).begin()
            yield Hook(f"{_ACCELERATOR}.__init__", self._initialise)
            yield Hook(f"{_ACCELERATOR}.prepare_model", before(self._switch_recomputing))

    def _note_accumulation(self, /, *_: Any, **__: Any) -> None:
        self._accumulates = True

    def _claim(self, accelerator: Any, /, *_: Any, **__: Any) -> None:
        self._accelerator = accelerator
        self.claim_loop(lambda: self._describe(accelerator))

    def _saves_everything(self, accelerator: Any) -> bool:
        owners = [*accelerator._models, *accelerator._custom_objects]
        saved = {id(parameter) for owner in owners for parameter in getattr(owner, "parameters", tuple)()}
        stepped = set(map(id, parameters_of(accelerator._optimizers)))
        return set(map(id, self.observer.models.optimised())) <= saved & stepped

    def _describe(self, accelerator: Any) -> Loop:
        fixed, accumulation = {"evaluation": NO_SWITCH}, accelerator.gradient_accumulation_steps
        if not self._accumulates:
            fixed["accumulation"] = "the loop does not use `accelerator.accumulate`"
            accumulation = self.observer.passes.window.backwards
        if "DEEPSPEED" in str(accelerator.distributed_type):
            fixed["accumulation"] = fixed["ranks"] = "its DeepSpeed configuration has batch sizes of its own"
        elif not self._saves_everything(accelerator):
            fixed["resume"] = "the program trains something that `accelerator.save_state` would not save"
        if not accelerator._optimizers or not accelerator._models:
            fixed["all"] = "the model and the optimizer were not given to `accelerator.prepare`"
        return Loop(
            self.name,
            **self.observer.find(Loaders).feeding._asdict(),
            accumulation=accumulation,
            can_recompute=any(map(recomputing.switches, accelerator._models)),
            replays=True,
            fixed=fixed,
        )

    def _initialise(self, original: Callable[..., Any], accelerator: Any, /, *arguments: Any, **named: Any) -> None:
        original(accelerator, *arguments, **named)
        vary = self.observer.settings.vary
        if vary.accumulation not in (0, vary.usual_accumulation):
            accelerator.gradient_accumulation_steps = vary.accumulation

    def _switch_recomputing(self, accelerator: Any, /, model: Any, *_: Any, **__: Any) -> None:
        recomputing.switch(model, self.observer.settings.vary.recompute)

    def before_pass(self) -> None:
        if self.variation:
            self.observer.find(Replay).between_updates(self._save, self._load)

    def _save(self, folder: str) -> None:
        self._accelerator.project_configuration.automatic_checkpoint_naming = False
        self._accelerator.save_state(folder)

    def _load(self, folder: str) -> None:
        for optimizer in self._accelerator._optimizers:  # As in a new process.
            optimizer.state.clear()
        self._accelerator.load_state(folder)
