"""Alters the floating-point values of a copy of a checkpoint, slightly and in place, leaving every file loadable.

One mantissa bit is flipped, about a hundredth of the value: small enough to train on, large enough to survive a cast to
bfloat16. Nothing outside the given folder is ever written, wherever a link may point.
"""

import functools
import hashlib
import math
import re
import struct
import sys
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qualification.checkpoints import zips
from qualification.checkpoints.dtypes import DType, numbers
from qualification.checkpoints.files import File
from qualification.checkpoints.pickles import PlacedFloat, PlacedText
from qualification.checkpoints.spans import Span
from qualification.checkpoints.values import Leaf, Scalar, Tensor

MAX_SIDECAR_BYTES = 1 << 20
_CHECKSUMS = ("sha256", "sha1", "md5", "sha512", "blake2b")
_CRC_SPELLINGS = {"hexadecimal crc32": b"%08x", "decimal crc32": b"%d"}
_SIGNIFICANT_BITS = 6


def tint(dtype: DType, raw: NDArray[np.uint8], big_endian: bool = False) -> NDArray[np.uint8]:
    """Zeros, infinities and NaNs stay, since they are more often structure than learning."""
    assert dtype.mantissa
    words = raw.view(f"{'>' if big_endian else '<'}u{dtype.size}")
    values = numbers(dtype, words.astype(f"<u{dtype.size}").view(np.uint8))
    flipped = words.astype(f"<u{dtype.size}") ^ (1 << max(dtype.mantissa - _SIGNIFICANT_BITS, 0))
    results = numbers(dtype, flipped.view(np.uint8))
    safe = np.isfinite(values) & np.isfinite(results) & (values != 0)
    return np.where(safe, flipped, words).astype(words.dtype).view(np.uint8)


def _tint_number(value: float) -> float:
    """`tint`, for one number."""
    (bits,) = struct.unpack("<Q", struct.pack("<d", value))
    flipped: float = struct.unpack(
        "<d", struct.pack("<Q", bits ^ 1 << sys.float_info.mant_dig - 1 - _SIGNIFICANT_BITS)
    )[0]
    return flipped if value and math.isfinite(value) else value


def unpack_archives(files: Iterable[Path], inside: Path) -> bool:
    """Stores compressed members plainly, so that they can be altered in place. Returns whether there were any."""
    unpacked = False
    for path in files:
        if path.resolve().is_relative_to(inside) and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as source:
                if all(member.compress_type == zipfile.ZIP_STORED for member in source.infolist()):
                    continue
                with zipfile.ZipFile(plain := path.resolve().with_name(".unpacked"), "w") as target:
                    for member in source.infolist():
                        target.writestr(member.filename, source.read(member))
            plain.replace(path.resolve())
            unpacked = True
    return unpacked


class Dye:
    def __init__(self, inside: Path) -> None:
        self._inside = inside
        self._ranges: dict[tuple[str, DType, bool], list[tuple[int, int]]] = defaultdict(list)
        self._patches: dict[tuple[str, int], bytes] = {}
        self._documents: set[Path] = set()
        self._done: set[Any] = set()

    def add(self, leaves: Iterable[Leaf], files: Mapping[Path, File]) -> None:
        """Plans the change. Values that share storage are altered once."""
        homes = {id(leaf): path for path, file in files.items() if file.document for leaf in file.leaves.values()}
        for leaf in leaves:
            if isinstance(leaf, Scalar) and isinstance(leaf.value, float):
                self._number(leaf.value, leaf.holder, homes.get(id(leaf)))
            elif isinstance(leaf, Tensor) and leaf.dtype.mantissa:
                for piece in leaf.pieces:
                    self._tensor(leaf, piece.span, homes.get(id(leaf)))

    def _number(self, value: float, holder: Any, document: Path | None) -> None:
        if isinstance(value, PlacedFloat):
            self._patch(value.span, struct.pack(">d", _tint_number(value)))
        elif document and holder and (id(holder[0]), holder[1]) not in self._done:
            self._done.add((id(holder[0]), holder[1]))
            holder[0][holder[1]] = _tint_number(value)
            self._documents.add(document)

    def _tensor(self, tensor: Tensor, span: Span, document: Path | None) -> None:
        if isinstance(span.source, str):
            self._ranges[str(Path(span.source).resolve()), tensor.dtype, tensor.big_endian].append(
                (span.offset, span.offset + span.length)
            )
        elif isinstance(span.origin, PlacedText):
            # The flipped bit is never a byte's highest, so the text keeps its length in UTF-8.
            whole = np.frombuffer(span.source, np.uint8)
            self._patch(
                span.origin.span, tint(tensor.dtype, whole, tensor.big_endian).tobytes().decode("latin-1").encode()
            )
        elif isinstance(span.origin, list | tuple):
            for index, value in enumerate(list(span.origin)):
                self._number(value, (span.origin, index), document)

    def _patch(self, span: Span, data: bytes) -> None:
        if isinstance(span.source, str) and len(data) == span.length:
            self._patches[str(Path(span.source).resolve()), span.offset] = data

    def apply(self, files: Mapping[Path, File]) -> None:
        targets = {*(key[0] for key in self._ranges), *(key[0] for key in self._patches)}
        targets |= {str(path.resolve()) for path in self._documents}
        targets = {name for name in targets if Path(name).is_relative_to(self._inside)}
        sidecars = self._sidecars(targets)
        before = {name: _checksums(name, sidecars.values()) for name in targets}
        for name in targets:
            Path(name).chmod(Path(name).stat().st_mode | 0o200)
        for (name, dtype, big_endian), ranges in self._ranges.items():
            for start, end in _merged(ranges) if name in targets else ():
                for block in Span(name, start, end - start).blocks():
                    _write(name, block.offset, tint(dtype, block.array(), big_endian).tobytes())
        for (name, offset), data in self._patches.items():
            if name in targets:
                _write(name, offset, data)
        for path, file in files.items():
            if path in self._documents and file.document and str(path.resolve()) in targets:
                path.write_text(file.document[1].dump(file.document[0]), encoding="utf-8")
            for archive in file.archives:
                if str(Path(str(archive.source)).resolve()) in targets:
                    _repair_crcs(archive)
        self._repair_sidecars(sidecars, before)

    def _sidecars(self, targets: set[str]) -> dict[Path, bytes]:
        files = (path for path in self._inside.rglob("*") if path.is_file() and not path.is_symlink())
        texts = {path: path.read_bytes() for path in files if path.stat().st_size <= MAX_SIDECAR_BYTES}
        return {path: data for path, data in texts.items() if str(path) not in targets and b"\0" not in data}

    @staticmethod
    def _repair_sidecars(sidecars: Mapping[Path, bytes], before: Mapping[str, Mapping[str, bytes]]) -> None:
        """A trainer that checks its files against a list of digests would otherwise refuse the dye."""
        for path, original in sidecars.items():
            data = original
            for name, digests in before.items():
                for algorithm, digest in digests.items():
                    data = data.replace(digest, _checksum(name, algorithm)) if digest in data else data
            if data != original:
                path.chmod(path.stat().st_mode | 0o200)
                path.write_bytes(data)


def _crc(span: Span) -> int:
    return functools.reduce(lambda crc, block: zlib.crc32(block.array().data, crc), span.blocks(), 0)


def _checksum(name: str, algorithm: str) -> bytes:
    if algorithm in _CRC_SPELLINGS:
        return _CRC_SPELLINGS[algorithm] % _crc(Span(name, 0, Path(name).stat().st_size))
    with open(name, "rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest().encode()


def _checksums(name: str, sidecars: Iterable[bytes]) -> dict[str, bytes]:
    """Only those as long as some run of hex digits in a sidecar, since hashing a large file is slow."""
    lengths = {len(run) for data in sidecars for run in re.findall(rb"(?<![.\w])[0-9a-f]{7,10}\b|[0-9a-f]{32,}", data)}
    kinds = [kind for kind in _CHECKSUMS if 2 * hashlib.new(kind).digest_size in lengths]
    kinds += _CRC_SPELLINGS if min(lengths, default=32) <= 10 else ()
    # A shorter number could stand in a sidecar by chance.
    return {kind: digest for kind in kinds if len(digest := _checksum(name, kind)) >= 7}


def _merged(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def _write(name: str, offset: int, data: bytes) -> None:
    with open(name, "r+b") as file:
        file.seek(offset)
        file.write(data)


def _repair_crcs(archive: Span) -> None:
    """A member's CRC stands in the directory, and in its own header or in a descriptor after its data."""
    if archive.head(4) != zips.MAGIC:
        return
    with archive.open() as file:
        zipped = zipfile.ZipFile(file)
    entry = zipped.start_dir
    for member in zipped.infolist():
        start = zips.data_offset(archive, member)
        crc = _crc(archive.part(start, member.compress_size))
        beside_data = member.header_offset + 14
        if member.flag_bits & 8:
            beside_data = start + member.compress_size
            beside_data += 4 if archive.part(beside_data, 4).read() == b"PK\x07\x08" else 0
        for offset in (entry + 16, beside_data) if member.compress_type == zipfile.ZIP_STORED else ():
            _write(str(archive.source), archive.offset + offset, struct.pack("<I", crc))
        entry += 46 + sum(struct.unpack("<HHH", archive.part(entry + 28, 6).read()))
