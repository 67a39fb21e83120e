"""Finds the interpreter that a project trains with, and a name for it that suits a shared plan. It is not run."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

_NAMES = ("python", "python3")


def has_package(python: Path, name: str) -> bool:
    """As far as its folders show. Those of a version manager's shim show nothing."""
    return any(python.parent.parent.glob(f"lib/python3*/*-packages/{name}"))


def _only_runs_qualify(python: Path) -> bool:
    """An environment that was made for qualify alone is often active, or first on the PATH."""
    is_own = sys.prefix != sys.base_prefix and python.parent.parent.resolve() == Path(sys.prefix).resolve()
    return is_own and not has_package(python, "torch")


def _candidates(folder: Path) -> Iterator[Path]:
    homes = sorted((path.parent for path in folder.glob("*/pyvenv.cfg")), key=lambda home: (home.name != ".venv", home))
    homes += [Path(os.environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
    yield from (home / "bin" / "python" for home in homes)
    for place in os.get_exec_path():
        yield from (Path(place, name).absolute() for name in _NAMES)


def find(folder: Path) -> Path | None:
    runnable = (path for path in _candidates(folder) if os.path.isfile(path) and os.access(path, os.X_OK))
    return next((path for path in runnable if not _only_runs_qualify(path)), None)


def name_in_plan(python: Path, folder: Path, is_given: bool) -> str:
    """A path outside the project holds only on this machine, so it is the last resort, unless it was asked for."""
    if python.is_relative_to(folder):
        return str(python.relative_to(folder))
    if not is_given and shutil.which(python.name) == str(python):
        return python.name
    return str(python)
