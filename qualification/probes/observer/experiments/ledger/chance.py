"""Gives the program other random numbers from now on, which shows whether its rewards depend on chance."""

from __future__ import annotations

import functools
import gc
import numbers
import random
from collections.abc import Callable, Iterator
from typing import Any

from ...patching import Hook

_SKIPPED = 997
# A seed that has this added is not changed again, and NumPy still takes it.
_SMALL = 2**31


def _generators() -> Iterator[Any]:
    """The collector does not track those of torch and NumPy, but it tracks most of what holds them."""
    tracked = gc.get_objects()
    for item in {id(item): item for item in (*tracked, *gc.get_referents(*tracked))}.values():
        kind = type(item)
        if issubclass(kind, random.Random) or kind.__name__ in ("Generator", "RandomState"):
            yield item


def _disturb_generators() -> None:
    for generator in _generators():
        if isinstance(generator, random.Random) or type(generator).__module__.startswith("numpy.random"):
            for _ in range(_SKIPPED):
                generator.random()
        elif hasattr(generator, "initial_seed"):
            generator.manual_seed((generator.initial_seed() + _SKIPPED) % 2**63)


def _other_seed(seed: Any) -> Any:
    """A text or a hash is left alone. It is likely the reply's own, and then the reward is no matter of chance."""
    if isinstance(seed, (list, tuple)) and all(isinstance(part, numbers.Integral) for part in seed):
        return [_other_seed(part) for part in seed]
    return int(seed) + _SMALL if isinstance(seed, numbers.Integral) and 0 <= int(seed) < _SMALL else seed


class Chance:
    """Disturbs the generators that there are, and those that are seeded later, as by the number of a step."""

    def __init__(self) -> None:
        self._is_disturbed = False

    def disturb(self) -> None:
        self._is_disturbed = True
        _disturb_generators()

    def hooks(self) -> Iterator[Hook]:
        yield Hook("random:Random.seed", functools.partial(self._seed, 1), optional=True)
        for target in ("random:seed", "numpy.random:seed", "numpy.random:default_rng", "torch:manual_seed"):
            yield Hook(target, functools.partial(self._seed, 0), optional=True)
        # The methods of torch's generators cannot be wrapped, so those are met where they are drawn from.
        for name in ("rand", "randn", "randint", "normal", "bernoulli"):
            yield Hook(f"torch:{name}", self._draw, optional=True)

    def _seed(self, place: int, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        given = list(arguments)
        if self._is_disturbed and place < len(given):
            given[place] = _other_seed(given[place])
        if self._is_disturbed and "seed" in named:
            named["seed"] = _other_seed(named["seed"])
        return original(*given, **named)

    def _draw(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        generator = named.get("generator")
        if self._is_disturbed and generator is not None and generator.initial_seed() < _SMALL:
            generator.manual_seed(_other_seed(generator.initial_seed()))
        return original(*arguments, **named)
