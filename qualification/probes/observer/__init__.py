"""Watches an unchanged PyTorch program from inside, and writes down what each optimizer update did.

The harness copies this package onto the program's path, under another name, with a `sitecustomize` that calls
`install`. It imports nothing that the program does not, draws no random number, and changes no tensor.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

from . import journal, seeds
from .patching import after_import

# By the module that the program imports, our module and the function that is then given it.
_ATTACHMENTS = {
    "torch": [
        "forward.attach",
        "steps.attach",
        "loaders.attach",
        "parallel.attach",
        "saves.attach",
        "guard.attach",
        "twinning.attach",
    ],
    "deepspeed.runtime.engine": ["engines.attach_deepspeed"],
    "megatron.core.optimizer": ["engines.attach_megatron"],
    "transformers.modeling_utils": ["pretrained.attach"],
    "transformers.trainer": ["uploads.attach_trainer"],
    "huggingface_hub.hf_api": ["uploads.attach_hub"],
    "botocore.client": ["uploads.attach_boto"],
    "fsspec.spec": ["uploads.attach_fsspec"],
    "safetensors.torch": ["guard.attach_safetensors"],
    "ray._private.worker": ["parallel.attach_ray"],
}


def _attach(module: Any) -> None:
    for place in _ATTACHMENTS[module.__name__]:
        own, function = place.split(".")
        journal.guarded(getattr(importlib.import_module(f"{__name__}.{own}"), function))(module)


def _run_own_sitecustomize(site: str) -> None:
    others = [folder for folder in sys.path if os.path.abspath(folder) != site]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def install() -> None:
    if os.environ.get(journal.VARIABLE):
        if journal.settings()["allowed"] is not None and not os.environ.get("QUALIFY_LAYERED"):
            importlib.import_module(f"{__name__}.guard").install()
        seeds.install()
        for name in _ATTACHMENTS:
            after_import(name, _attach)
        journal.write("process")
    _run_own_sitecustomize(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
