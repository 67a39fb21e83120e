"""Batches of several samples, for every family that has a mask: the shapes that matter, and their invariances."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from qualification.stages.objectives.cases import (
    MASKED_VALUES,
    MICRO_BATCHES,
    ORDER,
    PADDING,
    Arrays,
    Case,
    CaseFinder,
    case,
)

Draw = Callable[[Generator, int, int], Arrays]
"""Values for a batch of this many samples and positions, without its mask."""

_UNEVEN = ("11111", "11000", "11100", "10000")
_SHAPES = {
    "one sample of two tokens": ("11",),
    "two samples of uneven length": ("11", "10"),
    "a fully masked sample beside another": ("110", "000"),
    "four samples of uneven length": _UNEVEN,
    "masked tokens inside the responses": ("0110101", "1101000", "0000000"),
    "longer samples": ("1" * 17, "1" * 6 + "0" * 11, "1" * 12 + "0" * 5),
    "every token masked": ("000", "000"),
}


def masked(arrays: Arrays, rows: tuple[str, ...], keep: tuple[str, ...]) -> Arrays:
    """Zero where masked, as a trainer pads, but for the arrays in `keep`."""
    mask = np.array([[float(flag) for flag in row] for row in rows])
    blanked = {
        key: value * mask.reshape(mask.shape + (1,) * (value.ndim - 2)) + 0
        for key, value in arrays.items()
        if np.ndim(value) > 1 and key not in keep
    }
    return arrays | blanked | {"mask": mask}


def under_mask(**values: Any) -> Callable[[Arrays], Arrays]:
    """Finite values, since multiplying by the mask is a sound way to apply it. A list is one value for each position."""
    return lambda base: {key: np.where(base["mask"] > 0, base[key], value) for key, value in values.items()}


def _of_rows(arrays: Arrays, rows: list[int]) -> Arrays:
    return {key: value[rows] if np.ndim(value) else value for key, value in arrays.items()}


def batches(
    finder: CaseFinder,
    draw: Draw,
    per_sample: tuple[str, ...] = (),
    with_lengths: bool = False,
    empty: bool = True,
    edges: Callable[[Arrays], Arrays] | None = None,
) -> Iterator[Case]:
    """Arrays named in `per_sample` are constant along each sample, also under the mask. `empty` allows a batch that is all masked.

    `edges` gives the arrays again, with what a real run may leave under the mask.
    """

    def finished(arrays: Arrays) -> Arrays:
        """A response ends at its last unmasked token."""
        lengths = (arrays["mask"] * np.arange(1, arrays["mask"].shape[1] + 1)).max(1)
        return arrays | ({"lengths": lengths} if with_lengths else {})

    def shaped(label: str, rows: tuple[str, ...]) -> Case:
        return finder.drawn(
            label, lambda noise: finished(masked(draw(noise, len(rows), len(rows[0])), rows, per_sample))
        )

    for label, rows in _SHAPES.items():
        if empty or "1" in "".join(rows):
            yield shaped(label, rows)
    base = shaped("", _UNEVEN).arrays
    padded = {
        key: np.pad(value, [(0, 0), (0, 3), (0, 0)][: value.ndim], "edge" if key in per_sample else "constant")
        for key, value in base.items()
        if np.ndim(value) > 1
    }
    yield case("the uneven samples, with three more positions of padding", base | padded, invariance=PADDING)
    other = draw(np.random.default_rng(1000), *base["mask"].shape)
    filled = {
        key: np.where(base["mask"].reshape(*base["mask"].shape, *[1] * (value.ndim - 2)), base[key], value)
        for key, value in other.items()
        if np.ndim(value) > 1 and key not in per_sample
    }
    yield case("the uneven samples, with other values under the mask", base | filled, invariance=MASKED_VALUES)
    if edges:
        yield case(
            "the uneven samples, with extreme values under the mask", base | edges(base), invariance=MASKED_VALUES
        )
    yield case("the uneven samples, in another order", _of_rows(base, [2, 0, 3, 1]), invariance=ORDER)
    if "reduction" in finder.settings:
        for part in ([0, 1], [2, 3]):
            yield case("half of the uneven samples", _of_rows(base, part), invariance=MICRO_BATCHES)
    if finder.micro_batches:
        for parts in (2, 4):
            label = f"the uneven samples, accumulated over {parts} micro-batches"
            yield case(label, base | {"micro_batches": parts}, invariance=MICRO_BATCHES)
