"""Harbor tasks. The solver's container has only the instruction; the reference is in the verifier's, which has no network."""

from __future__ import annotations

import dataclasses
import json
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from qualification.rewards.mathematics.examples import Example

ANSWER_FILE = "/app/answer.txt"
IMAGE = "python:3.13-slim"
_GRADER = Path(__file__).parents[1] / "mathematics"
_GRADER_MODULES = ("__init__", "catalog", "extraction", "forms", "grading", "polynomials", "scalars", "syntax")
_RESOURCES = "cpus = 1\nmemory_mb = 512\nstorage_mb = 1024\ngpus = 0"
_WHERE = {"en": f"Write your answer to {ANSWER_FILE}.", "ru": f"Запишите ответ в файл {ANSWER_FILE}."}


def _settings(name: str, example: Example) -> str:
    metadata = "\n".join(f"{key} = {json.dumps(value)}" for key, value in example.public().items() if key != "prompt")
    return f"""\
schema_version = "1.4"
artifacts = ["{ANSWER_FILE}"]

[task]
name = "qualification/{name}"
version = "1.0.0"
authors = []
keywords = ["mathematics", "{example.language}"]

[metadata]
{metadata}

[agent]
timeout_sec = 180

[environment]
{_RESOURCES}

[verifier]
timeout_sec = 60
environment_mode = "separate"

[verifier.environment]
{_RESOURCES}
"""


def write(chosen: Sequence[Example], folder: Path) -> None:
    for example in chosen:
        name = f"{example.module.replace('__', '-').replace('_', '-')}-{example.id[:20]}"
        files = {
            "task.toml": _settings(name, example),
            "instruction.md": f"{_WHERE[example.language]}\n\n{example.prompt}\n",
            "environment/Dockerfile": f"FROM {IMAGE}\nWORKDIR /app\n",
            "solution/solve.sh": f"#!/bin/sh\nprintf '%s\\n' {shlex.quote(example.answer)} >\"${{1:-{ANSWER_FILE}}}\"\n",
            "tests/Dockerfile": f"FROM {IMAGE}\nCOPY . /tests\nWORKDIR /app\n",
            "tests/docker-compose.yaml": "services:\n  main:\n    network_mode: none\n",
            "tests/test.sh": '#!/bin/sh\nexec python3 -B -E -s "$(dirname "$0")/check.py" "$@"\n',
            "tests/reference.json": json.dumps(dataclasses.asdict(example)),
            "tests/check.py": Path(__file__).with_name("harbor_check.py").read_text(),
        }
        for place, text in files.items():
            (path := folder / name / place).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode(errors="replace"))
            path.chmod(0o755 if place.endswith(".sh") else 0o644)
        (grader := folder / name / "tests/qualification/rewards/mathematics").mkdir(parents=True)
        (grader.parents[1] / "__init__.py").touch()
        for module in _GRADER_MODULES:
            shutil.copyfile(_GRADER / f"{module}.py", grader / f"{module}.py")
