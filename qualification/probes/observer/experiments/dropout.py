"""Switches dropout off, since two runs that group their rows in other ways would draw other masks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ..listener import Listener
from ..patching import Hook
from ..settings import TWIN

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")


def _without_rate(place: int, name: str) -> Callable[..., Any]:
    def call(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        if len(arguments) > place:
            return original(*arguments[:place], 0.0, *arguments[place + 1 :], **named)
        return original(*arguments, **{**named, name: 0.0})

    return call


class NoDropout(Listener):
    def is_wanted(self) -> bool:
        return TWIN in self.observer.settings.experiments

    def check_hooks(self) -> Iterator[Hook]:
        for name in _DROPOUTS:
            yield Hook(f"torch.nn.functional:{name}", _without_rate(1, "p"))
        yield Hook("torch.nn.functional:scaled_dot_product_attention", _without_rate(4, "dropout_p"))
