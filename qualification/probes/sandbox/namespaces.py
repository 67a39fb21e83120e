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
_NO_GATEWAY = socket.inet_aton("192.0.0.8")  # This address is reserved to stand for none.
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


def _interface(name: bytes) -> int:
    """The index of one with that name, which leads nowhere. It is the loopback's if the kernel can make none."""
    for kind in (b"dummy", b"veth"):
        with contextlib.suppress(OSError):  # It may be there already.
            netlink.add_interface(name, kind)
        with contextlib.suppress(OSError):
            return socket.if_nametoindex(os.fsdecode(name))
    return socket.if_nametoindex("lo")


def take_network(with_route: bool) -> None:
    """It has the host's addresses and interface names, since launch scripts look those up and ranks meet at them.

    Without a supervisor it gets no route, so that a connection to another host fails at once.
    """
    addresses = netlink.host_addresses()
    kernel.unshare(kernel.NEW_NETWORK)
    indexes = [_interface(label.rstrip(b"\0").partition(b":")[0] or b"lo") for _, label in addresses]
    with socket.socket() as handle:
        for _, name in socket.if_nameindex():
            if name == "lo" or name.startswith("veth") or socket.if_nametoindex(name) in indexes:
                fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", os.fsencode(name), _UP))
    for index, (address, label) in zip(indexes, addresses):
        with contextlib.suppress(OSError):  # Two interfaces may have one address, and the first route is enough.
            netlink.add_address(index, address, label)
            if with_route and len(address) == 4:
                netlink.add_default_route(index, _NO_GATEWAY)
