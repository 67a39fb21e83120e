"""The state around each step: the weights before and after it, the optimizer's state, and its settings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .. import tensors
from ..journal import text_digest
from ..listener import Listener
from ..settings import NEXT_STEP
from ..tallies import tally
from ..updates import Step
from .sampling import Sampling


@dataclass
class _Before:
    weights: dict[int, str]
    optimizer: dict[str, str]
    schedule: list[dict[str, float]]
    rates: dict[int, float]
    frozen: list[int]
    unheld: list[int]
    masters: bool
    waiting: dict[str, str]
    """The state of the optimizers that take no part in this step, where the run asks for it."""
    tallies: tuple[int, int] | None


@dataclass
class _After:
    after: dict[int, tuple[str, str]]


class Weights(Listener):
    def attach(self) -> None:
        self._frozen: dict[int, tuple[tuple[int, int], str]] = {}
        """For each frozen parameter, the id and version of its tensor when it was last read, and its digest."""

    def _digest(self, number: int, tensor: Any) -> str:
        """A frozen tensor is read again only when torch has seen it change."""
        models = self.observer.models
        if tensor.requires_grad or models.shard_of(tensor):
            return models.digest(tensor)
        stamp = (id(tensor), tensor._version)
        if number not in self._frozen or self._frozen[number][0] != stamp:
            self._frozen[number] = (stamp, models.digest(tensor))
        return self._frozen[number][1]

    def _states(self, step: Step, optimizers: list[Any]) -> dict[str, str]:
        """By the number of the parameter."""
        return {
            str(step.numbers[id(parameter)]): text_digest(tensors.plain(state, self.observer.models.digest))
            for optimizer in optimizers
            for parameter, state in optimizer.state.items()
            if state and id(parameter) in step.numbers
        }

    def _optimizer_state(self, step: Step) -> dict[str, str]:
        digest, stepper = self.observer.models.digest, step.stepper
        if stepper.masters is None:
            return self._states(step, stepper.optimizers)
        states = [state for optimizer in stepper.optimizers for state in optimizer.state.values() if state]
        parts = {"moments": [tensors.plain(state, digest) for state in states], "masters": map(digest, stepper.masters)}
        return {name: text_digest(sorted(map(repr, values))) for name, values in parts.items()}

    def _waiting_state(self, step: Step) -> dict[str, str]:
        if NEXT_STEP not in self.observer.settings.experiments:
            return {}
        made = (optimizer for optimizer in self.observer.models.optimizers() if "state" in vars(optimizer))
        return self._states(step, [optimizer for optimizer in made if optimizer not in step.stepper.optimizers])

    def _numeric_settings(self, group: dict[str, Any]) -> Iterator[tuple[str, float]]:
        for key in (key for key in group if key not in ("params", "param_names")):
            value = tensors.plain(group[key], self.observer.models.digest)
            items = {f"{key}{at}": item for at, item in enumerate(value)} if isinstance(value, list) else {key: value}
            yield from ((name, item) for name, item in items.items() if isinstance(item, float) and abs(item) < 1e300)

    def _tallies(self, step: Step) -> tuple[int, int] | None:
        if not self.observer.find(Sampling).widths():
            return None
        models, stepped = self.observer.models, {slot.model for slot in step.stepped.values()}
        held = [slot.tensor for slot in step.described.values() if slot.model in stepped]
        shards = [models.values(tensor) for tensor in held if models.is_sharded(tensor)]
        if any(integration.repeats_shards() for integration in self.observer.integrations):
            shards = []
        return tally(shards), tally(tensor for tensor in held if not models.is_sharded(tensor))

    def describe_step(self, step: Step) -> _Before:
        groups = [group for optimizer in step.stepper.optimizers for group in optimizer.param_groups]
        rates = {}
        for group in (group for group in groups if "lr" in group):
            for parameter in group["params"]:
                if step.numbers.get(id(parameter)) in step.stepped:
                    rates[step.numbers[id(parameter)]] = float(group["lr"] or 0)
        return _Before(
            weights={number: self._digest(number, slot.tensor) for number, slot in step.described.items()},
            optimizer=self._optimizer_state(step),
            schedule=[dict(self._numeric_settings(group)) for group in groups],
            rates=rates,
            frozen=[number for number, slot in step.described.items() if not slot.tensor.requires_grad],
            unheld=[number for number in step.described if number not in step.held],
            masters=step.stepper.masters is not None,
            waiting=self._waiting_state(step),
            tallies=self._tallies(step),
        )

    def step_taken(self, step: Step) -> _After:
        models, after = self.observer.models, {}
        for number, slot in step.stepped.items():
            if slot.tensor.requires_grad:
                after[number] = (models.digest(slot.tensor), tensors.sketch(models.values(slot.tensor)))
        return _After(after)
