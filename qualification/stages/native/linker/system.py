"""The machine that a library is to load on: its loader's built-in folders, cache and tokens."""

import os
import re
import struct
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_LEGACY_FOLDERS_UNTIL = (2, 37)
MAX_LINKS = 40


def version_key(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


@dataclass(frozen=True)
class System:
    machine: str
    glibc: str
    cpu_level: int
    default_folders: list[str]
    lib: str
    platform: str
    root: str = ""
    """A sysroot, under which every absolute path of the target lies."""
    cache: dict[str, list[str]] = field(default_factory=dict)

    @property
    def subfolders(self) -> list[str]:
        """Tried inside each folder, in this order, before the folder itself."""
        levels = [f"glibc-hwcaps/x86-64-v{level}" for level in range(self.cpu_level, 1, -1) if self.machine == "x86_64"]
        legacy = (
            [f"tls/{self.platform}", "tls", self.platform] if version_key(self.glibc) < _LEGACY_FOLDERS_UNTIL else []
        )
        return [*levels, *legacy, ""]

    def follow(self, path: str) -> str:
        """The file that a path names. In a sysroot, an absolute link points into the sysroot."""
        if not self.root or not path.startswith(self.root + "/"):
            return os.path.realpath(path)
        done, rest = self.root, path[len(self.root) :].split("/")
        for _ in range(MAX_LINKS * 64):
            if not rest:
                break
            part = rest.pop(0)
            if part == ".." and done != self.root:
                step = os.path.dirname(done)
            elif part in ("", ".", ".."):
                step = done
            else:
                step = f"{done}/{part}"
            if os.path.islink(step):
                rest[:0] = (target := os.readlink(step)).split("/")
                step = self.root if target.startswith("/") else done
            done = step
        return done


def describe(machine: str, glibc: str, diagnostics: str = "", root: str = "", cpu_level: int | None = None) -> System:
    """`diagnostics` is what `ld.so --list-diagnostics` printed; without it, the usual places are assumed."""
    said = dict(re.findall(r'^([\w.\[\]]+)="?([^"\n]*)', diagnostics, re.MULTILINE))
    triplet = f"{machine}-linux-gnu"
    usual = [f"/lib/{triplet}", f"/usr/lib/{triplet}", "/lib64", "/usr/lib64", "/lib", "/usr/lib"]
    folders = [value.rstrip("/") for key, value in said.items() if key.startswith("path.system_dirs")]
    active = int(said.get("dl_hwcaps_subdirs_active", "0"), 16)
    names = [name for bit, name in enumerate(said.get("dl_hwcaps_subdirs", "").split(":")) if active >> bit & 1]
    level = cpu_level or max((int(name[-1]) for name in names if name.startswith("x86-64-v")), default=1 if said else 4)
    lib = said.get("dl_dst_lib") or (f"lib/{triplet}" if os.path.isdir(f"{root}/usr/lib/{triplet}") else "lib64")
    cache = read_cache(Path(f"{root}/etc/ld.so.cache"))
    return System(machine, glibc, level, folders or usual, lib, said.get("dl_platform") or machine, root, cache)


def read_cache(path: Path) -> dict[str, list[str]]:
    """By name, the paths in the loader's own order of preference. A cache that cannot be read is no cache."""
    found = defaultdict(list)
    try:
        data = path.read_bytes()
        data = data[data.index(_CACHE_MAGIC) :]
        entries = struct.unpack_from("<I", data, len(_CACHE_MAGIC))[0]
        for name, place in struct.iter_unpack("<4xII12x", data[48 : 48 + 24 * entries]):
            found[os.fsdecode(data[name : data.index(0, name)])].append(os.fsdecode(data[place : data.index(0, place)]))
    except (OSError, ValueError, struct.error):
        return {}
    return dict(found)
