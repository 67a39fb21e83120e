"""All that the harness knows of a trainer: two commands and some paths. The reference trainer is given the same way."""

import glob
import os
from dataclasses import dataclass
from pathlib import Path

from qualification.core import reference
from qualification.io import placeholders
from qualification.resume.config import Config
from qualification.runs.run import Run

_PRELOAD = {
    "torch": (*reference.TORCH, "qualification.reference.main"),
    "megatron": (*reference.TORCH, "qualification.reference.main", "qualification.reference.megatron.launch"),
}


def _found(template: str, out: Path, step: int) -> Path:
    """Of several paths that a pattern matches, the one written last."""
    values = {"out": str(out), "step": step, "step0": step - 1}
    if (path := Path(placeholders.fill(template, values))).exists():
        return path
    matches = glob.glob(placeholders.fill(template, values | {"out": glob.escape(str(out))}), recursive=True)
    return max(map(Path, matches), key=lambda match: (match.lstat().st_mtime_ns, match), default=path)


@dataclass(frozen=True)
class Contract:
    train: tuple[str, ...]
    resume: tuple[str, ...]
    checkpoints: tuple[str, ...]
    trace: str
    preload: tuple[str, ...]
    updates: int
    ranks: int
    resume_ranks: int

    def run(self, name: str, stop: int, hash_seed: str, parent: Run | None = None, save_every: int = 1) -> Run:
        """That which trains up to the update `stop`, from nothing or from where its parent stopped."""
        start = parent.stop if parent else 0
        values = {"stop": stop, "updates": self.updates, "save_every": save_every, "ranks": self.ranks}
        if parent:
            values |= {"ranks": self.resume_ranks, "step": start, "step0": start - 1}
        argv = placeholders.fill_all(self.resume if parent else self.train, values)
        return Run(name, tuple(argv), stop - start, parent, hash_seed=hash_seed)

    def paths(self, out: Path, step: int) -> dict[str, Path]:
        """By the prefix of their keys, which is the same at every step. A lone folder needs none."""
        paths = {form.removeprefix("{out}").strip("/"): _found(form, out, step) for form in self.checkpoints}
        (template, path), *others = paths.items()
        return paths if others else {"" if path.is_dir() else os.path.basename(template): path}

    def trace_in(self, out: Path) -> Path | None:
        return Path(placeholders.fill(self.trace, {"out": str(out)})) if self.trace else None

    @property
    def keeps_steps(self) -> bool:
        """Whether every step's checkpoint has a place of its own."""
        return all(placeholders.used([template]) & {"step", "step0"} for template in self.checkpoints)


def contract_for(config: Config, shared: Path) -> Contract:
    sizes = (config.updates, config.ranks, config.resume_ranks or config.ranks)
    if not config.reference:
        return Contract(config.train, config.resume, config.checkpoints, config.trace, config.preload, *sizes)
    program = reference.trainer(shared, config.fault)
    options = ["--objective", config.reference, "--out", "{out}", "--stop", "{stop}", "--updates", "{updates}"]
    options += ["--save-every", "{save_every}"] if "save" in config.scenarios else []
    options += ["--backend", config.backend] if config.backend != "torch" else []
    options += ["--ranks", "{ranks}", "--streams", str(max(sizes[1:]))] if max(sizes[1:]) > 1 else []
    train = ("{python}", *program, *options, *config.args)
    preload = (*_PRELOAD[config.backend], *config.preload)
    return Contract(train, (*train, "--resume"), ("{out}/checkpoint-{step}",), "{out}/trace.jsonl", preload, *sizes)
