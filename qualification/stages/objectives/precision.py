"""Cases whose model outputs come in the narrow type that a real model gives them."""

from collections.abc import Iterable, Iterator

import numpy as np

from qualification.stages.objectives.cases import Case, CaseFinder, case
from qualification.stages.objectives.definition import Family

SIGNIFICANT_BITS = {"float32": 24, "bfloat16": 8, "float16": 11}


def narrowed_keys(family: Family) -> tuple[str, ...]:
    return family.variable, f"old_{family.variable}"


def gradient_rounding(dtype: str) -> float:
    """A gradient comes back in its input's type, however well it was computed."""
    return 0.0 if dtype == "float32" else 2.0 ** (2 - SIGNIFICANT_BITS[dtype])


def narrowed(cases: Iterable[Case], finder: CaseFinder, dtype: str) -> Iterator[Case]:
    """With values that the type holds exactly. Those that this moves onto a threshold are left out."""
    for exact in cases:
        arrays, scale = exact.arrays, 2.0 ** SIGNIFICANT_BITS[dtype]
        for key in arrays.keys() & narrowed_keys(finder.definition.family):
            fraction, exponent = np.frexp(arrays[key])
            arrays[key] = np.ldexp(np.round(fraction * scale) / scale, exponent)
        if finder.is_clear(rounded := case(exact.label, arrays, invariance=exact.invariance, residue=exact.residue)):
            yield rounded
