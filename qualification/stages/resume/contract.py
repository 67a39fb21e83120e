"""All that the harness knows of a trainer: two commands and some paths. The reference trainer is given the same way."""

import os
import shutil
import threading
from dataclasses import dataclass
from pathlib import Path

from qualification.formats import placeholders
from qualification.stages.resume.config import Config

_PACKAGE = Path(__file__).parents[2]
_STARTER = """\
import os, runpy, sys

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))
    runpy.run_module({module!r}, run_name="__main__")
"""
_STARTERS = {"train.py": "qualification.reference", "train_with_fault.py": "qualification.reference.faults"}
# torch's optimizers import its compiler on first use, which costs as much again as torch itself.
_PRELOAD = {
    "torch": ("torch", "torch._dynamo", "qualification.reference.main"),
    "megatron": ("torch", "torch._dynamo", "qualification.reference.main", "qualification.reference.megatron.launch"),
}
_staging = threading.Lock()


@dataclass(frozen=True)
class Contract:
    train: tuple[str, ...]
    resume: tuple[str, ...]
    checkpoints: tuple[str, ...]
    trace: str
    preload: tuple[str, ...]
    updates: int

    def command(self, python: str, out: Path, start: int, stop: int) -> list[str]:
        values = {"python": python, "out": str(out), "stop": stop, "updates": self.updates}
        if not start:
            return placeholders.fill_all(self.train, values)
        return placeholders.fill_all(self.resume, values | {"step": start, "step0": start - 1})

    def paths(self, out: Path, step: int) -> dict[str, Path]:
        """By the prefix of their keys, which is the same at every step. A lone folder needs none."""
        values = {"out": str(out), "step": step, "step0": step - 1}
        paths = {t.removeprefix("{out}").strip("/"): Path(placeholders.fill(t, values)) for t in self.checkpoints}
        (template, path), *others = paths.items()
        return paths if others else {"" if path.is_dir() else os.path.basename(template): path}

    @property
    def keeps_steps(self) -> bool:
        """Whether every step's checkpoint has a place of its own."""
        return all(placeholders.used([template]) & {"step", "step0"} for template in self.checkpoints)


def reference_folder(shared: Path) -> Path:
    return shared / "reference-stack"


def contract_for(config: Config, shared: Path) -> Contract:
    if not config.reference:
        return Contract(config.train, config.resume, config.checkpoints, config.trace, config.preload, config.updates)
    folder = reference_folder(shared)
    program = [str(folder / "train_with_fault.py"), config.fault] if config.fault else [str(folder / "train.py")]
    options = ["--objective", config.reference, "--out", "{out}", "--stop", "{stop}", "--updates", "{updates}"]
    if config.backend != "torch":
        options += ["--backend", config.backend, "--ranks", str(config.ranks)]
    train = ("{python}", *program, *options, *config.args)
    preload = (*_PRELOAD[config.backend], *config.preload)
    return Contract(
        train, (*train, "--resume"), ("{out}/checkpoint-{step}",), "{out}/trace.jsonl", preload, config.updates
    )


def stage_reference(shared: Path) -> None:
    """A copy of the reference stack alone, so that the subject sees none of the harness's own packages."""
    folder = reference_folder(shared)
    with _staging:
        if not folder.exists():
            shutil.copytree(_PACKAGE / "reference", folder / "qualification" / "reference")
            (folder / "qualification" / "__init__.py").touch()
            for name, module in _STARTERS.items():
                (folder / name).write_text(_STARTER.format(module=module))
