"""Has torch choose its CPU kernels before several threads can ask for them at once.

MKL chooses those of `exp`, `sin`, `tanh` and the like at the first call of any of them, and stores its choice in two
steps. A thread that reads in between gets a coarser kernel, so one process in a hundred would part from its fellows.
"""

from __future__ import annotations

from typing import Any


def settle(torch: Any) -> None:
    torch.ones(1).exp()  # One element starts no thread, so the process can still be forked.
