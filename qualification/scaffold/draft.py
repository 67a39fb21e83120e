"""Writes the plan for what was found. What could only be guessed is left as a comment."""

import re
from pathlib import PurePosixPath

from qualification.io.text import toml_value
from qualification.scaffold.survey import Survey, Trainer


def _setting(key: str, value: object, example: object) -> str:
    return f"{key} = {toml_value(value)}" if value else f"# {key} = {toml_value(example)}"


def _commented(lines: list[str], active: bool) -> list[str]:
    return lines if active else [line if line.startswith("#") else f"# {line}" for line in lines]


def _python(name: str) -> list[str]:
    setting = _setting("python", name, ".venv/bin/python")
    if name.startswith("/"):
        return ["# This path may not exist on other machines. There, give `qualify run --python EXE`.", setting]
    if name and "/" not in name:
        return ["# Each run looks this up on the PATH, so activate your environment first.", setting]
    return [setting]


def write(found: Survey, declined: bool = False) -> str:
    pytest = ["{python}", "-m", "pytest", found.tests or "tests", "--junitxml={junit}"]
    tests = ["[[tests]]", 'name = "unit"', f"command = {toml_value(pytest)}"]
    sections = [
        ["# What `qualify run` checks. Paths are relative to this file; `qualify run --dry-run` shows the commands."],
        ["[subject]", *_python(found.python), '# env = { CC = "gcc", CXX = "g++" }'],
        [
            "# Installed packages against the lock, their requirements and their files.",
            "[deps]",
            _setting("lock", found.lock, "requirements.lock"),
        ],
        [
            "# Will every native library load? Problems outside `paths` only warn.",
            "[native]",
            '# paths = ["build"]',
            '# preload = ["torch"]',
        ],
        [
            "# Skipped tests make a run incomplete, unless `allow_skips` names them.",
            *(
                ["# No pytest was found for the interpreter. Enable this once it has one."]
                if found.tests and not found.has_pytest
                else []
            ),
            *_commented(tests, bool(found.tests) and found.has_pytest),
        ],
        *([] if declined else [_training(found)]),
        *([_resume(found.trainer)] if found.trainer and found.trainer.complete and not declined else []),
        [
            "# The built-in RL stack, run by your interpreter, as a check of torch itself.",
            "# [[resume]]",
            '# reference = "grpo"',
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _training(found: Survey) -> list[str]:
    others = [f"# command = {toml_value(command)}" for command in found.other_commands]
    if found.command:
        about = "# Your training command, unchanged. qualify watches its first updates, then tries twins and resumes."
        keeping = "# A check in `require` must run. `qualify waive` adds those of the latest run."
        small = "# miniature = true  # Makes a large Transformers model small and random."
        return [about, keeping, "[[training]]", f"command = {toml_value(found.command)}", *others, small]
    return [
        "# No training command was found that runs as it is. Until you put yours in place of `pending`, no run passes.",
        "# To check the environment alone, delete this table.",
        "[[training]]",
        "pending = true",
        *(others or ['# command = ["{python}", "train.py"]']),
    ]


def _resume(trainer: Trainer) -> list[str]:
    flags, checkpoint = trainer.options, trainer.checkpoint
    train = ["{python}", trainer.script, flags["out"], "{out}", flags["stop"], "{stop}"]
    entry = [
        "[[resume]]",
        f"name = {toml_value(re.sub(r'[^A-Za-z0-9]+', '-', PurePosixPath(trainer.script).stem))}",
        f"train = {toml_value(train)}",
        f"resume = {toml_value([*train, flags['resume'], *([checkpoint] if trainer.resume_takes_path else [])])}",
        f"checkpoint = {toml_value(checkpoint)}",
        "updates = 3",
        'splits = [2]  # or "all"',
        _setting("preload", trainer.preload, ["torch"]) + "  # imported once, for a warm start",
    ]
    about = [
        f"# Is a resumed run{' of ' + trainer.framework if trainer.framework else ''} exactly the run that was never stopped?",
        "# The trainer must save and exit after {stop} updates, without changing the length of its schedule.",
    ]
    return [*about, *entry]
