"""Has torch choose its CPU kernels before several threads can ask for them at once.

MKL chooses those of `exp`, `sin`, `tanh` and the like at the first call of any of them, and stores its choice in two
steps. A thread that reads in between gets a coarser kernel, so one process in a hundred would part from its fellows.
"""

from __future__ import annotations

import contextlib
from typing import Any


def settle(torch: Any) -> None:
    with contextlib.suppress(Exception):  # A stub can bear the name. It has no kernels, and may fail in any way.
        torch.ones(1, device="cpu").exp()  # One element starts no thread, so the process can still be forked.
