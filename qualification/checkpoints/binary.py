"""The binary formats: safetensors, `torch.save` (zip and legacy), NumPy and plain pickles."""

import contextlib
import itertools
import math
from typing import Any

import numpy as np

from qualification.checkpoints import pickles, zips
from qualification.checkpoints.dtypes import DTYPES
from qualification.checkpoints.flatten import Leaves, add, flatten, join
from qualification.checkpoints.pickles import Record
from qualification.checkpoints.rebuild import Storages, numpy_tensor, storage_type
from qualification.checkpoints.spans import Malformed, Span
from qualification.checkpoints.values import Blob, Scalar, Tensor, dimensions
from qualification.io.text import MIB, parse_json

NUMPY_MAGIC = b"\x93NUMPY"
MAX_HEADER_BYTES = 100 * MIB
MAX_STREAMS = 10_000
_LEGACY_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_TORCH_STAMPS = {
    "version",
    "byteorder",
    ".format_version",
    ".storage_alignment",
    ".data/serialization_id",
    ".data/version",
}
_SAFETENSORS_TYPES = {
    **{"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "BOOL": "bool", "C64": "complex64"},
    **{"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu"},
    **{"F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz"},
    **{f"{sign}{bits}": f"{name}{bits}" for sign, name in (("I", "int"), ("U", "uint")) for bits in (8, 16, 32, 64)},
}


def looks_like_safetensors(head: bytes) -> bool:
    return head[8:10] in (b'{"', b"{}") and int.from_bytes(head[:8], "little") <= MAX_HEADER_BYTES


def looks_like_pickle(head: bytes) -> bool:
    return head[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def read_safetensors(span: Span) -> Leaves:
    length = int.from_bytes(span.part(0, 8).read(), "little")
    if length > MAX_HEADER_BYTES:
        raise Malformed(f"not safetensors: its header would be longer than the limit of {MAX_HEADER_BYTES // MIB} MiB")
    header, data = parse_json(span.part(8, length).read(), "its header"), span.part(8 + length)
    tree: dict[str, Any] = {"__metadata__": stamps} if (stamps := header.pop("__metadata__", None)) else {}
    ranges = []
    for name, entry in header.items():
        (start, end), shape = dimensions(entry["data_offsets"]), dimensions(entry["shape"])
        ranges.append((start, end))
        stored = data.part(start, end - start)
        if entry["dtype"] not in _SAFETENSORS_TYPES:  # Types of less than a byte.
            tree[name] = {"": Blob(stored), "__type__": f"{entry['dtype']}{list(shape)}"}
            continue
        dtype = DTYPES[_SAFETENSORS_TYPES[entry["dtype"]]]
        if math.prod(shape) * dtype.size != stored.length:
            raise Malformed(f"{name}: {stored.length:,} bytes do not fit {dtype.name}{list(shape)}")
        tree[name] = Tensor.over(stored, dtype, shape)
    edges = [(0, 0), *sorted(ranges), (data.length, data.length)]
    if any(end != start for (_, end), (start, _) in itertools.pairwise(edges)):
        raise Malformed("its tensors overlap, or leave bytes unaccounted for")
    return flatten(tree, length) if tree else {}


def is_one_object(members: dict[str, Span]) -> bool:
    """Whether `torch.save` or `np.savez` wrote the archive."""
    return any(n.partition("/")[2] == "data.pkl" for n in members) or all(n.endswith(".npy") for n in members)


def read_zip(span: Span) -> Leaves:
    return read_members(zips.members(span))


def read_members(members: dict[str, Span]) -> Leaves:
    root = next((name.removesuffix("data.pkl") for name in members if name.partition("/")[2] == "data.pkl"), None)
    leaves: Leaves = {}
    if root is not None:
        members = {name.removeprefix(root): member for name, member in members.items()}
        leaves = _read_torch(members)
        members = {name: member for name, member in members.items() if not _belongs_to_torch(name)}
    for name, member in sorted(members.items()):
        array = name.endswith(".npy") and member.head(6) == NUMPY_MAGIC
        for key, leaf in (read_numpy(member) if array else {"": Blob(member)}).items():
            add(leaves, join(name.removesuffix(".npy") if array else name, key), leaf)
    return leaves


def _belongs_to_torch(name: str) -> bool:
    return name == "data.pkl" or name.startswith("data/") or name in _TORCH_STAMPS


def _read_torch(members: dict[str, Span]) -> Leaves:
    def find(key: str) -> Span:
        if f"data/{key}" not in members:
            raise Malformed(f"the storage {key} is missing from the archive")
        return members[f"data/{key}"]

    big_endian = "byteorder" in members and members["byteorder"].head(8) == b"big"
    return flatten(
        pickles.load(members["data.pkl"])[0], members["data.pkl"].length, Storages(find, _nested, big_endian)
    )


def read_numpy(span: Span) -> Leaves:
    """`np.save` may have been called on one file several times."""
    streams: list[Leaves] = []
    while span.length and len(streams) < MAX_STREAMS:
        with span.open() as file:
            version = np.lib.format.read_magic(file)
            if int.from_bytes(span.part(8, 2 if version[0] == 1 else 4).read(), "little") > MIB:
                raise Malformed("its NumPy header is longer than the limit of 1 MiB")
            read_header = (
                np.lib.format.read_array_header_1_0 if version[0] == 1 else np.lib.format.read_array_header_2_0
            )
            shape, fortran, kind = read_header(file)
            span, shape = span.part(file.tell()), dimensions(shape)
        if kind.hasobject:
            leaves, span = _read_one_pickle(span)
        else:
            data = span.part(0, math.prod(shape) * kind.itemsize)
            span = span.part(data.length)
            leaves = {"": Blob(data), "__type__": Scalar(f"{kind}{list(shape)}{' by column' if fortran else ''}")}
            if kind.name in DTYPES:
                leaves = {"": numpy_tensor(data, kind, shape, fortran)}
            elif (
                kind.kind == "U" and not shape and 0 < data.length <= MIB
            ):  # As text, since it may name a run's folder.
                encoding = "utf-32-be" if kind.str.startswith(">") else "utf-32-le"
                with contextlib.suppress(UnicodeDecodeError):
                    leaves = {"": Scalar(data.read().decode(encoding).rstrip("\0"))}
        streams.append(leaves)
    return _in_sequence(streams, span)


def read_pickles(span: Span) -> Leaves:
    streams: list[Leaves] = []
    while span.length and len(streams) < MAX_STREAMS:
        leaves, span = _read_one_pickle(span)
        streams.append(leaves)
    return _in_sequence(streams, span)


def _in_sequence(streams: list[Leaves], rest: Span) -> Leaves:
    if rest.length:
        raise Malformed(f"more than the limit of {MAX_STREAMS:,} objects follow one another")
    numbered = {join(str(index), key): leaf for index, leaves in enumerate(streams) for key, leaf in leaves.items()}
    return streams[0] if len(streams) == 1 else numbered


def _read_one_pickle(span: Span) -> tuple[Leaves, Span]:
    tree, rest = pickles.load(span)
    found: dict[str, Span] = {}
    if type(tree) is int and tree == _LEGACY_TORCH_MAGIC:
        tree, found, rest = _legacy_torch(rest)
    return flatten(tree, span.length - rest.length, Storages(found.__getitem__, _nested)), rest


def _nested(span: Span) -> Any:
    """A plain pickle holds each of torch's storages as a legacy stream of its own."""
    tree, found, _ = _legacy_torch(pickles.load(span)[1])
    (storage,) = found.values()
    dtype = storage_type(tree.args[0][1])
    return Tensor.over(storage, dtype, (storage.length // dtype.size,))


def _legacy_torch(rest: Span) -> tuple[Any, dict[str, Span], Span]:
    """After the magic come a protocol, the system, the object, its storages' names, then each storage."""
    rest = pickles.load(pickles.load(rest)[1])[1]
    references: list[Record] = []
    tree, rest = pickles.load(rest, references)
    names, rest = pickles.load(rest)
    identities = [record.args[0] for record in references if record.args[0][0] == "storage"]
    types = {identity[2]: identity[1] for identity in identities if isinstance(identity[2], str)}
    found = {}
    for name in names:
        if not isinstance(name, str):
            raise Malformed("a storage has no name")
        found[name] = rest.part(8, int.from_bytes(rest.part(0, 8).read(), "little") * storage_type(types[name]).size)
        rest = rest.part(8 + found[name].length)
    return tree, found, rest
