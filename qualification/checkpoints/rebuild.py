"""Gives meaning to the few pickled constructors that make tensors, arrays and plain containers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from qualification.checkpoints.dtypes import DTYPES, DType, numbers
from qualification.checkpoints.pickles import Global, Record
from qualification.checkpoints.spans import Malformed, Span
from qualification.checkpoints.values import Shape, Tensor, dimensions, row_major

_STORAGE_TYPES = {
    **{"Double": "float64", "Float": "float32", "Half": "float16", "BFloat16": "bfloat16", "Bool": "bool"},
    **{"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8", "Untyped": "uint8"},
    **{"ComplexFloat": "complex64", "ComplexDouble": "complex128", "QInt8": "qint8", "QInt32": "qint32"},
    **{"QUInt8": "quint8", "QUInt4x2": "quint4x2", "QUInt2x4": "quint2x4"},
}
_MAPPINGS = {"dict", "builtins.dict", "collections.OrderedDict", "collections.defaultdict", "collections.Counter"}
_TENSORS = {"torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor_v3"}


@dataclass(frozen=True)
class Shard:
    """One rank's part of a DTensor."""

    local: Tensor
    shape: Shape
    corner: Shape


@dataclass(frozen=True)
class Storages:
    """Where a pickle's storages are, and how to read a `torch.save` stream that is nested in it."""

    find: Callable[[str], Span]
    nested: Callable[[Span], Any]
    big_endian: bool = False


def fields(value: Any) -> dict[str, Any]:
    """The string-keyed members of a pickled dict or object."""
    if isinstance(value, Record) and value.name not in _MAPPINGS:
        value = value.state
    tables = value if isinstance(value, tuple) and len(value) == 2 else (value,)  # (__dict__, slots)
    return {
        key: item for table in tables if isinstance(table, Record) for key, item in table.pairs if isinstance(key, str)
    }


def sizes(value: Any) -> Shape:
    return dimensions(value.args[0] if isinstance(value, Record) and value.name == "torch.Size" else value)


def storage_type(kind: Any) -> DType:
    name = kind.name.rpartition(".")[2].removesuffix("Storage") if isinstance(kind, Global) else ""
    if name not in _STORAGE_TYPES:
        raise Malformed(f"unknown storage type {name!r}")
    return DTYPES[_STORAGE_TYPES[name]]


def numpy_tensor(data: Span, kind: np.dtype[Any], shape: Shape, fortran: bool) -> Tensor:
    strides = row_major(shape[::-1])[::-1] if fortran else None
    return Tensor.over(data, DTYPES[kind.name], shape, strides, kind.byteorder == ">")


def interpret(record: Record, storages: Storages) -> Any:
    """A tensor, a span of bytes or a simpler value; the record itself if it is none that we know."""
    name, args = record.name, record.args
    if name == "persistent" and isinstance(args[0], tuple) and args[0][:1] == ("storage",):
        dtype, span = _storage(record, storages)
        return Tensor.over(span, dtype, (span.length // dtype.size,), big_endian=storages.big_endian)
    if name in _TENSORS:
        return _tensor(record, storages)
    if name == "torch._utils._rebuild_parameter":
        return args[0]
    if name == "torch._utils._rebuild_parameter_with_state":
        return _with_attributes(args[0], args[3])
    if name == "torch._tensor._rebuild_from_type_v2" and isinstance(args[0], Global):
        if isinstance(args[1], Global) and args[1].name.endswith(".DTensor"):
            return _shard(fields(args[3]), storages)
        return _with_attributes(Record(args[0].name, tuple(args[2])), args[3])
    if name == "torch.storage._load_from_bytes" and (stream := _bytes(args[0])):
        return storages.nested(stream)
    if name == "torch.Size":
        return list(sizes(record))
    if name in ("_codecs.encode", "builtins.bytes", "builtins.bytearray"):
        return _bytes(record) or record
    if name in ("builtins.set", "builtins.frozenset") and len(args) == 1 and isinstance(args[0], list | tuple):
        return Record("set", items=list(args[0]))
    if name in _MAPPINGS and name != "dict":
        return _mapping(record)
    if name.startswith("pathlib.") and all(isinstance(part, str) for part in args):
        return "/".join(args).replace("//", "/")
    return _numpy(record) if name.startswith("numpy.") else record


def _with_attributes(tensor: Any, state: Any) -> Any:
    attributes = list(fields(state).items())
    return Record("dict", pairs=[("", tensor), *attributes]) if attributes else tensor


def _mapping(record: Record) -> Record:
    """Order, a default factory and a state dict's `_metadata` (module versions) are not values."""
    given = [] if record.name == "collections.defaultdict" else record.args
    if any(not isinstance(table, Record | list) for table in given):
        return record
    pairs = [(key, item) for table in given for key, item in (table.pairs if isinstance(table, Record) else table)]
    extra = [(key, item) for key, item in fields(record.state).items() if key != "_metadata"]
    return Record("dict", pairs=[*pairs, *record.pairs, *extra])


def _bytes(value: Any) -> Span | None:
    if isinstance(value, Record) and value.name in ("builtins.bytes", "builtins.bytearray") and len(value.args) < 2:
        value = value.args[0] if value.args else Span.of(b"")
    if isinstance(value, Record) and value.args[1:] in (("latin1",), ("latin-1",)) and isinstance(value.args[0], str):
        return Span.of(value.args[0].encode("latin-1"), value.args[0])
    return value if isinstance(value, Span) else None


def _storage(record: Any, storages: Storages) -> tuple[DType, Span]:
    if isinstance(record, Record) and record.name == "torch.storage._load_from_bytes":
        whole = interpret(record, storages)
        return whole.dtype, whole.pieces[0].span
    _, kind, key, *_ = record.args[0]
    if not isinstance(key, str):
        raise Malformed("a storage has no name")
    return storage_type(kind), storages.find(key)


def _tensor(record: Record, storages: Storages) -> Any:
    storage, offset, shape, strides, *rest = record.args
    dtype, span = _storage(storage, storages)
    if record.name.endswith("v3"):
        dtype = DTYPES[rest.pop(2).name.removeprefix("torch.")]
    shape = sizes(shape)
    start = dimensions([offset])[0] * dtype.size if math.prod(shape) else 0
    tensor = Tensor.over(span.part(start), dtype, shape, sizes(strides), storages.big_endian)
    return _with_attributes(tensor, rest[2]) if rest[2:] else tensor  # A pending conjugation or negation.


def _numpy_type(value: Any) -> np.dtype[Any] | str | None:
    if not isinstance(value, Record) or value.name != "numpy.dtype" or not isinstance(value.args[0], str):
        return None
    code = value.args[0]
    if code.startswith("O"):
        return "object"
    if code not in ("b1", "f2", "f4", "f8", "c8", "c16", *(sign + size for sign in "iu" for size in "1248")):
        return None
    return np.dtype((">" if value.state[1] == ">" else "<") + code)


def _numpy(record: Record) -> Any:
    if record.name.endswith("multiarray._reconstruct") and isinstance(record.state, tuple) and len(record.state) == 5:
        _, shape, kind, fortran, data = record.state
    elif record.name.endswith("numeric._frombuffer") and record.args[3:] in (("C",), ("F",)):
        data, kind, shape, fortran = *record.args[:3], record.args[3] == "F"
    elif record.name.endswith("multiarray.scalar") and len(record.args) == 2:
        (kind, data), shape, fortran = record.args, (), False
    else:
        return record
    kind, span, shape = _numpy_type(kind), _bytes(data), dimensions(shape)
    if isinstance(kind, str) and isinstance(data, list) and len(shape) < 2:
        return data if shape else data[0]
    if not isinstance(kind, np.dtype) or span is None:
        return record
    tensor = numpy_tensor(span, kind, shape, fortran is True)
    if record.name.endswith("scalar") and kind.kind in "iu":
        return numbers(tensor.dtype, tensor.read(0, 1)).item()
    return tensor


def _shard(state: dict[str, Any], storages: Storages) -> Any:
    """The local tensor alone if its place in the whole is not a plain box."""
    local, spec = state["_local_tensor"], fields(state["_spec"])
    if isinstance(local, Record) and local.name == "torch._utils._rebuild_parameter":
        local = local.args[0]
    tensor, mesh = interpret(local, storages), fields(spec["mesh"])
    kinds = [placement.name.rpartition(".")[2] for placement in spec["placements"]]
    if not isinstance(tensor, Tensor) or not mesh.get("_coordinate_on_dim") or set(kinds) - {"Shard", "Replicate"}:
        return tensor
    shape = sizes(spec["tensor_meta"].args[0])
    corner, remaining = [0] * len(shape), list(shape)
    grid = zip(kinds, spec["placements"], _mesh_shape(mesh, storages), sizes(mesh["_coordinate_on_dim"]), strict=True)
    for kind, placement, ranks, coordinate in grid:
        if kind == "Shard":
            axis = fields(placement)["dim"]
            chunk = -(-remaining[axis] // max(ranks, 1))
            before = min(chunk * coordinate, remaining[axis])
            corner[axis] += before
            remaining[axis] = min(chunk, remaining[axis] - before)
    return Shard(tensor, shape, tuple(corner))


def _mesh_shape(mesh: dict[str, Any], storages: Storages) -> Shape:
    if "mesh" in mesh:
        return dimensions(interpret(mesh["mesh"], storages).shape)
    layout = fields(mesh["_layout"])
    axes = [fields(axis)["shape"] for axis in layout["axes"]] if "axes" in layout else layout["shape"]
    return tuple(math.prod(dimensions(axis if isinstance(axis, tuple) else [axis])) for axis in axes)
