"""Says where each module would be imported from, without running any of them."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
from typing import Any


def locate(name: str) -> list[str]:
    """A module's file, or a namespace package's folders. Nothing for what is built in, standard or absent."""
    first, *rest = name.split(".")
    try:
        spec = importlib.util.find_spec(first)
        for part in rest:
            if spec and not spec.origin:  # Only a namespace package can be looked into without running it.
                spec = importlib.machinery.PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    except Exception:
        return []
    if not spec or (spec.origin and not spec.has_location and not os.path.exists(spec.origin)):
        return []
    places = [
        os.path.realpath(place) for place in ([spec.origin] if spec.origin else spec.submodule_search_locations or ())
    ]
    standard = os.path.realpath(sysconfig.get_path("stdlib")) + os.sep
    return [place for place in places if not place.startswith(standard) or "-packages" in place[len(standard) :]]


def observe(request: dict[str, Any]) -> dict[str, Any]:
    on_path = {name: locate(name) for name in request["modules"]}
    sys.path.insert(0, os.getcwd())
    importlib.invalidate_caches()
    return {"path": on_path, "cwd": {name: locate(name) for name in request["modules"]}}
