"""The environment that gets the observer into every Python process of a command."""

import dataclasses
import os
import shutil
import threading
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from qualification.core.command import PROBES
from qualification.probes.observer.settings import SETTINGS_FILE, VARIABLE, Settings

_PACKAGE = "_qualify_observer"
_staging = threading.Lock()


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
    forward = (VARIABLE, *settings.forward)
    settings = dataclasses.replace(settings, site=site, deadline=time.time() + 2 * timeout, forward=forward)
    (records / SETTINGS_FILE).write_bytes(msgspec.json.encode(settings))
    return _first_on_path(site, inherited) | {VARIABLE: str(records)}
