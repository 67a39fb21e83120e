"""What /proc tells of a process's sockets, and where a system call would send."""

from __future__ import annotations

import contextlib
import os
import struct

from . import netlink
from .seccomp import Call

_LISTENING = "0A"
_MAX_ADDRESS_BYTES, _MESSAGE_BYTES, _MAX_MESSAGES = 128, 64, 1024


def destinations(call: Call) -> list[bytes]:
    """Each as a C `sockaddr`. A message on a connected socket names none."""
    if call.name in ("connect", "bind"):
        named = [(call.arguments[1], call.integer(2))]
    elif call.name == "sendto":
        named = [(call.arguments[4], call.integer(5))]
    else:
        count = min(call.integer(2), _MAX_MESSAGES) if call.name == "sendmmsg" else 1
        starts = (call.arguments[1] + _MESSAGE_BYTES * number for number in range(count))
        named = [struct.unpack("Qi", call.read(start, 12)) for start in starts]
    return [call.read(address, min(size, _MAX_ADDRESS_BYTES)) for address, size in named if address and size > 2]


def inode(call: Call) -> str:
    return str(os.stat(f"/proc/{call.thread}/fd/{call.integer(0)}").st_ino)


def protocol(call: Call) -> str:
    """Such as "tcp" or "udp"."""
    name = os.getxattr(f"/proc/{call.thread}/fd/{call.integer(0)}", "system.sockprotoname")
    return name.rstrip(b"\0").decode().lower().removesuffix("v6").removeprefix("mp")


def listeners(process: int | str, kind: str, port: int) -> list[str]:
    """The inodes of the sockets that wait at a port, in the network that this process is in."""
    found = []
    for table in (kind, f"{kind}6"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/{process}/net/{table}", encoding="ascii") as file:
            next(file)
            for line in file:
                fields = line.split()
                if kind == "tcp" and fields[3] != _LISTENING:  # Those come first, and the rest can be very many.
                    break
                if int(fields[1].rpartition(":")[2], 16) == port:
                    found.append(fields[9])
    return found


def host_listeners(kind: str, port: int) -> list[str]:
    if kind == "tcp":
        with contextlib.suppress(OSError):  # This is far quicker than the tables, but not every kernel has it.
            return netlink.tcp_listeners(port)
    return listeners("self", kind, port)


def has_own_network(call: Call) -> bool:
    return os.readlink(f"/proc/{call.thread}/ns/net") != os.readlink("/proc/self/ns/net")


def named(process: int | str, name: bytes) -> list[str]:
    """The inodes of the Unix sockets with a name outside the file system."""
    with open(f"/proc/{process}/net/unix", "rb") as file:
        rows = [line.rstrip(b"\n").split(None, 7) for line in file]
    return [row[6].decode() for row in rows if row[7:] == [name.replace(b"\0", b"@")]]
