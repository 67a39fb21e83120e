"""Element types under torch's names, and how their bits are read as numbers."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class DType:
    name: str
    size: int
    native: str = ""
    """NumPy's code, where NumPy has the type."""
    mantissa: int | None = None
    """Bits of mantissa, for real floating-point types."""
    bias: int = 0

    @property
    def floating(self) -> bool:
        return self.mantissa is not None or self.name.startswith("complex")


_TYPES = [
    DType("float64", 8, "<f8", 52),
    DType("float32", 4, "<f4", 23),
    DType("float16", 2, "<f2", 10),
    DType("bfloat16", 2, "", 7),
    DType("float8_e4m3fn", 1, "", 3, 7),
    DType("float8_e4m3fnuz", 1, "", 3, 8),
    DType("float8_e5m2", 1, "", 2, 15),
    DType("float8_e5m2fnuz", 1, "", 2, 16),
    DType("float8_e8m0fnu", 1, "", 0, 127),
    DType("complex128", 16, "<c16"),
    DType("complex64", 8, "<c8"),
    DType("complex32", 4),
    DType("bool", 1, "u1"),
    *(DType(f"{sign}int{8 * size}", size, f"<{sign or 'i'}{size}") for sign in ("", "u") for size in (1, 2, 4, 8)),
    *(DType(f"{sign}int{bits}", 1, "u1") for sign in ("", "u") for bits in range(1, 8)),
    *(DType(name, 1, "u1") for name in ("float4_e2m1fn_x2", "bits8", "bits1x8", "bits2x4", "bits4x2")),
    *(DType(name, 1, "u1") for name in ("quint8", "quint4x2", "quint2x4")),
    DType("bits16", 2, "<u2"),
    DType("qint8", 1, "i1"),
    DType("qint32", 4, "<i4"),
]
DTYPES = {dtype.name: dtype for dtype in _TYPES}


@functools.cache
def _float8_values(dtype: DType) -> NDArray[np.float64]:
    assert dtype.mantissa is not None
    codes = np.arange(256)
    if dtype.mantissa == 0:
        return np.where(codes == 255, np.nan, 2.0 ** (codes - dtype.bias))
    exponent, fraction = (codes & 0x7F) >> dtype.mantissa, (codes % (1 << dtype.mantissa)) / (1 << dtype.mantissa)
    values = np.where(exponent > 0, 1 + fraction, 2 * fraction) * 2.0 ** (exponent - dtype.bias)
    if dtype.name.endswith("uz"):
        values[0x80] = np.nan
    elif dtype.name.endswith("fn"):
        values[codes & 0x7F == 0x7F] = np.nan
    else:
        values = np.where(exponent == 31, np.where(fraction == 0, np.inf, np.nan), values)
    return np.where(codes & 0x80, -values, values)


def numbers(dtype: DType, raw: NDArray[np.uint8]) -> NDArray[Any]:
    """The values of little-endian bytes, in a NumPy type that holds them exactly."""
    if dtype.native:
        return raw.view(dtype.native)
    if dtype.name == "bfloat16":
        return (raw.view("<u2").astype(np.uint32) << 16).view(np.float32)
    if dtype.name == "complex32":
        return raw.view("<f2").astype(np.float32).view(np.complex64)
    return _float8_values(dtype)[raw]


def largest_ulp_gap(dtype: DType, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> int:
    """How many representable values apart the farthest pair is. The two zeros count as one value."""
    left, right = first.view(f"<u{dtype.size}"), second.view(f"<u{dtype.size}")
    sign = left.dtype.type(1 << (8 * dtype.size - 1) if dtype.mantissa else 0)
    one, other = left & ~sign, right & ~sign
    return int(np.where((left ^ right) & sign, one + other, np.maximum(one, other) - np.minimum(one, other)).max())
