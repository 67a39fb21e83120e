"""Reading a batch, and the pieces that several formulas have in common."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qualification.oracle.answer import Batch

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Regimes = dict[str, Flags]


def floats(values: ArrayLike) -> Floats:
    return np.asarray(values, dtype=np.float64)


def unmasked(mask: ArrayLike) -> Flags:
    return np.asarray(floats(mask) != 0)


def blank(values: ArrayLike, live: Flags) -> Floats:
    """Zero `values` [B,T,...] outside `live` [B,T]. It selects, because multiplying would turn inf into NaN."""
    array = floats(values)
    return np.where(live.reshape(live.shape + (1,) * (array.ndim - live.ndim)), array, 0.0)


def log_distribution(batch: Batch, key: str, live: Flags) -> Floats:
    """Log-softmax [B,T,V] of the logits under `key` at the batch's temperature; uniform where masked."""
    scaled = blank(batch[key], live) / float(batch["temperature"])
    shifted = scaled - scaled.max(axis=-1, keepdims=True)
    return floats(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def finite_part(log_p: Floats) -> Floats:
    """0 in place of the logarithm of a probability of 0, for a sum in which that probability is a factor."""
    return np.where(np.isneginf(log_p), 0.0, log_p)


def relative_entropy(log_first: Floats, log_second: Floats) -> Floats:
    """KL(first || second) over the last axis. The floor only removes rounding error."""
    log_ratio = finite_part(log_first) - np.where(np.isneginf(log_first), 0.0, log_second)
    return floats(np.maximum((np.exp(log_first) * log_ratio).sum(axis=-1), 0.0))


def exp_excess(x: Floats) -> Floats:
    """e^x - 1 - x, without the cancellation of the literal form near 0."""
    return np.expm1(x) - x


def gate(advantages: Floats, log_ratio: Floats, far: Flags) -> tuple[Flags, Regimes]:
    """Block what is `far` from the anchor and has moved the way its advantage pushes. All arguments have one shape."""
    outward = np.sign(advantages) * np.sign(log_ratio) > 0
    regimes = {}
    for sign, side in (("A>0", advantages > 0), ("A<0", advantages < 0)):
        regimes[f"{sign} blocked"] = side & far & outward
        regimes[f"{sign} free"] = side & ~far & outward
        regimes[f"{sign} far but inward"] = side & far & ~outward
        regimes[f"{sign} near and inward"] = side & ~far & ~outward
    return far & outward, regimes


def count(regimes: Mapping[str, Flags], among: Flags | bool = True) -> dict[str, int]:
    return {name: int(np.count_nonzero(members & among)) for name, members in regimes.items()}
