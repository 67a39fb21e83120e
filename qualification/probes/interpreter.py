"""Describes this interpreter and its installed distributions, importing none of them."""

from __future__ import annotations

import importlib.metadata
import json
import os
import platform
import sys
from typing import Any


def markers() -> dict[str, str]:
    version = sys.implementation.version
    suffix = "" if version.releaselevel == "final" else f"{version.releaselevel[0]}{version.serial}"
    return {
        "implementation_name": sys.implementation.name,
        "implementation_version": f"{version.major}.{version.minor}.{version.micro}{suffix}",
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": platform.release(),
        "platform_system": platform.system(),
        "platform_version": platform.version(),
        "python_full_version": platform.python_version(),
        "python_version": ".".join(platform.python_version_tuple()[:2]),
        "sys_platform": sys.platform,
    }


def describe(distribution: Any) -> dict[str, Any]:
    path = os.path.abspath(str(getattr(distribution, "_path", "")))
    try:
        metadata = distribution.metadata
        return {
            "path": path,
            "name": metadata.get("Name") or "",
            "version": metadata.get("Version") or "",
            "requires": list(metadata.get_all("Requires-Dist") or distribution.requires or ()),
            "requires_python": metadata.get("Requires-Python") or "",
            "direct_url": json.loads(distribution.read_text("direct_url.json") or "{}"),
            "installer": (distribution.read_text("INSTALLER") or "").strip(),
        }
    except Exception:  # Metadata that cannot be read is recorded without a name, for the judge to report.
        return {"path": path}


def observe(request: dict[str, Any]) -> dict[str, Any]:
    # `lib64` is often a link to `lib`, and both may be on the path.
    folders = {os.path.realpath(entry): entry for entry in reversed(sys.path)}
    path = [entry for entry in dict.fromkeys(sys.path) if entry in folders.values()]
    return {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "path": [os.path.abspath(entry) for entry in path],
        "markers": markers(),
        "libc": " ".join(platform.libc_ver()).strip(),
        "distributions": [describe(found) for found in importlib.metadata.distributions(path=path)],
    }
