"""Gradients that a step has used, and that the next backward pass adds to because nothing cleared them."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

from .. import tensors
from ..listener import Listener
from ..updates import Step


@dataclass
class _Leftover:
    gradient: weakref.ref[Any]
    version: int = 0
    added_to: bool = False


@dataclass
class _Fields:
    stale: list[int]
    leftovers_unseen: bool
    """A library keeps the gradients to itself, or a CUDA graph made the backward pass."""


def _version(tensor: Any) -> int:
    return int(getattr(tensor, "_local_tensor", tensor)._version + tensor._version)


def _holds_values(gradient: Any) -> bool:
    flat = tensors.local(gradient)
    return flat is not None and bool(flat[:4096].any() or flat.any())


class Leftovers(Listener):
    def attach(self) -> None:
        self._leftovers: dict[int, _Leftover] = {}
        """By parameter, those that have not been seen cleared."""
        self._has_looked = False

    def window_closed(self) -> None:
        self._has_looked = False

    def backward_started(self, losses: Any) -> None:
        self._has_looked = True
        for number, leftover in list(self._leftovers.items()):
            parameter = self.observer.models.slots[number].tensor
            gradient = None if parameter is None else tensors.gradient_of(parameter)
            if gradient is not None and gradient is leftover.gradient() and _holds_values(gradient):
                leftover.version = _version(gradient)
            else:
                del self._leftovers[number]

    def backward_ended(self) -> None:
        for leftover in self._leftovers.values():
            gradient = leftover.gradient()
            if gradient is not None and _version(gradient) != leftover.version:
                leftover.added_to = True

    def describe_step(self, step: Step) -> _Fields:
        leftovers = {number: self._leftovers.pop(number) for number in step.stepped if number in self._leftovers}
        stale = [number for number, leftover in leftovers.items() if leftover.added_to]
        is_visible = any(tensors.gradient_of(slot.tensor) is not None for slot in step.stepped.values())
        return _Fields(stale, not (self._has_looked and is_visible))

    def step_taken(self, step: Step) -> None:
        for number, slot in step.stepped.items():
            if (gradient := tensors.gradient_of(slot.tensor)) is not None:
                self._leftovers[number] = _Leftover(weakref.ref(gradient))
