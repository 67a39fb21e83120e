"""What the node that this runs on has: its environment, and on request its GPUs."""

import contextlib
import os
import platform
import re
import shutil
import socket
from pathlib import Path

import msgspec

from qualification.core import exits
from qualification.core.folder import Folder, Recorder
from qualification.core.redactor import Redactor
from qualification.core.session import Shell
from qualification.core.subject import Interpreter
from qualification.io.hashing import cores
from qualification.stages.campaign import rules
from qualification.stages.campaign.state import Blocked, Node

PROBE_SECONDS = 300


def _from_proc(name: str, pattern: str) -> str:
    with contextlib.suppress(OSError):
        return "".join(re.findall(pattern, Path("/proc", name).read_text())[:1])
    return ""


def available_memory() -> int:
    free = int(_from_proc("meminfo", r"MemAvailable:\s*(\d+)") or 0) * 1024
    with contextlib.suppress(OSError, ValueError):
        return min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free


def look(shell: Shell, folder: Path, paths: list[str], cuda: bool) -> Node:
    out, host = Recorder(Folder(shell.scratch()), Redactor()), socket.gethostname()
    missing = [
        path for path in (shell.subject.python, str(shell.subject.cwd), *paths) if path and not os.path.exists(path)
    ]
    if missing:
        return Node(host, os.getpid(), "", {}, "", 0, 0, 0, missing)
    answers = [shell.probe(name, {"cuda": cuda}, PROBE_SECONDS, out) for name in ("interpreter", "witness")]
    if None in answers:
        message = f"the subject's interpreter does not work on {host}"
        raise Blocked(rules.NODE, host, message, detail=exits.last_lines(out.folder))
    interpreter = msgspec.convert(answers[0], Interpreter)
    fields = {
        "host": host,
        "pid": os.getpid(),
        "python": interpreter.markers["python_full_version"],
        "packages": {
            name: found.version
            for name, found in interpreter.installed().items()
            if "thirdparty_files" not in found.path
        },
        "processor": _from_proc("cpuinfo", r"model name\s*: (.*)") or platform.machine(),
        "cores": cores(),
        "memory": available_memory(),
        "disk": shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free,
        "missing": [],
    }
    return msgspec.convert(fields | (answers[1] or {}), Node)
