"""Gives the program other random numbers from now on, which shows whether its rewards depend on chance."""

from __future__ import annotations

import gc
import random
from collections.abc import Iterator
from typing import Any

_SKIPPED = 997


def _generators() -> Iterator[Any]:
    """The collector does not track those of torch and NumPy, but it tracks most of what holds them."""
    tracked = gc.get_objects()
    for item in {id(item): item for item in (*tracked, *gc.get_referents(*tracked))}.values():
        kind = type(item)
        if issubclass(kind, random.Random) or kind.__name__ in ("Generator", "RandomState"):
            yield item


def disturb_generators() -> None:
    for generator in _generators():
        if isinstance(generator, random.Random) or type(generator).__module__.startswith("numpy.random"):
            for _ in range(_SKIPPED):
                generator.random()
        elif hasattr(generator, "initial_seed"):
            generator.manual_seed((generator.initial_seed() + _SKIPPED) % 2**63)
