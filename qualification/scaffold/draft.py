"""Writes the plan for what was found. What could only be guessed is left as a comment."""

import re
from pathlib import PurePosixPath

from qualification.frameworks import FRAMEWORKS
from qualification.io.text import toml_value
from qualification.scaffold.survey import Survey, Trainer


def _setting(key: str, value: object, example: object) -> str:
    return f"{key} = {toml_value(value)}" if value else f"# {key} = {toml_value(example)}"


def _commented(lines: list[str], active: bool) -> list[str]:
    return lines if active else [line if line.startswith("#") else f"# {line}" for line in lines]


def write(found: Survey) -> str:
    pytest = ["{python}", "-m", "pytest", found.tests or "tests", "--junitxml={junit}"]
    tests = ["[[tests]]", 'name = "unit"', f"command = {toml_value(pytest)}"]
    sections = [
        ["# What `qualify run` checks. Paths are relative to this file; `qualify run --dry-run` shows the commands."],
        ["[subject]", _setting("python", found.python, ".venv/bin/python"), '# env = { CC = "gcc", CXX = "g++" }'],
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
                ["# The interpreter has no pytest; install it, then enable this."]
                if found.tests and not found.has_pytest
                else []
            ),
            *_commented(tests, bool(found.tests) and found.has_pytest),
        ],
        _resume(found),
        [
            "# The built-in RL stack, run by your interpreter, as a check of torch itself.",
            "# [[resume]]",
            '# reference = "grpo"',
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _resume(found: Survey) -> list[str]:
    usual = next((own.checkpoint for own in FRAMEWORKS if own.name == found.framework), "")
    trainer = found.trainer or Trainer("train.py", {}, False, "", [])
    flags = {"out": "--out", "stop": "--stop", "resume": "--resume", **trainer.options}
    checkpoint = trainer.checkpoint or usual or "{out}/checkpoint-{step}"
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
        f"# Is a resumed run{' of ' + found.framework if found.framework else ''} exactly the run that was never stopped?",
        "# The trainer must save and exit after {stop} updates, without changing the length of its schedule.",
    ]
    return [
        *about,
        *([] if trainer.complete else ["# Put in your own flags and path, then enable this."]),
        *_commented(entry, trainer.complete),
    ]
