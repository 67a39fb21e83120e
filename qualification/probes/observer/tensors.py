"""Digests and sketches of tensors, computed on whatever device holds them, a small piece at a time."""

from __future__ import annotations

import base64
import ctypes
import functools
import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from .journal import text_digest

ZERO = "0"
"""The digest of a tensor of zeros."""
SKETCH_SIZE = 8
# An odd width, so that a change to every element of a row cannot cancel in its sum.
_ROW = 1021
_HASHED_WHOLE, _PROJECTED_AT_ONCE = 1 << 16, 1 << 12
_BLOCK_ROWS = 1024
_REAL = (torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64)
with torch.inference_mode(False):
    _ORDINARY_KEYS = torch._C._dispatch_keys(torch.empty(0, device="cpu"))


def gradient_of(parameter: Any) -> Any:
    """Libraries that accumulate in float32 keep the gradient in `main_grad`, beside `.grad`."""
    main = getattr(parameter, "main_grad", None)
    return parameter.grad if main is None else main


def _stored_values(tensor: Any) -> Any:
    tensor = getattr(tensor, "_local_tensor", tensor).detach()
    if tensor.is_sparse:
        tensor = tensor.coalesce().values()
    if tensor.is_nested and hasattr(tensor, "_values"):
        tensor = tensor.values()
    return tensor


def _is_opaque(values: Any) -> bool:
    wraps = type(values).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return bool(wraps or values.is_meta or values.is_quantized or values.is_nested or values.layout != torch.strided)


def is_opaque(tensor: Any) -> bool:
    """It is quantised or wrapped, so its values can never be read."""
    return _is_opaque(_stored_values(tensor))


def _is_ordinary(tensor: Any) -> bool:
    """Its memory on the host holds just its values, in order. Nearly all tensors are so, and a model may have thousands."""
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.dtype in _REAL
        and torch._C._dispatch_keys(tensor) == _ORDINARY_KEYS
        and tensor.is_contiguous()
        and tensor.data_ptr() != 0
    )


def local(tensor: Any) -> Any:
    """The plain, flat tensor that this process holds of it, or None if its values cannot be read."""
    if _is_ordinary(tensor):
        return tensor.detach().view(-1)
    tensor = _stored_values(tensor)
    if _is_opaque(tensor):
        return None
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor) or (tensor.numel() and not tensor.data_ptr()):
        return None
    flat = tensor.as_subclass(Tensor).resolve_conj().contiguous().view(-1)
    return torch.view_as_real(flat).view(-1) if flat.is_complex() else flat


def raw(flat: Tensor) -> bytes:
    flat = flat.cpu().contiguous()
    return ctypes.string_at(flat.data_ptr(), flat.numel() * flat.element_size())


def _digest_of(data: bytes, dtype: Any) -> str:
    return text_digest(data + str(dtype).encode()) if data.lstrip(b"\0") else ZERO


def digest(tensor: Any) -> str:
    """Of its bits. A large tensor is first folded by exact integer sums, which costs one pass over its memory."""
    if _is_ordinary(tensor) and (size := tensor.numel() * tensor.element_size()) <= _HASHED_WHOLE:
        return _digest_of(ctypes.string_at(tensor.data_ptr(), size), tensor.dtype)
    flat = local(tensor)
    if flat is None:
        return ""
    if flat.numel() * flat.element_size() <= _HASHED_WHOLE:
        data = raw(flat)
    else:
        octets = (flat.clone() if flat.storage_offset() * flat.element_size() % 8 else flat).view(torch.uint8)
        whole = len(octets) - len(octets) % (8 * _ROW)
        data = raw(octets[:whole].view(torch.int64).view(-1, _ROW).sum(1)) + raw(octets[whole:])
    return _digest_of(data, flat.dtype)


@functools.cache
def _signs(device: Any) -> tuple[Tensor, Tensor]:
    """Fixed signs for the columns, and for as many rows as there can be in a block and blocks in a tensor."""
    stream = hashlib.shake_256(b"qualify sketch 1").digest((_ROW * SKETCH_SIZE + 64 * _BLOCK_ROWS) // 8 + 1)
    octets = torch.frombuffer(bytearray(stream), dtype=torch.uint8)
    bits = octets[:, None] >> torch.arange(8, dtype=torch.uint8, device="cpu") & 1
    signs = (2 * bits.flatten().to(torch.float32) - 1).to(device)
    return signs[: _ROW * SKETCH_SIZE].view(_ROW, SKETCH_SIZE), signs[_ROW * SKETCH_SIZE :][: 64 * _BLOCK_ROWS]


@functools.lru_cache(maxsize=256)
def _small_projection(size: int) -> Tensor:
    """The same signs as for any tensor, multiplied out."""
    columns, rows = _signs(torch.device("cpu"))
    places = torch.arange(size, device="cpu")
    return (columns[places % _ROW] * rows[places // _ROW, None]).T.contiguous()


def sketch(tensor: Any) -> str:
    """A few fixed projections, whose distance estimates that of the tensors. It is not finite if any value is not."""
    flat = local(tensor)
    if flat is None:
        return ""
    if flat.is_cpu and flat.numel() <= _PROJECTED_AT_ONCE:
        projected = (_small_projection(flat.numel()) * flat.float()).sum(1)
        return base64.b64encode(ctypes.string_at(projected.data_ptr(), 4 * SKETCH_SIZE)).decode()
    columns, rows = _signs(flat.device)
    folded = torch.zeros(_ROW, dtype=torch.float32, device=flat.device)
    with torch.autocast(flat.device.type, enabled=False):
        for number, block in enumerate(flat.split(_ROW * _BLOCK_ROWS)):
            block, signs = block.float(), rows[number * 997 % (63 * _BLOCK_ROWS) :]
            count, rest = divmod(len(block), _ROW)
            folded += signs[:count] @ block[: count * _ROW].view(count, _ROW)
            folded[:rest] += signs[count] * block[count * _ROW :]
        return base64.b64encode(raw((folded[:, None] * columns).sum(0))).decode()


def within(value: Any, depth: int = 0) -> Iterator[Any]:
    """The tensors in a batch, an output or a state, however it is nested."""
    if isinstance(value, Tensor):
        yield value
    elif depth < 4 and isinstance(value, (Mapping, list, tuple)):
        items = list(value.values() if isinstance(value, Mapping) else value[:4096])
        if len(items) >= 64 and isinstance(items[0], (int, float, str)):
            return
        for item in items:
            yield from within(item, depth + 1)
    elif depth < 4 and hasattr(type(value), "__dataclass_fields__") and hasattr(value, "__dict__"):
        yield from within(vars(value), depth + 1)


def plain(value: Any, digest: Callable[[Any], str], depth: int = 0) -> Any:
    """State as something whose repr is equal when the state is. A step count is one value, as a tensor or a number."""
    numpy = sys.modules.get("numpy")
    if isinstance(value, Tensor):
        return float(value) if not value.dim() and not value.is_complex() else digest(value)
    if numpy and isinstance(value, (numpy.ndarray, numpy.generic)):
        return text_digest(value.tobytes()) if value.ndim else plain(value.item(), digest)
    if isinstance(value, (bool, int, float)):
        return float(value)
    if isinstance(value, Mapping) and depth < 4:
        return sorted((key, plain(item, digest, depth + 1)) for key, item in value.items() if isinstance(key, str))
    if isinstance(value, (list, tuple)) and depth < 4:
        return [plain(item, digest, depth + 1) for item in value]
    return value if isinstance(value, str) else None
