"""Writes a selection of examples in the layout that a framework loads. It needs no SDK."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from qualification.io import atomic
from qualification.io.messages import InputError
from qualification.rewards.adapters import harbor
from qualification.rewards.mathematics import examples, grading
from qualification.rewards.mathematics.examples import Example, Selection

FORMAT = 1
MAX_TASKS = 100_000
PLUGIN = "qualification_mathematics"

_PLUGIN_SOURCE = '''"""The Verifiers plugin `qualification-mathematics`. Put this folder on the path."""

from pathlib import Path

from qualification.rewards.adapters.verifiers import MathematicsEnv, MathematicsTaskset


class Exported(MathematicsTaskset):
    EXAMPLES = Path(__file__).with_name("examples.jsonl")


__all__ = ["Exported", "MathematicsEnv"]
'''
_GYM_CONFIG = """\
mathematics:
  resources_servers:
    mathematics:
      entrypoint: app.py
      domain: math
"""
_GYM_APP = """\
from qualification.rewards.adapters.nemo import MathematicsServer

if __name__ == "__main__":
    MathematicsServer.run_webserver()
"""


def _lines(rows: Iterable[object]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def _verifiers(chosen: Sequence[Example], folder: Path) -> None:
    (folder / f"{PLUGIN}.py").write_text(_PLUGIN_SOURCE)
    (folder / "examples.jsonl").write_text(_lines(map(dataclasses.asdict, chosen)))


def _nemo(chosen: Sequence[Example], folder: Path) -> None:
    rows = (
        {
            "responses_create_params": {"input": [{"role": "user", "content": example.prompt}]},
            "math_example": dataclasses.asdict(example),
        }
        for example in chosen
    )
    for name, text in {"tasks.jsonl": _lines(rows), "config.yaml": _GYM_CONFIG, "app.py": _GYM_APP}.items():
        (folder / name).write_text(text)


def _agentenv(chosen: Sequence[Example], folder: Path) -> None:
    (folder / "tasks").mkdir()
    (folder / "README.md").write_text(
        "Mathematics tasks. Their `mathematics_grade` step needs the `qualification` package.\n"
    )
    for example in chosen:
        steps = [
            {"id": "deploy", "type": "deploy_agent", "agent_name": "solver", "env_ids": []},
            {
                "id": "solve",
                "type": "prompt_agent",
                "agent_name": "solver",
                "prompt": example.prompt,
                "prompt_id": "answer",
                "max_turns": 1,
            },
            {"id": "grade", "type": "mathematics_grade", "prompt_id": "answer", "example": dataclasses.asdict(example)},
        ]
        (folder / "tasks" / f"{example.id}.json").write_text(json.dumps(steps, indent=1))


WRITERS: dict[str, Callable[[Sequence[Example], Path], None]] = {
    "verifiers": _verifiers,
    "harbor": harbor.write,
    "nemo": _nemo,
    "agentenv": _agentenv,
}


def export(framework: str, selection: Selection, out: Path) -> int:
    """How many tasks were written."""
    if not 1 <= selection.limit <= MAX_TASKS:
        raise InputError(f"--limit must be from 1 to {MAX_TASKS:,} for an export")
    if os.path.lexists(out):
        raise InputError(f"{out} exists and was left alone")
    chosen = examples.load_valid(selection)
    with atomic.new_folder(out) as folder:
        WRITERS[framework](chosen, folder)
        origin = selection.origin
        settings = dataclasses.asdict(selection) | {
            "source": origin.name if origin.revision else "local",
            "revision": chosen[0].revision,
        }
        record = {
            "format": FORMAT,
            "grading_version": grading.VERSION,
            **settings,
            "task_ids": [example.id for example in chosen],
        }
        (folder / "selection.json").write_text(json.dumps(record, indent=1) + "\n")
    return len(chosen)
