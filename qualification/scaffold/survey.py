"""Finds a project's interpreter, lock, tests, framework and training script."""

import ast
import contextlib
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from qualification.core.subject import find_python
from qualification.io.errors import InputError
from qualification.io.text import MIB, read_text

MAX_SCRIPTS = 500
_LOCKS = (
    "pylock.toml",
    "pylock.*.toml",
    "uv.lock",
    "poetry.lock",
    "requirements*.lock",
    "requirements.txt",
    "requirements*.txt",
)
# By the module that gives it away, the most specific first: its name, and where it keeps a step's checkpoint.
FRAMEWORKS = {
    "trl": ("TRL", "{out}/checkpoint-{step}"),
    "verl": ("verl", "{out}/global_step_{step}"),
    "slime": ("slime", "{out}/iter_{step0:07d}"),
    "nemo_rl": ("NeMo RL", "{out}/step_{step}"),
    "megatron": ("Megatron", "{out}/iter_{step:07d}"),
    "transformers": ("Hugging Face Trainer", "{out}/checkpoint-{step}"),
    "torch": ("PyTorch", ""),
}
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


def look(folder: Path, python: str | None) -> Survey:
    active = [Path(os.environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
    homes = [path.parent for path in sorted(folder.glob("*/pyvenv.cfg"), key=lambda p: (p.parent.name != ".venv", p))]
    candidates = (home / "bin" / "python" for home in (*homes, *active))
    interpreter = Path(find_python(python, Path.cwd())) if python else next(filter(Path.exists, candidates), None)
    prefix = (interpreter or Path(sys.executable)).parent.parent
    installed = {path.name for site in prefix.glob("lib/python3*/site-packages") for path in site.iterdir()}

    scripts = dict(_scripts(folder))
    imported = {module.partition(".")[0] for text in scripts.values() for module in _imports(text)}
    framework = next(
        (key for pool in (imported, installed if interpreter else ()) for key in FRAMEWORKS if key in pool), ""
    )
    trainers = [trainer for name, text in scripts.items() if (trainer := _trainer(name, text))]
    tests = next(
        (name for name in ("tests", "test") if (folder / name).is_dir()), "." if any(folder.glob("test_*.py")) else ""
    )
    return Survey(
        python=(
            str(interpreter.relative_to(folder) if interpreter.is_relative_to(folder) else interpreter)
            if interpreter
            else ""
        ),
        lock=next((path.name for pattern in _LOCKS for path in sorted(folder.glob(pattern))), ""),
        tests=tests,
        has_pytest="pytest" in installed,
        framework=FRAMEWORKS[framework][0] if framework else "",
        trainer=max(
            trainers,
            key=lambda trainer: (trainer.complete, len(trainer.options), "train" in trainer.script),
            default=None,
        ),
    )


def _scripts(folder: Path) -> Iterator[tuple[str, str]]:
    paths = [*sorted(folder.glob("*.py")), *sorted(folder.glob("[!.]*/*.py"))]
    for path in [path for path in paths if not re.match(r"test|conftest|setup", path.name)][:MAX_SCRIPTS]:
        with contextlib.suppress(InputError):
            if not (path.parent.parent / "pyvenv.cfg").exists():
                yield path.relative_to(folder).as_posix(), read_text(path, MIB)


def _nodes(text: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _imports(text: str) -> list[str]:
    nodes = _nodes(text)
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return plain + [
        node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level
    ]


def _trainer(script: str, text: str) -> Trainer | None:
    options: dict[str, str] = {}
    takes_path = False
    for call in (node for node in _nodes(text) if isinstance(node, ast.Call)):
        flags = [
            a.value
            for a in call.args
            if isinstance(a, ast.Constant) and isinstance(a.value, str) and a.value[:2] == "--"
        ]
        for role, pattern in _OPTIONS.items() if getattr(call.func, "attr", "") in ("add_argument", "option") else ():
            if flag := next((flag for flag in flags if re.fullmatch(pattern, flag[2:])), None):
                options.setdefault(role, flag)
                takes_path |= role == "resume" and not any(k.arg in ("action", "is_flag") for k in call.keywords)
    modules = {module.partition(".")[0] for module in _imports(text)}
    framework = next((key for key in FRAMEWORKS if key in modules and (key != "transformers" or "Trainer" in text)), "")
    if len(options) < 2 and not (framework and "train" in f"{script} {text}".lower() and framework != "torch"):
        return None
    own = _STEP_PATH.search(text)
    checkpoint = (FRAMEWORKS[framework][1] if framework else "") or (
        f"{{out}}/{own[1]}{{step{own[2] or ''}}}{own[3]}" if own else ""
    )
    preload = {"torch": ["torch", "torch._dynamo"], "transformers": ["transformers.trainer"]}.get(framework, [])
    if framework == "trl":  # Its top level is lazy, so the trainer's own module is named.
        preload = [
            f"trl.trainer.{kind.lower()}_trainer" for kind in ("GRPO", "RLOO", "DPO", "SFT") if f"{kind}Trainer" in text
        ]
    return Trainer(script, options, takes_path, checkpoint, preload)
