"""Watches an unchanged PyTorch program from inside, and writes down what each optimizer update did.

The harness copies this package onto the program's path, under another name, with a `sitecustomize` that calls
`install` or `steady`. It imports nothing that the program does not, draws no random number, and changes no tensor.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys

from . import kernels
from .patching import after_import


def _run_own_sitecustomize() -> None:
    """With our folder off the path meanwhile, since that one may look for another too, and must not find ours again."""
    site = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != site]
    try:
        spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
        if spec and spec.loader:
            spec.loader.exec_module(importlib.util.module_from_spec(spec))
    finally:
        sys.path.insert(0, site)


def steady() -> None:
    """All that is done in a run which is compared without being observed."""
    after_import("torch", kernels.settle)
    _run_own_sitecustomize()


def install() -> None:
    from . import watching  # Here, so that a run which is not observed does not wait for its imports.

    watching.start()
    steady()


def start_warm_run() -> None:
    """In the child of a warm interpreter, once it has the environment of the run."""
    from . import watching

    watching.start_run(warm=True)
