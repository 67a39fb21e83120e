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


class Variation(msgspec.Struct, frozen=True):
    """What a derived run changes in the program's processes. Zero or None leaves a thing as it is."""

    kind: str = ""
    """The framework that is to make the changes."""
    all_rows: int = 0
    usual_batch: int = 0
    usual_accumulation: int = 0
    """By these three the program's own data set and settings are known."""
    rows: int = 0
    in_order: bool = False
    steady: bool = False
    """The learning rate stays at its peak."""
    batch: int = 0
    accumulation: int = 0
    recompute: bool | None = None
    evaluate: bool | None = None
    ranks: int = 0
    save_after: int = 0
    resume_after: int = 0
    # These two are filled in for each run, and are not evidence.
    program: str = ""
    folder: str = ""


class Warm(msgspec.Struct, frozen=True):
    address: str
    programs: dict[str, bool]
    """Those that may be handed to it, and whether each trains."""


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
    padding: bool = False
    """The model is run again without a row's padding, or beside another neighbour."""
    miniature: bool = False
    vary: Variation = Variation()
    learn: bool = False
    """A process that trains tells what it has imported."""
    warm: Warm | None = None
    temporary: str = ""
    """The run's folder for temporary files."""


def _site(shared: Path, function: str) -> str:
    site = shared / f"observer-{function}"
    with _staging:
        if not site.exists():
            shutil.copytree(PROBES / "observer", site / _PACKAGE)
            (site / "sitecustomize.py").write_text(f"import {_PACKAGE}\n\n{_PACKAGE}.{function}()\n")
    return str(site)


def _first_on_path(site: str, inherited: Mapping[str, str]) -> dict[str, str]:
    return {"PYTHONPATH": os.pathsep.join(filter(None, [site, inherited.get("PYTHONPATH")]))}


def unobserved(shared: Path, inherited: Mapping[str, str]) -> dict[str, str]:
    """For a run that is compared bit for bit by its files alone."""
    return _first_on_path(_site(shared, "steady"), inherited)


def environment(
    settings: Settings, records: Path, shared: Path, inherited: Mapping[str, str], timeout: float
) -> dict[str, str]:
    """The processes write their events into `records`, which is made here."""
    site = _site(shared, "install")
    records.mkdir(parents=True)
    more = {"site": site, "deadline": time.time() + 2 * timeout, "forward": [OBSERVER_VARIABLE, *settings.forward]}
    (records / "settings.json").write_text(json.dumps(msgspec.to_builtins(settings) | more))
    return _first_on_path(site, inherited) | {OBSERVER_VARIABLE: str(records)}
