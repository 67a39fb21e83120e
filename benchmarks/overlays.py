"""Interpreters that have some releases in front of the packages of the frameworks' environment, which holds torch."""

import fcntl
import hashlib
import os
import subprocess
import venv
from collections.abc import Sequence
from pathlib import Path

from benchmarks.timing import ROOT

BASE = (ROOT / ".venv-frameworks").resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qualify-overlays"
INSTALL_SECONDS = 1200


def _packages(home: Path) -> Path:
    return next(home.glob("lib/python*/site-packages"))


def interpreter(pins: Sequence[str], layered: bool = True) -> Path:
    """It is built once, and kept in the user's cache."""
    if not pins:
        return BASE / "bin/python"
    home = CACHE / hashlib.sha256(" ".join([str(BASE / "bin/python"), *sorted(pins)]).encode()).hexdigest()[:12]
    CACHE.mkdir(parents=True, exist_ok=True)
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "ready").exists():
            venv.create(home, clear=True, symlinks=True)
            # The two sides of a case differ in their first pin, so they share a layer with the others.
            layers = [*([interpreter(pins[1:], False).parents[1]] if layered and pins[1:] else []), BASE]
            (_packages(home) / "base.pth").write_text("".join(f"{_packages(layer)}\n" for layer in layers))
            install = [str(home / "bin/python"), "-m", "pip", "install", "--quiet", "torch==2.13.0", *pins]
            done = subprocess.run(install, capture_output=True, text=True, timeout=INSTALL_SECONDS)
            if done.returncode:
                raise SystemExit(f"could not install {' '.join(pins)}: {done.stderr[-600:]}")
            (home / "ready").write_text(" ".join(pins) + "\n")
    return home / "bin/python"
