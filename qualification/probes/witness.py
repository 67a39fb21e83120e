"""Records where a worker ran, as a line in the folder that $QUALIFY_WORKERS names.

Through bootstrap.py, it does so for every process that ends with torch loaded. A worker that has another path, or is
killed rather than ended, calls `record` itself.
"""

from __future__ import annotations

import atexit
import contextlib
import importlib.metadata
import json
import os
import platform
import re
import resource
import socket
import sys
import time
from typing import Any


def driver() -> str:
    with contextlib.suppress(OSError), open("/proc/driver/nvidia/version") as file:
        return "".join(re.findall(r"\s(\d{3,}\.[\d.]+)\s", file.read())[:1])
    return ""


def packages() -> dict[str, str]:
    """Ray puts private copies of some packages on its workers' path."""
    found: dict[str, str] = {}
    for distribution in importlib.metadata.distributions(path=[p for p in sys.path if "thirdparty_files" not in p]):
        with contextlib.suppress(Exception):
            found.setdefault(re.sub(r"[-_.]+", "-", distribution.metadata["Name"]).lower(), distribution.version)
    return found


def gpu(torch: Any, index: int) -> dict[str, Any]:
    properties = torch.cuda.get_device_properties(index)
    return {"uuid": str(getattr(properties, "uuid", "")), "name": properties.name, "bytes": properties.total_memory}


def gpus_in_use(device: str) -> list[dict[str, Any]]:
    """Those on which this process has had tensors."""
    torch = sys.modules.get("torch")
    if not torch or not torch.cuda.is_initialized() or device == "cpu":
        return []
    indices = [torch.empty(0, device=device).device.index] if device else range(torch.cuda.device_count())
    peaks = {index: torch.cuda.max_memory_allocated(index) for index in indices}
    return [{**gpu(torch, index), "peak_bytes": peak} for index, peak in peaks.items() if peak]


def describe(role: str, device: str = "", **measures: Any) -> dict[str, Any]:
    line: dict[str, Any] = {
        "role": role,
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "python": platform.python_version(),
    }
    line |= {"driver": driver(), "gpus": gpus_in_use(device), "packages": packages(), **measures}
    line["own_python"] = os.environ.get("QUALIFY_OWN_PYTHON", "")
    line["peak_bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return line


def record(role: str = "process", device: str = "", **measures: Any) -> None:
    if "QUALIFY_WORKERS" not in os.environ:  # An observed run, in which the observer speaks for it.
        return
    line = describe(role, device, **measures)
    # A file each, since appending is not atomic on a network file system.
    name = os.path.join(os.environ["QUALIFY_WORKERS"], f"{time.time_ns()}-{line['host']}-{line['pid']}")
    with open(name, "w") as file:
        json.dump(line, file)
    os.rename(name, name + ".json")


def observe(request: dict[str, Any]) -> dict[str, Any]:
    """As a probe: what this node offers."""
    if not request["cuda"]:
        return {"driver": driver(), "gpus": [], "why": ""}
    try:
        import torch
    except ImportError as error:
        return {"driver": driver(), "gpus": [], "why": f"torch does not import: {error}"}
    gpus = [gpu(torch, index) for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    why = "CUDA finds no device" if torch.version.cuda else f"torch {torch.__version__} is built without CUDA"
    return {"driver": driver(), "gpus": gpus, "why": "" if gpus else why}


def install() -> None:
    def at_exit() -> None:
        if "torch" in sys.modules:
            record()

    atexit.register(at_exit)
