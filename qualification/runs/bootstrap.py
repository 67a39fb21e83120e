"""Gets probes/bootstrap.py, and through it the observer, into every Python process of a command."""

import dataclasses
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from qualification.core.command import PROBES
from qualification.probes.observer.settings import SETTINGS_FILE, VARIABLE, Settings

WITNESS_FILE = "_qualify_witness.py"
# They get names that no program uses, since their folder comes first on its path.
_COPIES = {
    "closed_ray.py": "_qualify_closed_ray.py",
    "bootstrap.py": "sitecustomize.py",
    "witness.py": WITNESS_FILE,
    "intercept.py": "_qualify_intercept.py",
}
_STAGING = threading.Lock()


def stage(shared: Path) -> Path:
    """The folder for the path. It appears whole or not at all, since other threads and nodes may want it too."""
    site = shared / "bootstrap"
    with _STAGING:  # One copy takes long enough for every entry's thread to have begun its own.
        if not site.exists():
            _copy_to(site, shared)
    return site


def _copy_to(site: Path, shared: Path) -> None:
    shared.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=shared) as temporary:
        draft = Path(temporary, site.name)
        shutil.copytree(PROBES / "observer", draft / "_qualify_observer")
        shutil.copytree(PROBES / "sandbox", draft / "_qualify_sandbox")
        for name, copy in _COPIES.items():
            shutil.copy(PROBES / name, draft / copy)
        try:
            draft.rename(site)
        except OSError:
            if not site.exists():
                raise


def python_path(shared: Path, inherited: Mapping[str, str]) -> str:
    """The value of PYTHONPATH that brings the bootstrap in."""
    return os.pathsep.join(filter(None, [str(stage(shared)), inherited.get("PYTHONPATH")]))


def observing(settings: Settings, events: Path, shared: Path, timeout: float) -> dict[str, str]:
    """The variable that has the bootstrap install the observer. It writes into `events`, which is made here."""
    settings = dataclasses.replace(
        settings, site=str(stage(shared)), deadline=time.time() + 2 * timeout, forward=(VARIABLE, *settings.forward)
    )
    events.mkdir(parents=True)
    (events / SETTINGS_FILE).write_bytes(msgspec.json.encode(settings))
    return {VARIABLE: str(events)}
