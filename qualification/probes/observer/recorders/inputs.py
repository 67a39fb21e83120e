"""What reaches the model: the inputs, buffers and generators of each outermost call that is then back-propagated."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import Any

from .. import generators, tensors
from ..listener import Listener, guarded
from ..passes import on_gradient

MAX_CALLS = 20_000


@dataclass
class _Call:
    arguments: Any
    """While it is under way."""
    rng: dict[str, str] = field(default_factory=dict)
    buffers: dict[tuple[int, str], str] = field(default_factory=dict)
    """By the id of the module and the buffer's name."""
    inputs: list[str] = field(default_factory=list)
    used: bool = False


@dataclass
class _Fields:
    buffers: dict[str, str]
    """As they were before the forward pass."""
    batch: list[str]
    rng: dict[str, str]
    drawn: list[str]
    noisy: bool
    """Something other than a loader's shuffling drew from a global generator."""


class _Thread(threading.local):
    call: _Call | None = None


class Inputs(Listener):
    def attach(self) -> None:
        self._thread = _Thread()
        self._calls: list[_Call] = []
        self._noisy = False
        self._states: dict[str, str] = {}
        """Those of the generators when they were last looked at, from the first forward pass on."""

    def training_pass_started(self, module: Any, arguments: Any) -> None:
        if len(self._calls) >= MAX_CALLS:
            return
        call = self._thread.call = _Call(arguments)
        if not self.observer.passes.window.backwards:
            # Where the layers are called one by one, only the first of them is asked for its generators.
            if not (self._calls and any(given.grad_fn is not None for given in tensors.within(arguments))):
                call.rng = generators.states()
            for part in module.modules():
                for name, buffer in part._buffers.items():
                    if buffer is not None:
                        call.buffers[id(part), name] = self.observer.models.digest(buffer)
        if not self._states:
            self._states.update(call.rng)

    def training_pass_ended(self, inputs: Any, output: Any) -> None:
        if call := self._thread.call:
            self._close(call, inputs)
            on_gradient(output, lambda _: setattr(call, "used", True))

    def _close(self, call: _Call, inputs: Any) -> None:
        self._thread.call, call.arguments = None, ()
        call.inputs = [
            self.observer.models.digest(given) for given in tensors.within(inputs) if not given.requires_grad
        ]
        self._calls.append(call)

    @guarded
    def note_draws(self, are_noise: bool = True) -> None:
        """Those since the generators were last looked at."""
        if self._states:
            now = generators.states()
            if are_noise and any(now[name] != state for name, state in self._states.items()):
                self._noisy = True
            self._states.update(now)

    def describe_window(self) -> _Fields:
        models, under_way = self.observer.models, self._thread.call
        if under_way and self.observer.passes.window.backwards:  # The module steps within its own forward pass.
            under_way.used = True
            self._close(under_way, under_way.arguments)
        used = [call for call in self._calls if call.used]
        at_call = {key: digest for call in reversed(used) for key, digest in call.buffers.items()}
        self.note_draws()
        then, now = used[0].rng if used else {}, generators.states()
        return _Fields(
            buffers={
                name: at_call.get((id(owner), attribute)) or models.digest(owner._buffers[attribute])
                for name, owner, attribute in models.buffers()
            },
            batch=list(dict.fromkeys(digest for call in used for digest in call.inputs if digest)),
            rng=then or now,
            drawn=[name for name, state in then.items() if now.get(name) != state],
            noisy=self._noisy,
        )

    def window_closed(self) -> None:
        self._calls, self._noisy = [], False
