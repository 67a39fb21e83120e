"""A case is one batch. Random ones miss near misses, so thresholds are searched for along rays through the inputs.

The search asks only which branches the oracle takes, so it needs no formula of its own and follows the plan's settings.
No case lies so close to a threshold that float32 rounding could put a correct function on the other side.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from qualification.oracle.answer import Answer
from qualification.oracle.parameters import Settings
from qualification.stages.objectives.definition import Definition

Arrays = dict[str, Any]
INTEGERS = ("tokens", "lengths")
PADDING, MASKED_VALUES, ORDER, EQUAL_REWARDS = "padding", "masked values", "sample order", "equal rewards"
MICRO_BATCHES, SHIFT = "the micro-batch split", "a shift of one group's rewards"
SCAN_POINTS, KEPT_POINTS = 33, 5
NEAREST = 3e-4
_JITTER = 5e-7


class Case(msgspec.Struct, frozen=True, omit_defaults=True):
    label: str
    batch: dict[str, Any]
    """Lists that hold float32 values, or integers; and plain numbers. JSON has no infinity, so that is "-inf"."""
    invariance: str = ""
    """It is another case over again, changed in this way."""
    near: bool = False
    residue: float = 0.0
    """The error that a textbook float32 formula may make here, which is then only a warning."""
    aside: bool = False
    """Other settings leave its answer open, so it cannot speak against them."""

    @property
    def arrays(self) -> Arrays:
        return {key: _exact(key, value) for key, value in self.batch.items()}


def _exact(key: str, value: Any) -> Any:
    if not isinstance(value, list | np.ndarray):
        return value
    return np.asarray(value, np.int64) if key in INTEGERS else np.asarray(value, np.float32).astype(np.float64)


def case(label: str, arrays: Mapping[str, Any], **traits: Any) -> Case:
    def stored(key: str, value: Any) -> Any:
        if not isinstance(value := _exact(key, value), np.ndarray):
            return value
        if key in INTEGERS:
            return value.tolist()
        # By way of text, so that the evidence has a float32's few digits.
        short = value.astype(np.float32).astype(str).astype(float).astype(object)
        short[np.isneginf(value)] = "-inf"
        return short.tolist()

    return Case(label, {key: stored(key, value) for key, value in arrays.items()}, **traits)


@dataclass(frozen=True)
class Ray:
    label: str
    at: Callable[[float], Arrays]
    low: float
    high: float


@dataclass(frozen=True)
class CaseFinder:
    definition: Definition
    settings: Settings
    micro_batches: bool

    def answer(self, arrays: Arrays, nudge: float = 0.0) -> Answer:
        floor = self.definition.family.rounding_floor
        moved = {
            name: (
                max(value + nudge * (1e-5 * value + floor), value / 2) if isinstance(value, float) and value else value
            )
            for name, value in self.settings.items()
        }
        return self.definition.oracle(arrays, **moved)

    def is_clear(self, candidate: Case) -> bool:
        """Whether no rounding of an input or a threshold can make the gradient jump."""
        arrays, noise = candidate.arrays, np.random.default_rng(0)
        plain = self.answer(arrays).gradient
        signs = {k: noise.choice([-1, 1], v.shape) for k, v in arrays.items() if k not in INTEGERS and np.ndim(v)}
        if plain is not None:
            for way in (-1, 1):
                shaken = arrays | {key: arrays[key] * (1 + way * _JITTER * sign) for key, sign in signs.items()}
                for other in (self.answer(shaken).gradient, self.answer(arrays, way).gradient):
                    if not np.allclose(np.asarray(plain), np.asarray(other), rtol=1e-2, atol=1e-5):
                        return False
        return True

    def drawn(self, label: str, draw: Callable[[np.random.Generator], Arrays]) -> Case:
        candidates = (case(label, draw(np.random.default_rng(seed))) for seed in range(100))
        return next(filter(self.is_clear, candidates))

    def along(self, ray: Ray) -> Iterator[Case]:
        points = [float(point) for point in np.linspace(ray.low, ray.high, SCAN_POINTS)]
        kept = (case(ray.label, ray.at(point)) for point in points[:: (SCAN_POINTS - 1) // (KEPT_POINTS - 1)])
        yield from filter(self.is_clear, kept)
        taken = [(point, self.answer(ray.at(point)).branches) for point in points]
        for edge in (edge for pair in itertools.pairwise(taken) for edge in self._edges(ray, *pair)):
            for side in (-1, 1):
                places = (edge + side * NEAREST * 2**step for step in range(8))
                closest = (case(f"{ray.label}, beside a threshold", ray.at(place), near=True) for place in places)
                yield from itertools.islice(filter(self.is_clear, closest), 1)

    def _edges(self, ray: Ray, low: tuple[float, object], high: tuple[float, object]) -> Iterator[float]:
        if low[1] == high[1]:
            return
        point = (low[0] + high[0]) / 2
        if high[0] - low[0] < NEAREST / 4:
            yield point
            return
        middle = (point, self.answer(ray.at(point)).branches)
        yield from self._edges(ray, low, middle)
        yield from self._edges(ray, middle, high)
