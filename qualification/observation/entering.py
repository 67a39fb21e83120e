"""The environment that gets the observer into every Python process of a command."""

import json
import os
import shutil
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from qualification.core.command import OBSERVER_VARIABLE, PROBES

END_FILE = "end"
_PACKAGE = "_qualify_observer"
_staging = threading.Lock()


class Settings(msgspec.Struct, frozen=True):
    updates: int
    """Each process waits to be ended once it has done this many."""
    seed: str | None = None
    """For the generators that the program leaves unseeded. None leaves them so."""
    allowed: Sequence[str] | None = None
    """Where it may write. None lets it write and upload as it likes."""
    watch: Sequence[str] = ()
    """Where its saves can be seen."""
    forward: Sequence[str] = ()
    """The variables that the workers of a running cluster need too."""
    twin: bool = False
    """Dropout is off, and a sharded gradient is gathered."""
    nudge: bool = False
    """Every layer's output is changed in its last place."""


def _site(shared: Path) -> Path:
    site = shared / "observer-site"
    with _staging:
        if not site.exists():
            shutil.copytree(PROBES / "observer", site / _PACKAGE)
            (site / "sitecustomize.py").write_text(f"import {_PACKAGE}\n\n{_PACKAGE}.install()\n")
    return site


def environment(
    settings: Settings, records: Path, shared: Path, inherited: Mapping[str, str], timeout: float
) -> dict[str, str]:
    """The processes write their events into `records`, which is made here."""
    site = str(_site(shared))
    records.mkdir(parents=True)
    more = {"site": site, "deadline": time.time() + 2 * timeout, "forward": [OBSERVER_VARIABLE, *settings.forward]}
    (records / "settings.json").write_text(json.dumps(msgspec.to_builtins(settings) | more))
    path = os.pathsep.join(filter(None, [site, inherited.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, OBSERVER_VARIABLE: str(records)}
