"""Gives a run its own mounts and its own network."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import struct
import time
from collections.abc import Iterator

from . import kernel
from .policy import READY_FILE, Policy

_NESTING_SECONDS = 20.0
_NEW_ADDRESS, _GET_ADDRESSES = 20, 22
_ADDRESS, _LOCAL, _LABEL = 1, 2, 3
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


def _records(data: bytes, header: str) -> Iterator[tuple[int, bytes]]:
    """Netlink's messages, and their attributes, both start with a length and a kind."""
    while data:
        length, kind = struct.unpack_from(header, data)[:2]
        yield kind, data[struct.calcsize(header) : length]
        data = data[(length + 3) & ~3 :]


def _ask(kind: int, flags: int, body: bytes) -> list[bytes]:
    error, done = 2, 3
    answers: list[bytes] = []
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as line:
        line.settimeout(10)
        line.send(struct.pack("IHHII", 16 + len(body), kind, flags, 0, 0) + body)
        while True:
            for answered, payload in _records(line.recv(1 << 16), "IHHII"):
                if answered in (error, done):
                    return answers
                answers.append(payload)


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def host_addresses() -> list[tuple[bytes, bytes]]:
    """Each with its interface's name. Those of the loopback, and those that hold on one link only, are left out."""
    list_all, found = 0x301, []
    for message in _ask(_GET_ADDRESSES, list_all, bytes(8)):
        scope, attributes = message[3], dict(_records(message[8:], "HH"))
        if scope == 0:
            found.append((attributes.get(_LOCAL) or attributes[_ADDRESS], attributes.get(_LABEL, b"")))
    return found


def take_network() -> None:
    """It has only a loopback, which answers to the host's addresses and interface names, since ranks meet at those."""
    addresses = host_addresses()
    kernel.unshare(kernel.NEW_NETWORK)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    create, no_duplicate_test = 0x405, 2
    for address, name in addresses:
        family = socket.AF_INET if len(address) == 4 else socket.AF_INET6
        body = struct.pack("BBBBI", family, 8 * len(address), no_duplicate_test, 0, socket.if_nametoindex("lo"))
        body += _attribute(_LOCAL, address)
        _ask(_NEW_ADDRESS, create, body + _attribute(_LABEL, name) if name else body)
