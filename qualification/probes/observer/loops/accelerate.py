"""A loop of the program's own around an Accelerator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import forward, loaders, models, recomputing, variation
from ..patching import around, before
from . import replay

KIND = "Accelerate"
_accumulates = [False]
_latest: list[Any] = []


def _holds_everything(accelerator: Any) -> bool:
    owners = [*accelerator._models, *accelerator._custom_objects]
    saved = {id(own) for owner in owners for own in getattr(owner, "parameters", tuple)()}
    stepped = {id(own) for each in accelerator._optimizers for group in each.param_groups for own in group["params"]}
    return set(map(id, models.optimised())) <= saved & stepped


def _describe(accelerator: Any) -> dict[str, Any]:
    fixed = {"evaluation": replay.OWN_LOOP}
    if not _accumulates[0]:
        fixed["accumulation"] = "the loop does not use `accelerator.accumulate`"
    if "DEEPSPEED" in str(accelerator.distributed_type):
        fixed["accumulation"] = fixed["ranks"] = "its DeepSpeed configuration has batch sizes of its own"
    elif not _holds_everything(accelerator):
        fixed["resume"] = "the program trains something that `accelerator.save_state` would not save"
    if not accelerator._optimizers or not accelerator._models:
        fixed["all"] = "the model and the optimizer were not given to `accelerator.prepare`"
    return {
        **loaders.feeding(),
        "accumulation": accelerator.gradient_accumulation_steps if _accumulates[0] else forward.window.backwards,
        "can_recompute": any(map(recomputing.switches, accelerator._models)),
        "replays": True,
        "fixed": fixed,
    }


def _initialise(original: Callable[..., Any], accelerator: Any, /, *arguments: Any, **named: Any) -> None:
    original(accelerator, *arguments, **named)
    if (own := variation.wanted()).accumulation not in (0, own.usual_accumulation):
        accelerator.gradient_accumulation_steps = own.accumulation


def _backward(accelerator: Any, *_: Any, **__: Any) -> None:
    _latest[:] = [accelerator]
    variation.claim(KIND, lambda: _describe(accelerator))


def _load(folder: str) -> None:
    for optimizer in _latest[0]._optimizers:  # As in a new process.
        optimizer.state.clear()
    _latest[0].load_state(folder)


def _save(folder: str) -> None:
    _latest[0].project_configuration.automatic_checkpoint_naming = False
    _latest[0].save_state(folder)


def attach(module: Any) -> None:
    before(module.Accelerator, "accumulate", lambda *_, **__: _accumulates.__setitem__(0, True))
    before(module.Accelerator, "backward", _backward)
    if variation.of(KIND):
        around(module.Accelerator, "__init__", _initialise)
        before(module.Accelerator, "prepare_model", lambda _, model, *__, **___: recomputing.switch(model))
        forward.before_each_pass.append(replay.between_updates(_save, _load))
