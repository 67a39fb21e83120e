"""What the native stage observes."""

import msgspec

from qualification.stages.native.linker.loader import Event

AUDIT_FILE = "audit.json"
PRELOAD_FOLDER, IMPORTS_FOLDER = "preload", "imports"
# Why a library was opened. Only those of the environment at large are judged leniently.
LISTED, HOOK, CACHE, IMPORTED = "listed", "hook", "cache", "imported"
ENVIRONMENT, INTERPRETER = "environment", "interpreter"


class Library(msgspec.Struct, frozen=True, omit_defaults=True):
    sha256: str
    size: int
    soname: str = ""
    needed: tuple[str, ...] = ()
    newest_glibc: str = ""
    executable_stack: bool = False
    cpu_level: int = 1
    runtime: str = ""
    gpu_code: dict[str, int] = {}
    gpu_error: str = ""
    exports: tuple[str, ...] = ()
    """Those of the plan's `exports` that it has."""


class Opened(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str
    origin: str
    closure: list[int]
    """Indices into the libraries, the opened one first."""
    parents: list[int]
    """For each of those, the position in the closure of one that needs it."""
    events: list[Event] = []
    cache: str = ""
    """The variable that names its JIT cache."""
    helper: bool = False
    """It loads as part of another library of the scan, though perhaps not alone."""
    plugin_of: str = ""
    """The library that opens it by name, when it wants to."""


class Target(msgspec.Struct, frozen=True):
    machine: str
    glibc: str
    cpu_level: int
    default_folders: list[str]
    lib: str
    platform: str
    sysroot: str
    is_host: bool


class Audit(msgspec.Struct, frozen=True):
    target: Target
    paths: list[str]
    libraries: list[Library]
    opened: list[Opened]
    resident: list[int]
    """The libraries that are in the process before any is opened."""
    empty_paths: list[str]
    caches: dict[str, str]
    compilers: dict[str, str]
    demangled: dict[str, str]
    lookalikes: dict[str, list[str]]
    """For an undefined C++ symbol, defined ones of the same name and another signature."""
