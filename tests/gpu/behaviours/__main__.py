"""Runs the table, and writes what each row gave. Usage: python -m gpu.behaviours FILE [ROW...]"""

import json
import os
import signal
import sys
import traceback
from pathlib import Path

import torch._dynamo  # noqa: F401  Optimizers import it, and each row would do so again.

from . import ENDED, ROWS

SECONDS = 120


def outcome(row, answer):
    """In a process of its own, since CUDA's state cannot be put back. The parent never touches CUDA, so it can fork."""
    answer.write_text(ENDED)
    if not (child := os.fork()):
        signal.alarm(SECONDS)
        try:
            answer.write_text(repr(row.run()))
        except BaseException:
            answer.write_text(traceback.format_exc())
        os._exit(0)
    os.waitpid(child, 0)
    return {"pid": child, "gave": answer.read_text()}


path = Path(sys.argv[1])
path.write_text(json.dumps({name: outcome(ROWS[name], path) for name in sys.argv[2:]}))
