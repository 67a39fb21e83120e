"""Finds a project's interpreter, lock, tests, framework and training script."""

import ast
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from qualification.core.subject import find_python
from qualification.frameworks.framework import Framework
from qualification.scaffold import commands, framework, interpreter, scripts, sources, started
from qualification.training.config import PYTHON

MAX_OTHERS = 5
_LOCKS = (
    *("pylock.toml", "pylock.*.toml", "uv.lock", "poetry.lock"),
    *("requirements*.lock", "requirements.txt", "requirements*.txt"),
)
_OPTIONS = {
    "out": r"out|out(?:put)?[-_]?dir|output|(?:save|checkpoint|ckpt|run)[-_]dir|save",
    "stop": r"stop(?:[-_](?:at|after))?(?:[-_](?:step|steps|update|rollout))?|until|exit[-_]after",
    "resume": r"resume(?:[-_]from(?:[-_]checkpoint)?)?|load",
}
_STEP_PATH = re.compile(
    r"""f["'](?:\{[\w.]+\}/)?([\w-]*(?:checkpoint|ckpt|step|iter)[\w-]*)\{[\w.]+(:0\d+d)?\}([\w.]*)["']"""
)


@dataclass(frozen=True)
class Trainer:
    script: str
    options: dict[str, str]
    """By role (out, stop, resume), the script's own flag."""
    resume_takes_path: bool
    checkpoint: str
    preload: list[str]
    framework: str

    @property
    def complete(self) -> bool:
        return len(self.options) == len(_OPTIONS) and bool(self.checkpoint)


@dataclass(frozen=True)
class Survey:
    python: str
    lock: str
    tests: str
    has_pytest: bool
    framework: str
    trainer: Trainer | None
    command: list[str]
    """That which trains, or nothing if none is sure to run as it is."""
    other_commands: list[list[str]]


def _interpreter(folder: Path, python: str | None, command: Sequence[str]) -> tuple[Path, str]:
    """It, and what the plan calls it. That is nothing if it is qualify's own for want of another."""
    if not python and command and "/" in command[0] and PYTHON.fullmatch(os.path.basename(command[0])):
        python = command[0] if os.path.isfile(command[0]) else None
    found = Path(find_python(python, Path.cwd())) if python else interpreter.find(folder)
    if not found:
        return Path(sys.executable), ""
    return found, interpreter.name_in_plan(found, folder, is_given="/" in (python or ""))


def look(folder: Path, python: str | None, given: Sequence[str] = ()) -> Survey:
    """`given` is the training command, if the user has named it."""
    executable, shown = _interpreter(folder, python, given)
    texts = sources.read(folder)
    ready, lacking = commands.find(texts)
    command = list(given) or (ready[0] if ready else [])
    used = framework.of_command(command, texts)
    tests = next(
        (name for name in ("tests", "test") if (folder / name).is_dir()), "." if any(folder.glob("test_*.py")) else ""
    )
    return Survey(
        shown,
        next((path.name for pattern in _LOCKS for path in sorted(folder.glob(pattern))), ""),
        tests,
        interpreter.has_package(executable, "pytest"),
        used.name if used else "",
        _best_trainer(texts, started.by_command(command, texts)),
        command,
        [other for other in (*ready, *lacking) if other != command][:MAX_OTHERS],
    )


def _best_trainer(texts: sources.Texts, main: str | None) -> Trainer | None:
    """The script for a [[resume]] entry. `main` is the one that the training command starts."""
    names = [name for name in texts if name.endswith(".py") and (name == main or not scripts.has_other_job(name))]
    return max(
        (trainer for name in names if (trainer := _trainer(name, texts[name]))),
        key=lambda trainer: (trainer.complete, trainer.script == main, len(trainer.options), "train" in trainer.script),
        default=None,
    )


def _trainer(script: str, text: str) -> Trainer | None:
    options: dict[str, str] = {}
    takes_path = False
    for call in sources.calls(text):
        flags = [
            a.value
            for a in call.args
            if isinstance(a, ast.Constant) and isinstance(a.value, str) and a.value[:2] == "--"
        ]
        if getattr(call.func, "attr", "") in ("add_argument", "option"):
            for role, pattern in _OPTIONS.items():
                if flag := next((flag for flag in flags if re.fullmatch(pattern, flag[2:])), None):
                    options.setdefault(role, flag)
                    takes_path |= role == "resume" and not any(k.arg in ("action", "is_flag") for k in call.keywords)
    used = framework.of_script(text) or Framework("")
    if len(options) < 2 and not (used.checkpoint and "train" in f"{script} {text}".lower()):
        return None
    step_path = _STEP_PATH.search(text)
    checkpoint = used.checkpoint or (
        f"{{out}}/{step_path[1]}{{step{step_path[2] or ''}}}{step_path[3]}" if step_path else ""
    )
    return Trainer(script, options, takes_path, checkpoint, list(used.preload(text)), used.name)
