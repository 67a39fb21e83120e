"""Makes the libraries that need a GPU importable, in place of any that are installed.

Libraries ask for their metadata, and try imports to see what a release has. So each has a version and a table of
modules, and any other module or name is missing, as it would be in another release.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..listener import Listener
from . import gaps, telling
from .flash_attn import modules as flash_attn
from .sglang import modules as sglang
from .transformer_engine import modules as transformer_engine
from .vllm import modules as vllm


class Package(NamedTuple):
    version: str
    modules: Mapping[str, Mapping[str, str]]
    """For each module, its names. A value is the module of this folder that defines the name, or `module:other_name`.
    An empty one is for a name whose use is refused."""
    is_announced: bool = False
    """Libraries that look for it are told of it. Any other is there only for a program that imports it, since most
    GPU machines lack it, and a library that finds it would take a path that the user never runs."""


_MEMORY_SAVER = {"torch_memory_saver": "memory_saver", "__file__": "memory_saver:place"}
_NCCL = dict.fromkeys(
    ("nccl.core", "nccl.core.communicator", "nccl.core.utils"),
    dict.fromkeys(("Communicator", "UniqueId", "get_unique_id", "SUM"), "nccl_core"),
)
PACKAGES = {
    "vllm": Package(vllm.VERSION, vllm.MODULES, is_announced=True),
    "flash_attn": Package(flash_attn.VERSION, flash_attn.MODULES, is_announced=True),
    "transformer_engine": Package(transformer_engine.VERSION, transformer_engine.MODULES),
    "fused_weight_gradient_mlp_cuda": Package("0", transformer_engine.APEX_MODULES),
    "sglang": Package(sglang.VERSION, sglang.MODULES),
    "sglang_router": Package(sglang.ROUTER_VERSION, sglang.ROUTER_MODULES),
    "nccl": Package("0.1", _NCCL),
    "torch_memory_saver": Package("0.0.9", {"torch_memory_saver": _MEMORY_SAVER}),
}


def _is_known(name: str) -> bool:
    return PACKAGES[name].is_announced or name in sys.modules


def _is_only_looked_for() -> bool:
    """The frames between a finder and its caller are other finders', and those of the import system."""
    frame: Any = sys._getframe()
    while frame and not frame.f_code.co_name.startswith("_find_and_load"):
        if frame.f_globals.get("__name__") == "importlib.util":
            return True
        frame = frame.f_back
    return False


def _has_module(package: Package, name: str) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for module in package.modules)


def _distribution(name: str) -> Any:
    import importlib.metadata
    import pathlib

    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {PACKAGES[name].version}\nSummary: A stand-in\n",
        "top_level.txt": f"{name}\n",
    }

    class Distribution(importlib.metadata.Distribution):
        def read_text(self, filename: str) -> str | None:
            return files.get(filename)

        def locate_file(self, path: Any) -> Any:
            return pathlib.Path(__file__).with_name(str(path))

    return Distribution()


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        package = PACKAGES.get(name.partition(".")[0])
        if not package or not _has_module(package, name):
            return None
        if not _is_known(name.partition(".")[0]) and _is_only_looked_for():
            return None
        return importlib.machinery.ModuleSpec(name, self, origin=__file__, is_package=True)  # type: ignore[arg-type]

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        wanted = getattr(context, "name", None)
        for name in filter(_is_known, PACKAGES):
            if wanted is None or wanted.lower().replace("-", "_") == name:
                yield _distribution(name)

    def invalidate_caches(self) -> None:
        """It has none."""

    def create_module(self, spec: Any) -> None:
        """An ordinary module will do."""

    def exec_module(self, module: Any) -> None:
        package = PACKAGES[module.__name__.partition(".")[0]]
        places = package.modules.get(module.__name__, {})

        def look_up(name: str) -> Any:
            if places.get(name) == "":
                return gaps.absent(f"{module.__name__}.{name}")
            if name in places:
                home, _, other_name = places[name].partition(":")
                return getattr(importlib.import_module(f"{__package__}.{home}"), other_name or name)
            if _has_module(package, f"{module.__name__}.{name}"):
                return importlib.import_module(f"{module.__name__}.{name}")
            raise gaps.missing(module.__name__, name)

        vars(module).update(__getattr__=look_up, __version__=package.version, __all__=list(places))


class Packages(Listener):
    def attach(self) -> None:
        telling.report_to(self.observer)
        self._finder = _Finder()
        sys.meta_path.insert(0, self._finder)
        self.observer.patches.on_undo(self._withdraw)

    def _withdraw(self) -> None:
        sys.meta_path.remove(self._finder)
        for name in [name for name in sys.modules if name.partition(".")[0] in PACKAGES]:
            del sys.modules[name]
