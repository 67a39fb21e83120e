"""Planted rewards. A small random model never earns a real one, so it would have nothing to learn from.

Each is a function of the reply alone, and is added to the real reward, so that a fault in that still shows.
"""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...events import Event
from ...journal import text_digest
from ...listener import Listener
from ...patching import Hook
from ...settings import MINIATURE, PLANTED
from .chance import Chance

if TYPE_CHECKING:
    from ...observer import Observer


@dataclass
class Paid(Event):
    """What a reply earned in all."""

    event = "paid"
    tokens: list[int]
    reward: float


@dataclass
class Pays(Event):
    """Rewards enter at a place that is known."""

    event = "pays"
    planted: bool
    vary: bool
    """The real ones have not all been equal."""


def _without_padding(reply: Any) -> Any:
    while isinstance(reply, list) and len(reply) > 1 and reply[-1] == reply[-2]:
        reply = reply[:-1]
    return reply


def is_planting(observer: Observer) -> bool:
    return observer.settings.trial is not None or bool({MINIATURE, PLANTED} & set(observer.settings.experiments))


def planted_for(observer: Observer, reply: Any, real: float) -> float:
    """What is to be added to the real reward of this reply, which is its tokens or its text."""
    observer.find(Rewards).tell(real)
    return int(text_digest(_without_padding(reply))[:2], 16) / 255 if is_planting(observer) else 0.0


def note_paid(observer: Observer, tokens: list[int], reward: float) -> None:
    if observer.settings.trial:
        observer.journal.write(Paid(tokens, reward))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _is_tokens(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and bool(value) and all(type(item) is int for item in value)


class Rewards(Listener):
    """Also wraps the function that a plan names. Its replies are whichever arguments are texts or lists of tokens."""

    def attach(self) -> None:
        self.chance = Chance()
        self._real: set[float] = set()
        self._waits_for_script = False

    def tell(self, real: float) -> None:
        if len(self._real) > 1 or real in self._real:
            return
        trial = self.observer.settings.trial
        if trial and trial.disturbs and not self._real:
            self.chance.disturb()
        self._real.add(real)
        self.observer.journal.write(Pays(is_planting(self.observer), len(self._real) > 1))

    def check_hooks(self) -> Iterator[Hook]:
        trial = self.observer.settings.trial
        if trial and trial.disturbs:
            yield from self.chance.hooks()
        if target := self.observer.settings.reward:
            self._waits_for_script = True
            yield Hook(target, self._pay, optional=True)

    def before_pass(self) -> None:
        """The script is run and not imported, so its function can be wrapped only once the script is under way."""
        if self._waits_for_script:
            hook, script = Hook(self.observer.settings.reward, self._pay), sys.modules["__main__"]
            is_named = os.path.basename(getattr(script, "__file__", "")) == f"{hook.module.rpartition('.')[2]}.py"
            self._waits_for_script = is_named and not self.observer.patches.apply(hook, script)

    def _pay(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        given = [_plain(value) for value in (*arguments, *named.values())]
        real = original(*arguments, **named)
        if inspect.isawaitable(real):
            return self._pay_later(real, given)
        return self._with_planted(real, given)

    async def _pay_later(self, real: Any, given: list[Any]) -> Any:
        return self._with_planted(await real, given)

    def _with_planted(self, real: Any, given: list[Any]) -> Any:
        values = _plain(real)
        if isinstance(values, (int, float)):
            return real + self._for_reply(values, given)
        if not isinstance(values, (list, tuple)) or not all(isinstance(value, (int, float)) for value in values):
            return real
        columns = [column for column in given if isinstance(column, (list, tuple)) and len(column) == len(values)]
        planted = [
            self._for_reply(value, [_plain(column[row]) for column in columns]) for row, value in enumerate(values)
        ]
        totals = [value + more for value, more in zip(values, planted)]
        if hasattr(real, "new_tensor"):
            return real.float().new_tensor(totals).to(real.dtype if real.is_floating_point() else None)
        return real + planted if hasattr(real, "tolist") else totals

    def _for_reply(self, real: float, given: list[Any]) -> float:
        parts = [_without_padding(list(part)) if _is_tokens(part) else part for part in given]
        planted = planted_for(
            self.observer, [part for part in parts if isinstance(part, str) or _is_tokens(part)], real
        )
        for tokens in filter(_is_tokens, parts):
            note_paid(self.observer, tokens, real + planted)
        return planted
