"""Is this commit, in this environment, fit to train? docs/python.md describes the four functions."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qualification.api import Finding, InputError, PlanError, Result, Verdict, check, diff, run, verify

__version__ = "0.1.0"
__all__ = ["Finding", "InputError", "PlanError", "Result", "Verdict", "__version__", "check", "diff", "run", "verify"]


def __getattr__(name: str) -> Any:
    """On first use, since the command line and the pytest plugin import this package and must start quickly."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.api"), name)
