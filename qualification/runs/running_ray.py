"""A Ray cluster that already runs on this host. A run can join it only if its plan opens the whole host."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from qualification.probes.sandbox import allowed, netlink

_FOLDER_OPTION = "--session_dir="


def _opens_this_host(allow: Sequence[str]) -> bool:
    whole_hosts = [opening for opening in allowed.openings(allow) if opening.port is None]
    if not whole_hosts:
        return False
    ours = {allowed.address_of(address) for address, _ in netlink.host_addresses()}
    ours.add(allowed.address_of("127.0.0.1"))
    for opening in whole_hosts:
        named = allowed.look_up(opening.host)
        if any(map(opening.has_address, ours)) or any(address in ours or address.is_loopback for address in named):
            return True
    return False


def folders(allow: Sequence[str]) -> tuple[str, ...]:
    """Those in which its drivers and workers must reach sockets and write logs."""
    found: set[str] = set()
    if _opens_this_host(allow):
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                program, *words = os.fsdecode(file.read_bytes()).split("\0")
                if os.path.basename(program) == "raylet":
                    found |= {word.removeprefix(_FOLDER_OPTION) for word in words if word.startswith(_FOLDER_OPTION)}
    return tuple(sorted(found))


def address_file(env: Mapping[str, str]) -> str:
    """A plain `ray.init()` joins the cluster that this names, and starts one of its own if the file is hidden."""
    return os.path.join(env.get("RAY_TMPDIR") or env.get("TMPDIR") or "/tmp", "ray", "ray_current_cluster")
