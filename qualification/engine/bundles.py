"""Finds the bundles that earlier runs have left."""

from pathlib import Path

from qualification.engine.run import DEFAULT_PARENT
from qualification.evidence.seal import SUMS


def latest(folder: Path = Path()) -> Path | None:
    """Among those in the folder's usual place for them."""
    seals = (folder / DEFAULT_PARENT).glob(f"*/{SUMS}")
    newest = max(seals, key=lambda seal: seal.stat().st_mtime_ns, default=None)
    return newest.parent if newest else None
