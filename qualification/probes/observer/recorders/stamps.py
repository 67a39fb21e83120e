"""Which weights each site scores tokens with, as a run goes on. That shows which models follow the policy."""

from __future__ import annotations

import time
from dataclasses import dataclass

from .. import tensors
from ..events import Event
from ..journal import text_digest
from ..listener import Listener
from .token_calls import Output, TokenCall, TokenCalls

_VALUES = 64


@dataclass
class Stamped(Event):
    event = "stamped"
    site: str
    trains: bool
    clock: int
    time: int
    stamp: str
    switches: str


def _stamp(call: TokenCall, head: object) -> str:
    """Of the layers that were called, so that a model with its adapter off is another than with it on."""
    parts = []
    for layer in call.layers:
        for parameter in layer._parameters.values() if layer is not head else ():
            flat = None if parameter is None else tensors.local(parameter)
            if flat is not None and flat.numel():
                parts.append(tensors.raw(flat[:: max(len(flat) // _VALUES, 1)].float()))
    return text_digest(b"".join(parts)) if parts else ""


def _switches(call: TokenCall) -> str:
    """An adapter may be turned off by a factor of zero, and still be called."""
    settings = ((name, value) for module in call.small_modules for name, value in vars(module).items())
    return text_digest([pair for pair in settings if type(pair[1]) in (bool, int, float) and pair[0] != "training"])


class Stamps(Listener):
    def attach(self) -> None:
        self._calls = self.observer.find(TokenCalls)
        self._told: set[tuple[str, int]] = set()

    def is_wanted(self) -> bool:
        return self._calls.is_wanted()

    def scores_given(self, call: TokenCall, scores: Output) -> None:
        if not self._calls.follows_draws or scores.tensor.shape[1] < 2:
            return
        key = (call.site, self._calls.clock())
        if key not in self._told:
            self._told.add(key)
            stamp = _stamp(call, call.layers[-1] if scores.head is None else None)
            trains = scores.tensor.requires_grad
            self.observer.journal.write(Stamped(call.site, trains, key[1], time.time_ns(), stamp, _switches(call)))
