"""PyTorch itself. Its hooks are declared by the recorders and experiments that need them."""

from __future__ import annotations

from .base import Integration


class PyTorch(Integration):
    name = "PyTorch"
    versions = ("2.4", "2.14")
    wrappers = ("DistributedDataParallel", "DataParallel", "OptimizedModule")
