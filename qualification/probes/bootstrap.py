"""qualify's one way into a Python process of the subject's. runs/bootstrap.py puts it on the path as `sitecustomize`.

It installs what the environment asks for, and then runs the `sitecustomize` that it hides.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys

OBSERVER = "_qualify_observer"


def install() -> None:
    if os.environ.get("QUALIFY_SANDBOX_WORKERS"):
        importlib.import_module("_qualify_sandbox.inside").enclose_worker()
    observer = importlib.import_module(OBSERVER)
    if os.environ.get("QUALIFY_INTERCEPT"):  # Nothing is to train.
        importlib.import_module("_qualify_intercept").install(observer.after_import)
        return
    if os.environ.get("QUALIFY_WORKERS") and not os.environ.get("QUALIFY_WORKERS_RECORD_THEMSELVES"):
        importlib.import_module("_qualify_witness").install()
    observer.install()


def run_hidden_sitecustomize() -> None:
    """With this file off the path meanwhile, since that one may look for another too, and must not find this again."""
    copies = [folder for folder in sys.path if os.path.isdir(os.path.join(folder, OBSERVER))]
    sys.path[:] = [folder for folder in sys.path if folder not in copies]
    try:
        spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
        if spec and spec.loader:
            spec.loader.exec_module(importlib.util.module_from_spec(spec))
    finally:
        sys.path[:0] = copies[:1]


if __name__ == "sitecustomize":
    install()
    run_hidden_sitecustomize()
