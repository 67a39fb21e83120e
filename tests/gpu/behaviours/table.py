"""What a row of the table is, and how rows are run."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ENDED = "the process was ended"


@dataclass(frozen=True)
class Row:
    run: Callable[[], object]
    on_gpu: str
    on_stand_in: str
    refused_as: str
    """The call that the stand-in names when it ends the run."""
    gpus: int


ROWS: dict[str, Row] = {}


def gives(expected, *, but_stand_in=None, refused_as="", gpus=1):
    def add(run):
        on_stand_in = ENDED if refused_as else repr(expected if but_stand_in is None else but_stand_in)
        assert run.__name__ not in ROWS
        ROWS[run.__name__] = Row(run, repr(expected), on_stand_in, refused_as, gpus)
        return run

    return add


def error_of(call, *arguments, **named):
    try:
        call(*arguments, **named)
    except Exception as error:
        return type(error).__name__
    return "no error"


def outcomes(folder, names, **env):
    """For each row, the id of its process and what it gave."""
    command = [sys.executable, "-m", __package__, folder / "outcomes.json", *names]
    subprocess.run(command, cwd=Path(__file__).parents[2], env=os.environ | env, check=True, timeout=550)
    return json.loads((folder / "outcomes.json").read_text())
