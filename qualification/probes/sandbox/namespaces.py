"""Gives a run its own mounts and its own network."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import struct
import time

from . import kernel, netlink
from .policy import READY_FILE, Policy

_NESTING_SECONDS = 20.0
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def _take_user_namespace(policy: Policy) -> None:
    user, group = os.getuid(), os.getgid()
    if policy.nest_in:
        # A process may enter a user namespace only from the one above it.
        ready, deadline = os.path.join(policy.nest_in, READY_FILE), time.monotonic() + _NESTING_SECONDS
        while not os.path.exists(ready) and time.monotonic() < deadline:
            time.sleep(0.01)
        with contextlib.suppress(OSError):  # It has ended, and so the run starts cold.
            kernel.enter(os.open(ready, os.O_RDONLY))
    kernel.unshare(kernel.NEW_USERS | kernel.NEW_MOUNTS)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w", encoding="ascii") as file:
            file.write(text)


def take_mounts(policy: Policy) -> bool:
    """Whether it took a user namespace too."""
    try:
        kernel.unshare(kernel.NEW_MOUNTS)
        as_user = False
    except PermissionError:
        _take_user_namespace(policy)
        as_user = True
    os.symlink(f"/proc/{os.getpid()}/ns/user", os.path.join(policy.state, READY_FILE))
    return as_user


def take_network() -> None:
    """It has only a loopback, which answers to the host's addresses and interface names, since ranks meet at those."""
    addresses = netlink.host_addresses()
    kernel.unshare(kernel.NEW_NETWORK)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    for address, name in addresses:
        with contextlib.suppress(OSError):  # Two interfaces may have one address.
            netlink.add_to_loopback(address, name)
