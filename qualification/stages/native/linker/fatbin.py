"""The GPU architectures that a library carries code for. Only headers are read; nothing is decompressed."""

import contextlib
import mmap
import re
import struct
from collections import Counter

from qualification.io.messages import InputError
from qualification.stages.native.linker.elf import MAGIC, Elf

_SECTIONS = (".nv_fatbin", "__nv_relfatbin")
_MAGIC, _ENTRY_VERSION = 0xBA55ED50, 0x101
_KINDS = {1: "compute", 2: "sm", 8: "lto"}
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_SMALL_CUBIN = 1 << 14
_RENAMED = {101: 110}
# Embedded parts, whose neighbours' cubins do not run on them.
_JETSONS = (53, 62, 72, 87, 110)
_NONZERO = re.compile(rb"[^\0]")


def containers(elf: Elf) -> dict[str, int]:
    """How many containers (one per source file, as a rule) hold each set of targets, such as "sm_80 compute_80"."""
    found: Counter[str] = Counter()
    # Relocatable code is linked into the other section, where there is one.
    offset, size = next((elf.sections[name] for name in _SECTIONS if name in elf.sections), (0, 0))
    if not size:
        return {}
    with open(elf.path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        at, end = offset, offset + size
        try:
            while (at := _skip_padding(data, at, end)) < end:
                magic, version, header, length = struct.unpack_from("<IHHQ", data, at)
                if (magic, version) != (_MAGIC, 1) or header < 16 or at + header + length > end:
                    raise ValueError(f"an unknown container at byte {at:,}")
                if targets := _targets(data, at + header, at + header + length):
                    found[" ".join(sorted(targets))] += 1
                at += header + length
        except (struct.error, ValueError, OverflowError) as error:
            raise InputError(f"its CUDA code cannot be read: {error}") from None
    return dict(sorted(found.items()))


def everywhere(elf: Elf) -> dict[str, int]:
    """As `containers`, but in the whole file. cuFFT keeps its kernels among its data, and loads them itself."""
    found: Counter[str] = Counter()
    with open(elf.path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        at = -1
        while (at := data.find(struct.pack("<IHH", _MAGIC, 1, 16), at + 1)) >= 0:
            with contextlib.suppress(struct.error, ValueError, OverflowError):  # The bytes were there by chance.
                if targets := _targets(data, at + 16, at + 16 + struct.unpack_from("<Q", data, at + 8)[0]):
                    found[" ".join(sorted(targets))] += 1
    return dict(sorted(found.items()))


def _is_empty(data: mmap.mmap, start: int, length: int) -> bool:
    """nvcc writes a cubin even for a source file that has no kernel."""
    return (
        data[start : start + 4] == MAGIC and length < _SMALL_CUBIN and data.find(b".text.", start, start + length) < 0
    )


def _skip_padding(data: mmap.mmap, at: int, end: int) -> int:
    start = _NONZERO.search(data, at, end)
    return start.start() if start else end


def _targets(data: mmap.mmap, at: int, end: int) -> set[str]:
    targets = set()
    while at < end:
        kind, version, header, payload, architecture, flags = struct.unpack_from("<HHIQ12xI8xQ", data, at)
        if kind not in _KINDS or version != _ENTRY_VERSION or header < 48 or at + header + payload > end:
            raise ValueError(f"an unknown entry (kind {kind}, version {version:#x}) at byte {at:,}")
        if not _is_empty(data, at + header, payload):
            targets.add(f"{_KINDS[kind]}_{architecture}" + "".join(s for bit, s in _SUFFIXES.items() if flags & bit))
        at += header + payload
    return targets


def runs_on(target: str, device: int) -> bool:
    """`device` is a compute capability without its dot: 90, 120."""
    match = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", target)
    if not match:
        return False
    built, device = (_RENAMED.get(number, number) for number in (int(match[2]), device))
    if match[3] == "a":
        return built == device
    if match[1] == "compute" and not match[3]:
        return built <= device
    return built == device or (built // 10 == device // 10 and built < device and not {built, device} & set(_JETSONS))
