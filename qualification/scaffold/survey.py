"""Finds a project's interpreter, lock, tests, framework and training script."""

import ast
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from qualification.core.subject import find_python
from qualification.frameworks import FRAMEWORKS
from qualification.frameworks.framework import Framework
from qualification.scaffold import commands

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


def look(folder: Path, python: str | None) -> Survey:
    active = [Path(os.environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
    homes = [path.parent for path in sorted(folder.glob("*/pyvenv.cfg"), key=lambda p: (p.parent.name != ".venv", p))]
    candidates = (home / "bin" / "python" for home in (*homes, *active))
    interpreter = Path(find_python(python, Path.cwd())) if python else next(filter(Path.exists, candidates), None)
    prefix = (interpreter or Path(sys.executable)).parent.parent
    installed = {path.name for site in prefix.glob("lib/python3*/site-packages") for path in site.iterdir()}

    texts = commands.sources(folder)
    scripts = {name: text for name, text in texts.items() if name.endswith(".py")}
    imported = {module.partition(".")[0] for text in scripts.values() for module in _imports(text)}
    pools = (imported, installed if interpreter else ())
    framework = next((known.name for pool in pools for known in FRAMEWORKS if known.module in pool), "")
    trainers = [trainer for name, text in scripts.items() if (trainer := _trainer(name, text))]
    tests = next(
        (name for name in ("tests", "test") if (folder / name).is_dir()), "." if any(folder.glob("test_*.py")) else ""
    )
    shown = interpreter.relative_to(folder) if interpreter and interpreter.is_relative_to(folder) else interpreter
    lock = next((path.name for pattern in _LOCKS for path in sorted(folder.glob(pattern))), "")
    trainer = max(
        trainers,
        key=lambda candidate: (candidate.complete, len(candidate.options), "train" in candidate.script),
        default=None,
    )
    ready, lacking = commands.find(texts)
    return Survey(
        str(shown or ""),
        lock,
        tests,
        "pytest" in installed,
        framework,
        trainer,
        ready[0] if ready else [],
        [*ready[1:], *lacking][:MAX_OTHERS],
    )


def _imports(text: str) -> list[str]:
    nodes = commands.nodes(text)
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return plain + [
        node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level
    ]


def _trainer(script: str, text: str) -> Trainer | None:
    options: dict[str, str] = {}
    takes_path = False
    for call in (node for node in commands.nodes(text) if isinstance(node, ast.Call)):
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
    modules = {module.partition(".")[0] for module in _imports(text)}
    framework = next(
        (known for known in FRAMEWORKS if known.module in modules and known.hallmark in text), Framework("")
    )
    if len(options) < 2 and not (framework.checkpoint and "train" in f"{script} {text}".lower()):
        return None
    step_path = _STEP_PATH.search(text)
    checkpoint = framework.checkpoint or (
        f"{{out}}/{step_path[1]}{{step{step_path[2] or ''}}}{step_path[3]}" if step_path else ""
    )
    return Trainer(script, options, takes_path, checkpoint, list(framework.preload(text)))
