"""What the loader reads of an ELF file: its dynamic segment, symbols and versions.

pyelftools finds the tables. They are then read in bulk, because its per-symbol objects take seconds for one libtorch.
"""

import contextlib
import functools
import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

from qualification.io.messages import InputError
from qualification.io.text import open_regular

MAGIC = b"\x7fELF"
MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_386": "i386", "EM_PPC64": "ppc64le", "EM_ARM": "arm"}
MAX_TABLE_ENTRIES = 20_000

_NEEDED, _PLTRELSZ, _STRTAB, _SYMTAB, _RELA, _RELASZ, _STRSZ, _SONAME, _RPATH = 1, 2, 5, 6, 7, 8, 10, 14, 15
_JMPREL, _RUNPATH, _VERSYM, _FLAGS_1, _VERDEF, _VERNEED = 23, 29, 0x6FFFFFF0, 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
_DF_1_NODEFLIB, _DF_1_PIE = 0x800, 0x8000000
_LOCAL, _WEAK, _WEAK_NEED, _HIDDEN = 0, 2, 2, 0x8000
_X86_ISA_NEEDED = struct.pack("<II", 0xC0008002, 4)
_SYMBOL = np.dtype([("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("rest", "V16")])


class NotElf(InputError):
    pass


@dataclass(frozen=True)
class Exports:
    default: frozenset[bytes]
    """What a reference without a version can bind to."""
    unversioned: frozenset[bytes]
    versioned: frozenset[tuple[bytes, str]]


@contextlib.contextmanager
def _parsing(path: str) -> Iterator[None]:
    try:
        yield
    except (ELFError, struct.error, ValueError, KeyError, IndexError, OverflowError, AssertionError, OSError) as error:
        raise InputError(f"{path}: a truncated or damaged ELF file ({error})") from None


class Elf:
    """Tables are read only for 64-bit little-endian files. Of any other, only `machine` is known."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.needed: list[str] = []
        self.tags: dict[int, int] = {}
        self.sections: dict[str, tuple[int, int]] = {}
        self.interpreter, self.cpu_level, self._strings = "", 1, b"\0"
        with open_regular(Path(path)) as file:
            if file.read(4) != MAGIC:
                raise NotElf(f"{path}: not an ELF file")
            with _parsing(path):
                parsed = ELFFile(file)
                self.machine = MACHINES.get(parsed["e_machine"], str(parsed["e_machine"]).removeprefix("EM_").lower())
                self.is_shared = parsed["e_type"] == "ET_DYN"
                if parsed.elfclass != 64 or not parsed.little_endian:
                    self.machine += "" if self.machine in ("i386", "arm") else " (32-bit or big-endian)"
                    return
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    self._read(parsed, data)

    def _read(self, parsed: ELFFile, data: mmap.mmap) -> None:
        if max(parsed["e_phnum"], parsed["e_shnum"]) > MAX_TABLE_ENTRIES * 3:
            raise ValueError("too many segments or sections")
        headers = [parsed._get_segment_header(index) for index in range(parsed.num_segments())]
        self._loads = [(h["p_vaddr"], h["p_offset"], h["p_filesz"]) for h in headers if h["p_type"] == "PT_LOAD"]
        if any(offset + size > len(data) for _, offset, size in self._loads):
            raise ValueError("a segment lies beyond the end of the file")
        parts = {h["p_type"]: (h["p_offset"], h["p_offset"] + h["p_filesz"], h["p_flags"]) for h in headers}
        # On x86-64, a library that says nothing about its stack is given an executable one.
        self.executable_stack = (
            bool(parts["PT_GNU_STACK"][2] & 1) if "PT_GNU_STACK" in parts else self.machine == "x86_64"
        )
        if "PT_INTERP" in parts:
            self.interpreter = data[slice(*parts["PT_INTERP"][:2])].rstrip(b"\0").decode(errors="surrogateescape")
        if "PT_GNU_PROPERTY" in parts and self.machine == "x86_64":
            _, marked, rest = data[slice(*parts["PT_GNU_PROPERTY"][:2])].partition(_X86_ISA_NEEDED)
            self.cpu_level = max(int.from_bytes(rest[:4], "little").bit_length(), 1) if marked else 1
        self.is_shared = self.is_shared and "PT_DYNAMIC" in parts
        if "PT_DYNAMIC" not in parts:
            return
        entries = []
        for tag, value in struct.iter_unpack("<qQ", data[slice(*parts["PT_DYNAMIC"][:2])][: 16 * MAX_TABLE_ENTRIES]):
            if not tag:
                break
            entries.append((tag, value))
        self.tags = dict(entries)
        self.is_shared = self.is_shared and not self.tags.get(_FLAGS_1, 0) & _DF_1_PIE
        start = self._offset(_STRTAB)
        self._strings = data[start : start + self.tags[_STRSZ]] + b"\0"
        self.needed = [self._text(value) for tag, value in entries if tag == _NEEDED]
        with contextlib.suppress(ELFError, struct.error, ValueError, IndexError):  # The loader needs no sections.
            self.sections = _sections(parsed, data)
        symbols = self.sections.get(".dynsym", (0, 0))[1] // _SYMBOL.itemsize
        self._symbols = symbols or next(parsed.iter_segments("PT_DYNAMIC")).num_symbols()  # type: ignore[attr-defined]
        self._read_versions(data)

    def _offset(self, tag: int) -> int:
        address = self.tags[tag]
        for start, offset, size in self._loads:
            if start <= address < start + size:
                return int(address - start + offset)
        raise ValueError("a table lies outside every segment")

    def _name(self, offset: int) -> bytes:
        return self._strings[offset : self._strings.index(b"\0", offset)]

    def _text(self, offset: int) -> str:
        return self._name(offset).decode(errors="surrogateescape")

    def _read_versions(self, data: mmap.mmap) -> None:
        self.version_needs: list[tuple[str, str, bool]] = []
        """Each library, version, and whether the need is weak."""
        self._needed_versions: dict[int, tuple[str, str]] = {}
        self._defined_versions: dict[int, str] = {}
        if _VERNEED in self.tags:
            for at, (_, _, file, aux, _) in _chain(data, self._offset(_VERNEED), "<HHIII"):
                for _, (_, flags, index, name, _) in _chain(data, at + aux, "<IHHII"):
                    self._needed_versions[index & ~_HIDDEN] = self._text(file), self._text(name)
                    self.version_needs.append((self._text(file), self._text(name), bool(flags & _WEAK_NEED)))
                    if len(self.version_needs) > MAX_TABLE_ENTRIES:
                        raise ValueError("too many versions")
        if _VERDEF in self.tags:
            for at, (_, _, index, _, _, aux, _) in _chain(data, self._offset(_VERDEF), "<HHHHIII"):
                self._defined_versions[index] = self._text(struct.unpack_from("<I", data, at + aux)[0])

    def _path_list(self, tag: int) -> list[str] | None:
        if tag not in self.tags:
            return None
        with _parsing(self.path):
            return self._text(self.tags[tag]).split(":") if self._name(self.tags[tag]) else []

    @functools.cached_property
    def soname(self) -> str:
        return ":".join(self._path_list(_SONAME) or ())

    @functools.cached_property
    def runpath(self) -> list[str] | None:
        return self._path_list(_RUNPATH)

    @functools.cached_property
    def rpath(self) -> list[str]:
        """Ignored, as the loader ignores it, when there is a RUNPATH."""
        return (self._path_list(_RPATH) or []) if self.runpath is None else []

    @property
    def no_default_folders(self) -> bool:
        return bool(self.tags.get(_FLAGS_1, 0) & _DF_1_NODEFLIB)

    @property
    def versions(self) -> set[str]:
        return set(self._defined_versions.values()) if self.tags else set()

    @property
    def has_symbol_versions(self) -> bool:
        return _VERSYM in self.tags

    def mentions(self, text: bytes) -> bool:
        """A quick test that is true for every symbol name that the file has."""
        return text in self._strings

    def _table(self, tag: int, kind: Any, number: int) -> NDArray[Any]:
        if tag not in self.tags:
            return np.ones(0 if tag != _VERSYM else number, kind)
        if number * np.dtype(kind).itemsize > sum(size for _, _, size in self._loads):
            raise ValueError("a table is larger than the file")
        table = np.fromfile(self.path, kind, number, offset=self._offset(tag))
        if len(table) < number:
            raise ValueError("a table is cut short")
        return table

    @functools.cached_property
    def imports(self) -> list[tuple[bytes, str, str]]:
        """Each strong undefined symbol that a relocation uses, with its version and the library that should have it."""
        if not self.tags:
            return []
        with _parsing(self.path):
            tables = ((_RELA, _RELASZ), (_JMPREL, _PLTRELSZ))
            used = np.concatenate(
                [self._table(at, "<u4", self.tags.get(size, 0) // 24 * 6)[3::6] for at, size in tables]
            )
            used = np.unique(used[used > 0])
            number = max(self._symbols, int(used.max(initial=0)) + 1)
            symbols, versions = self._table(_SYMTAB, _SYMBOL, number)[used], self._table(_VERSYM, "<u2", number)[used]
            strong = (symbols["section"] == 0) & ~np.isin(symbols["info"] >> 4, (_LOCAL, _WEAK))
            rows = zip(symbols["name"][strong].tolist(), (versions[strong] & (_HIDDEN - 1)).tolist(), strict=True)
            return [(self._name(name), *self._needed_versions.get(index, ("", ""))[::-1]) for name, index in rows]

    @functools.cached_property
    def exports(self) -> Exports:
        if not self.tags:
            return Exports(frozenset(), frozenset(), frozenset())
        with _parsing(self.path):
            symbols, versions = self._table(_SYMTAB, _SYMBOL, self._symbols), self._table(_VERSYM, "<u2", self._symbols)
            visible = (
                (symbols["section"] != 0) & (symbols["info"] >> 4 != _LOCAL) & np.isin(symbols["other"] & 3, (0, 3))
            )
            strings, end = self._strings, self._strings.index
            names = [strings[at : end(0, at)] for at in symbols["name"][visible].tolist()]
            versions = versions[visible]
            if not (versions > 1).any():
                return Exports(everything := frozenset(names), everything, frozenset())
            rows = list(zip(names, versions.tolist(), strict=True))
            known = {index: name for index, (_, name) in self._needed_versions.items()} | self._defined_versions
            return Exports(
                frozenset(name for name, index in rows if index < _HIDDEN + 3),
                frozenset(name for name, index in rows if index <= 1),
                frozenset((name, known.get(index & ~_HIDDEN, "")) for name, index in rows if index > 1),
            )

    def defines(self, name: bytes, version: str = "") -> bool:
        exports = self.exports
        return (
            (name in exports.unversioned or (name, version) in exports.versioned)
            if version
            else name in exports.default
        )


def _chain(data: mmap.mmap, at: int, layout: str) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Records whose last field is the distance to the next."""
    for _ in range(MAX_TABLE_ENTRIES):
        fields = struct.unpack_from(layout, data, at)
        yield at, fields
        if not fields[-1]:
            return
        at += fields[-1]
    raise ValueError("a version table does not end")


def _sections(parsed: ELFFile, data: mmap.mmap) -> dict[str, tuple[int, int]]:
    start = parsed["e_shoff"]
    rows = list(struct.iter_unpack("<IIQQQQ24x", data[start : start + 64 * parsed["e_shnum"]]))
    names = rows[parsed["e_shstrndx"]][4]
    return {data[names + row[0] : names + row[0] + 64].partition(b"\0")[0].decode("latin-1"): row[4:] for row in rows}
