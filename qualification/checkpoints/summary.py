"""What evidence keeps of a value: its type, shape and digest, and the value itself only if it is small."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np

from qualification.checkpoints.dtypes import DTYPES, numbers
from qualification.checkpoints.gaps import canonical
from qualification.checkpoints.spans import BLOCK
from qualification.checkpoints.values import Blob, Leaf, Scalar, Tensor
from qualification.io.hashing import cores

MAX_SHOWN_ELEMENTS = 4
MAX_SHOWN_TEXT = 200


class Summary(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A tensor has a shape. Other values have a `dtype` such as "str", "float" or "bytes"."""

    dtype: str
    shape: tuple[int, ...] | None = None
    value: str = ""
    digest: str = ""
    nans: int = 0
    infinities: int = 0
    zero: bool = False

    @property
    def floating(self) -> bool:
        return self.dtype == "float" or (
            self.shape is not None and self.dtype in DTYPES and DTYPES[self.dtype].floating
        )

    @property
    def floating_array(self) -> bool:
        return self.floating and self.shape is not None

    @property
    def elements(self) -> int:
        return math.prod(self.shape or ())

    @property
    def number(self) -> float | None:
        try:
            return float(self.value.strip("[]")) if self.dtype != "str" else None
        except ValueError:
            return None

    def __str__(self) -> str:
        kind = self.dtype + ("" if self.shape is None else str(list(self.shape)))
        if self.value:
            return self.value if self.shape is None else f"{kind} {self.value}"
        return f"{kind} {self.digest[:12]}".strip()


def describe(leaf: Leaf) -> Summary:
    """Without reading more than a few elements."""
    if isinstance(leaf, Blob):
        return Summary("bytes")
    if isinstance(leaf, Scalar):
        if type(leaf.value) is float and math.isfinite(leaf.value):
            return Summary("float", value=repr(leaf.value))
        kind = next((k.__name__ for k in (bool, int, float, str) if isinstance(leaf.value, k)), "none")
        long = isinstance(leaf.value, str) and len(leaf.value) > MAX_SHOWN_TEXT
        return Summary(kind, value="" if long else json.dumps(leaf.value, ensure_ascii=False))
    if not 0 < leaf.elements <= MAX_SHOWN_ELEMENTS:
        return Summary(leaf.dtype.name, leaf.shape)
    values = numbers(leaf.dtype, leaf.read(0, leaf.elements)).tolist()
    return Summary(leaf.dtype.name, leaf.shape, str(values if leaf.shape else values[0]))


def summarise(leaf: Leaf) -> Summary:
    digest, nans, infinities, zero = hashlib.sha256(), 0, 0, False
    if isinstance(leaf, Scalar):
        digest.update(canonical(leaf.value))
        if isinstance(leaf.value, float):
            nans, infinities, zero = int(math.isnan(leaf.value)), int(math.isinf(leaf.value)), leaf.value == 0
    elif isinstance(leaf, Blob):
        digest.update(b"bytes")
        for span in leaf.span.blocks():
            digest.update(span.array().data)
    else:
        digest.update(f"{leaf.dtype.name}{list(leaf.shape)}".encode())
        zero = leaf.dtype.floating
        for block in leaf.blocks():
            digest.update(block.data)
            if leaf.dtype.floating:
                values = numbers(leaf.dtype, block)
                zero = zero and not values.any()
                if not np.isfinite(values).all():
                    nans, infinities = nans + int(np.isnan(values).sum()), infinities + int(np.isinf(values).sum())
    return msgspec.structs.replace(
        describe(leaf), digest=digest.hexdigest(), nans=nans, infinities=infinities, zero=zero
    )


def summarise_all(leaves: Mapping[str, Leaf], check: Callable[[], None] = lambda: None) -> dict[str, Summary]:
    """`check` is called before each value, and stops the work by raising."""
    pool, found = ThreadPoolExecutor(min(cores(), 8)), {}
    try:
        large = {key: leaf for key, leaf in leaves.items() if isinstance(leaf, Tensor) and leaf.elements >= BLOCK // 4}
        pending = {key: pool.submit(summarise, leaf) for key, leaf in large.items()}
        for key, leaf in leaves.items():
            check()
            found[key] = pending[key].result() if key in pending else summarise(leaf)
        return found
    finally:
        pool.shutdown(cancel_futures=True)
