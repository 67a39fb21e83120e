"""Switches dropout off in a twin's runs, since rows that are grouped in another way would draw other masks.

It tells what dropout the program asked for, so that a twin in which dropout matters can be run again with it on.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from .. import generators
from ..journal import text_digest
from ..listener import Listener, guarded
from ..patching import Hook
from ..settings import KEEP_DROPOUT, TWIN


class _Argument(NamedTuple):
    place: int
    name: str
    default: Any

    def read(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        return arguments[self.place] if len(arguments) > self.place else named.get(self.name, self.default)


_RATE, _TRAINING = _Argument(1, "p", 0.5), _Argument(2, "training", True)
# For each function, its rate and its switch.
_FUNCTIONS: dict[str, tuple[_Argument, _Argument | None]] = {
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d"), (_RATE, _TRAINING)),
    **dict.fromkeys(("alpha_dropout", "feature_alpha_dropout"), (_RATE, _TRAINING._replace(default=False))),
    "scaled_dot_product_attention": (_Argument(4, "dropout_p", 0.0), None),
}


@dataclass
class Asked:
    rates: list[float] = field(default_factory=list)
    recomputed: bool = False
    """Some of it was in a backward pass."""
    masks: str = ""
    """With dropout on, a digest of all that decides the masks until the first backward pass."""


@dataclass
class _Fields:
    dropout: Asked | None
    """None if the compiler may have hidden some of it."""


def _has_compiled() -> bool:
    utilities = sys.modules.get("torch._dynamo.utils")
    return bool(utilities and utilities.counters["stats"].get("unique_graphs"))


class Dropout(Listener):
    def attach(self) -> None:
        self.window_closed()

    def window_closed(self) -> None:
        self._asked = Asked()

    def is_wanted(self) -> bool:
        return TWIN in self.observer.settings.experiments or self.observer.settings.trial is not None

    def check_hooks(self) -> Iterator[Hook]:
        self._stays_on = KEEP_DROPOUT in self.observer.settings.experiments
        for name, arguments in _FUNCTIONS.items():
            yield Hook(f"torch.nn.functional:{name}", functools.partial(self._call, *arguments))

    def _call(
        self, rate: _Argument, switch: _Argument | None, original: Callable[..., Any], /, *arguments: Any, **named: Any
    ) -> Any:
        if not torch.compiler.is_compiling() and (switch is None or switch.read(arguments, named)):
            self._note(rate.read(arguments, named), [*arguments, *named.values()])
        if self._stays_on:
            return original(*arguments, **named)
        if len(arguments) > rate.place:
            return original(*arguments[: rate.place], 0.0, *arguments[rate.place + 1 :], **named)
        return original(*arguments, **{**named, rate.name: 0.0})

    @guarded
    def _note(self, rate: Any, operands: list[Any]) -> None:
        if not isinstance(rate, (int, float)) or not rate:
            return
        asked, passes = self._asked, self.observer.passes
        asked.rates = sorted({*asked.rates, float(rate)})
        if passes.in_backward:
            asked.recomputed = True
        elif self._stays_on and not passes.window.backwards:
            forms = [(given.shape, given.dtype) for given in operands if isinstance(given, torch.Tensor)]
            asked.masks = text_digest((asked.masks, rate, forms, generators.states()))

    def backward_started(self, losses: Any) -> None:
        """Another kernel may draw other masks from the same state. Then it hardly leaves the same state behind."""
        if self._asked.masks and self.observer.passes.window.backwards == 1:
            self._asked.masks = text_digest((self._asked.masks, generators.states()))

    def describe_window(self) -> _Fields:
        return _Fields(None if _has_compiled() else self._asked)
