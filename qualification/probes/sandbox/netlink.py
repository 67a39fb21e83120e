"""Asks the kernel about this host's addresses and listening sockets, and sets up a private network."""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Iterator

_ROUTES, _DIAGNOSTICS = 0, 4
_NEW_ADDRESS, _GET_ADDRESSES, _GET_SOCKETS = 20, 22, 20
_NEW_INTERFACE, _NEW_ROUTE = 16, 24
_ERROR, _DONE = 2, 3
_LIST_ALL, _CREATE = 0x301, 0x405
_ADDRESS, _LOCAL, _LABEL = 1, 2, 3


def _records(data: bytes, header: str) -> Iterator[tuple[int, bytes]]:
    """Messages, and their attributes, both start with a length and a kind."""
    while data:
        length, kind = struct.unpack_from(header, data)[:2]
        yield kind, data[struct.calcsize(header) : length]
        data = data[(length + 3) & ~3 :]


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _ask(service: int, kind: int, flags: int, body: bytes) -> list[bytes]:
    answers: list[bytes] = []
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, service) as line:
        line.settimeout(10)
        line.send(struct.pack("IHHII", 16 + len(body), kind, flags, 0, 0) + body)
        while True:
            for answered, payload in _records(line.recv(1 << 16), "IHHII"):
                if answered not in (_ERROR, _DONE):
                    answers.append(payload)
                    continue
                error = -struct.unpack_from("i", payload)[0] if payload else 0
                if error:
                    raise OSError(error, os.strerror(error))
                return answers


def host_addresses() -> list[tuple[bytes, bytes]]:
    """Each with its interface's name. Those of the loopback, and those that hold on one link only, are left out."""
    found = []
    for message in _ask(_ROUTES, _GET_ADDRESSES, _LIST_ALL, bytes(8)):
        scope, attributes = message[3], dict(_records(message[8:], "HH"))
        if scope == 0:
            found.append((attributes.get(_LOCAL) or attributes[_ADDRESS], attributes.get(_LABEL, b"")))
    return found


def add_interface(name: bytes, kind: bytes) -> None:
    interface_name, details, its_kind = 3, 18, 1
    body = bytes(16) + _attribute(interface_name, name + b"\0") + _attribute(details, _attribute(its_kind, kind))
    _ask(_ROUTES, _NEW_INTERFACE, _CREATE, body)


def add_address(index: int, address: bytes, name: bytes) -> None:
    family, no_duplicate_test = socket.AF_INET if len(address) == 4 else socket.AF_INET6, 2
    body = struct.pack("BBBBI", family, 8 * len(address), no_duplicate_test, 0, index) + _attribute(_LOCAL, address)
    if name:
        body += _attribute(_LABEL, name)
    _ask(_ROUTES, _NEW_ADDRESS, _CREATE, body)


def add_default_route(index: int, gateway: bytes) -> None:
    main_table, at_boot, unicast, on_link = 254, 3, 1, 4
    body = struct.pack("8BI", socket.AF_INET, 0, 0, 0, main_table, at_boot, 0, unicast, on_link)
    through_interface, through_gateway = 4, 5
    body += _attribute(through_interface, struct.pack("I", index)) + _attribute(through_gateway, gateway)
    _ask(_ROUTES, _NEW_ROUTE, _CREATE, body)


def tcp_listeners(port: int) -> list[str]:
    """Their inodes."""
    found, listening = [], 1 << 10
    for family in (socket.AF_INET, socket.AF_INET6):
        request = struct.pack("BBxxI48x", family, socket.IPPROTO_TCP, listening)
        for message in _ask(_DIAGNOSTICS, _GET_SOCKETS, _LIST_ALL, request):
            if struct.unpack_from("!H", message, 4) == (port,):
                found.append(str(struct.unpack_from("I", message, 68)[0]))
    return found
