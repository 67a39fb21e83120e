"""What one run may do, and the log of what it was refused. The harness and the sandbox share these, as JSON."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

UNAVAILABLE, FAILURE = 125, "qualify: cannot isolate the command"
"""The exit status and the message when the sandbox could not be set up, and the command was not started."""
RELAY_PORT = 28417
"""Where each run finds the Hub on its loopback. It is one number for all, since libraries read it while imported."""
RELAY_ADDRESS = f"http://127.0.0.1:{RELAY_PORT}"

WRITE, CONNECT, SIGNAL, ERROR = "write", "connect", "signal", "error"
MAX_REFUSALS = 200
REFUSALS, MEMBERS, SOCKETS = "refusals", "members", "sockets"
READY_FILE, SHARED_FILE = "ready", "used-shared-places"


@dataclass(frozen=True)
class Policy:
    state: str
    """A folder in which all the supervisors of this run keep what they know."""
    claims: str
    """A folder that lists what the run has made in /tmp and /dev/shm. A resumed run shares its parent's."""
    writable: list[str]
    """Real folders that are the run's to change."""
    work: list[str]
    """These hold the folders of all runs, which a warm interpreter's children need."""
    supervised: bool = True

    layers: str = ""
    """Holds the layers that cover the disk. Without it, the run is in no mount namespace of its own."""
    memory: str = ""
    """Holds the layer over /dev/shm, and is in memory itself."""
    project: str = ""
    """If this folder can get no layer, the run is not started."""
    cover: list[str] = field(default_factory=list)
    """Folders that get a layer if they can, beyond those at the top of the disk."""
    hide: list[str] = field(default_factory=list)
    nest_in: str = ""
    """The `state` of a warm interpreter whose children must be able to enter this run's namespaces."""

    mirror: str = ""
    """Stands for the root of the disk in a run without layers."""
    cache_mirror: str = ""
    """The same for caches. Its path is that of other runs too."""

    private_network: bool = False
    allow: list[str] = field(default_factory=list)
    hub: str = ""
    """The address of the Hugging Face Hub."""


def load(path: str) -> Policy:
    with open(path, encoding="utf-8") as file:
        return Policy(**json.load(file))


def is_under(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(folder.rstrip("/") + "/") for folder in folders if folder)


def touch(path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))


class Refusals:
    """One supervisor's log. It has the first time of each refusal, and at most MAX_REFUSALS of each kind."""

    def __init__(self, policy: Policy) -> None:
        self._path = os.path.join(policy.state, REFUSALS, f"{os.uname().nodename}-{os.getpid()}")
        self._seen: dict[str, set[str]] = {}
        self._lock = threading.Lock()

    def add(self, kind: str, target: str) -> None:
        with self._lock:
            seen = self._seen.setdefault(kind, set())
            if target in seen or len(seen) >= MAX_REFUSALS:
                return
            seen.add(target)
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            with open(self._path, "a", encoding="utf-8") as file:
                file.write(json.dumps({"kind": kind, "target": target, "time": time.time()}) + "\n")
