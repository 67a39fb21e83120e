"""The reference stack, as one more subject: a copy of it alone, so that it sees none of the harness's packages."""

import re
import shutil
import threading
from pathlib import Path
from typing import Any

from qualification.core import rules
from qualification.core.findings import Finding

STACK = Path(__file__).parents[1] / "reference"
TRAIN, TRAIN_WITH_FAULT, TRAIN_SUPERVISED = "train.py", "train_with_fault.py", "train_supervised.py"
# torch's optimizers import its compiler on first use, which costs as much again as torch itself.
TORCH = ("torch", "torch._dynamo")
_STARTER = """\
import os, runpy, sys

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))
    runpy.run_module({module!r}, run_name="__main__")
"""
_STARTERS = {
    TRAIN: "qualification.reference",
    TRAIN_WITH_FAULT: "qualification.reference.faults",
    TRAIN_SUPERVISED: "qualification.reference.faults.supervised_main",
}
_EXTRAS = {
    "torch": "reference",
    "megatron": "megatron",
    "psutil": "megatron",
    "tokenizers": "reference",
    "huggingface_hub": "reference",
    "ray": "ray",
}
_staging = threading.Lock()


def folder_in(shared: Path) -> Path:
    return shared / "reference-stack"


def trainer(shared: Path, fault: str) -> list[str]:
    """The script that trains an objective, and the argument that plants a fault, if any."""
    return [str(folder_in(shared) / TRAIN_WITH_FAULT), fault] if fault else [str(folder_in(shared) / TRAIN)]


def stage(shared: Path) -> Path:
    folder = folder_in(shared)
    with _staging:
        if not folder.exists():
            for part in (STACK, STACK.with_name("rewards")):
                shutil.copytree(part, folder / "qualification" / part.name)
            (folder / "qualification" / "__init__.py").touch()
            for name, module in _STARTERS.items():
                (folder / name).write_text(_STARTER.format(module=module))
    return folder


def calling(shared: Path, function: str, fault: str = "", package: str = "reference") -> dict[str, Any]:
    """The part of a probe's request that names a function of the stack (probes/call.py)."""
    before = {"before": ["qualification.reference.faults:plant", fault]} if fault else {}
    return {"path": str(stage(shared)), "function": f"qualification.{package}.{function}", **before}


def missing_package(crash: Finding) -> Finding | None:
    """A crash for want of one of our extras says nothing about the subject."""
    absent = re.search(r"No module named '(\w+)'", crash.actual)
    if not absent or absent[1] not in _EXTRAS:
        return None
    extra = _EXTRAS[absent[1]]
    return rules.MISSING_PACKAGE.of(crash.rule.partition(".")[0])(
        crash.where,
        f"this check needs {absent[1]}, which the subject's interpreter does not have",
        hint=f"Install the `{extra}` extra (in a checkout: pip install '.[{extra}]'), or name another interpreter with --python.",
    )
