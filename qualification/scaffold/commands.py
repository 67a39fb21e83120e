"""Finds the command that a project trains with: in its README, a launch script, a TRL configuration or a script."""

import ast
import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from qualification.io.messages import InputError
from qualification.io.text import MIB, read_text
from qualification.training.config import PYTHON

MAX_FILES, MAX_DEPTH = 2000, 3
Command = list[str]

_NOT_SOURCE = re.compile(
    r"\..*|tests?|docs?|build|evidence|node_modules|site-packages|__pycache__|wandb|checkpoint-\d+"
)
_TRAINS = re.compile(r"\.backward\(|\.fit\(|\.learn\(|(?i:trainer)[\w\W]*\.train\(|LightningCLI\(")
_LAUNCHES = re.compile(
    r"^[^#\n]*\b(?:torchrun|accelerate launch|deepspeed |trl (?:sft|dpo|grpo|kto|rloo|reward)|main_ppo)", re.M
)
_SUBMITS = re.compile(r"^[^#\n]*\b(?:sbatch|srun|salloc|docker|kubectl|ssh|pip install)\b", re.MULTILINE)
_OUTPUT = re.compile(r"--(?:out|output|save|run)(?:[_-]?(?:dir|path|folder))?")
_STARTERS = ("torchrun", "accelerate", "deepspeed", "trl", "bash", "sh")
_TRL_KINDS = ("sft", "dpo", "grpo", "kto", "rloo", "reward")


def sources(folder: Path) -> dict[str, str]:
    """By relative path, the texts of scripts and configurations, the nearest first."""
    found: dict[str, str] = {}
    for place, children, names in os.walk(folder):
        depth = len(Path(place).relative_to(folder).parts)
        is_environment = depth and ("pyvenv.cfg" in names or "conda-meta" in children)
        children[:] = (
            [] if is_environment or depth == MAX_DEPTH else sorted(n for n in children if not _NOT_SOURCE.fullmatch(n))
        )
        if not is_environment:
            for name in sorted(names):
                wanted = re.search(r"\.(?:py|sh|ya?ml)$|^(?:readme.*|makefile)$", name, re.IGNORECASE)
                if wanted and not re.match(r"test|conftest|setup", name) and len(found) < MAX_FILES:
                    with contextlib.suppress(InputError):
                        found[Path(place, name).relative_to(folder).as_posix()] = read_text(Path(place, name), MIB)
    return dict(sorted(found.items(), key=lambda item: item[0].count("/")))


def nodes(text: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _module(name: str) -> str:
    return name.removeprefix("src/").removesuffix(".py").removesuffix("/__main__").replace("/", ".")


def _is_program(text: str) -> bool:
    tree = nodes(text)[:1]
    runs = (ast.For, ast.While, ast.With, ast.If)
    body = getattr(tree[0], "body", []) if tree else []
    return any(
        isinstance(statement, runs) or (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call))
        for statement in body
    )


def _required(text: str) -> list[str]:
    """The options without which the script does not start."""

    def required(call: ast.Call) -> bool:
        options = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
        positional = bool(call.args) and not ast.unparse(call.args[0]).lstrip("'\"").startswith("-")
        return options.get("required") == "True" or (positional and options.get("nargs") not in ("'?'", "'*'"))

    calls = (node for node in nodes(text) if isinstance(node, ast.Call))
    added = (call for call in calls if getattr(call.func, "attr", "") == "add_argument" and call.args)
    return [ast.unparse(call.args[-1]).strip("'\"") for call in added if required(call)]


def _scripts(texts: Mapping[str, str]) -> list[str]:
    """The programs that train, themselves or through a module of the project."""
    training = [name for name, text in texts.items() if name.endswith(".py") and _TRAINS.search(text)]
    stems = "|".join(re.escape(PurePosixPath(name).stem) for name in training)
    imports = re.compile(rf"^\s*(?:from|import)\s.*\b(?:{stems})\b", re.MULTILINE)
    users = [name for name, text in texts.items() if training and name.endswith(".py") and imports.search(text)]
    named = re.compile(r"train|fine.?tun|main|run|sft|dpo|grpo|ppo")
    found = dict.fromkeys([*training, *(name for name in users if named.search(PurePosixPath(name).stem))])
    return sorted((name for name in found if _is_program(texts[name])), key=lambda name: "train" not in name)


def _documented(texts: Mapping[str, str], files: list[str]) -> Iterator[Command]:
    wanted = {*files, *(_module(name) for name in files if name.endswith(".py"))}
    for text in (text for name, text in texts.items() if re.fullmatch(r"readme.*|makefile", name.lower())):
        for line in text.replace("\\\n", " ").split("\n"):
            with contextlib.suppress(ValueError):
                words = shlex.split(line := line.strip(" \t`$@"), comments=True)
                starts = words and (words[0] in _STARTERS or PYTHON.fullmatch(words[0]))
                plain = not re.search(r"[<>|&;$]|\.\.\.|path/to", line)
                if starts and plain and wanted & {word.removeprefix("./") for word in words}:
                    yield ["{python}" if PYTHON.fullmatch(words[0]) else words[0], *words[1:]]


def _trl_kind(name: str, text: str) -> str:
    keys = set(re.findall(r"^(\w+):", text, re.MULTILINE))
    if (
        not name.endswith((".yaml", ".yml"))
        or "model_name_or_path" not in keys
        or not keys & {"dataset_name", "datasets"}
    ):
        return ""
    for kind in _TRL_KINDS:
        if kind in re.findall("[a-z]+", name.lower()):
            return kind
    if "reward_funcs" in keys:
        return "grpo"
    return "dpo" if "beta" in keys else "sft"


def _started(script: str, texts: Mapping[str, str]) -> Command:
    in_package = "/" in script and str(PurePosixPath(script).with_name("__init__.py")) in texts
    program = ["-m", _module(script)] if in_package else [script]
    # Such a script asks for the variables that only a launcher sets.
    distributed = re.search(r"^\s{0,4}(?:[\w.]+\.)?init_process_group\(", texts[script], re.MULTILINE)
    return ["torchrun", "--standalone", "--nproc-per-node", "2", *program] if distributed else ["{python}", *program]


def find(texts: Mapping[str, str]) -> tuple[list[Command], list[Command]]:
    """The commands that should run as they are, the likeliest first; and those that lack arguments."""
    scripts = _scripts(texts)
    shells = [
        name
        for name, text in texts.items()
        if name.endswith(".sh") and not _SUBMITS.search(text)
        if _LAUNCHES.search(text) or any(PurePosixPath(script).name in text for script in scripts)
    ]
    configurations = {name: kind for name, text in texts.items() if (kind := _trl_kind(name, text))}
    ready = [*_documented(texts, [*scripts, *shells, *configurations]), *(["bash", name] for name in shells)]
    ready += [["trl", kind, "--config", name] for name, kind in configurations.items()]
    lacking = []
    for name, required in ((name, _required(texts[name])) for name in scripts):
        if all(map(_OUTPUT.fullmatch, required)):
            ready.append([*_started(name, texts), *(word for option in required for word in (option, "{out}"))])
        else:
            lacking.append(_started(name, texts))
    return [list(command) for command in dict.fromkeys(map(tuple, ready))], lacking
