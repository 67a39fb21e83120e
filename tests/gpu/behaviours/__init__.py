"""One table of what CUDA does. tests/gpu holds a real GPU to it, and tests/cpu the stand-in.

The expected values are from torch's documentation and source. Where the stand-in is known to differ, a row says how.
"""

from . import collectives, devices, draws, precision, runtime
from .table import ENDED, ROWS, outcomes

__all__ = ["ENDED", "ROWS", "collectives", "devices", "draws", "outcomes", "precision", "runtime"]
