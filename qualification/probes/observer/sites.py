"""Where in the program something happens. A site is the same in every run and on every rank."""

from __future__ import annotations

import itertools
import os
import sys
import sysconfig
from typing import Any

import torch

from .journal import text_digest

_STANDARD = sysconfig.get_paths()["stdlib"] + os.sep
_OURS_OR_TORCHS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(torch.__file__) + os.sep)
# They run an update's last micro-batch from another line than the others.
_MEGATRONS_SCHEDULES = "megatron.core.pipeline_parallel.schedules"


def _columns(frame: Any) -> Any:
    """They tell two calls on one line apart. Python keeps them since 3.11."""
    positions: Any = getattr(frame.f_code, "co_positions", tuple)()
    return next(itertools.islice(positions, max(frame.f_lasti, 0) // 2, None), None)


def current(with_columns: bool = False) -> str:
    """A digest of the lines on the stack, without those by which a warm start differs from a cold one."""
    lines = []
    frame: Any = sys._getframe()
    while frame:
        path = frame.f_code.co_filename
        is_standard = path.startswith("<") or (path.startswith(_STANDARD) and "-packages" not in path)
        is_schedule = frame.f_globals.get("__name__") == _MEGATRONS_SCHEDULES
        if not (is_standard or is_schedule or path.startswith(_OURS_OR_TORCHS)):
            lines.append((os.path.basename(path), frame.f_lineno, with_columns and _columns(frame)))
        is_program = frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__"
        frame = None if is_program else frame.f_back
    return text_digest(lines)
