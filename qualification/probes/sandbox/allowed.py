"""The places outside a run that its plan has opened."""

from __future__ import annotations

import contextlib
import fnmatch
import ipaddress
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Union

Address = Union[ipaddress.IPv4Address, ipaddress.IPv6Address]
_FORMS = "a host, host:port, *.domain, a network such as 10.0.0.0/8, or the full path of a socket"
_NAME = re.compile(r"(\*\.)?[\w-]+(\.[\w-]+)*", re.ASCII)


@dataclass(frozen=True)
class Opening:
    host: str
    """A name, a pattern of names, an address or a network."""
    port: int | None = None
    """None opens them all."""

    def has_name(self, name: str) -> bool:
        return fnmatch.fnmatchcase(name, self.host)

    def has_address(self, address: Address) -> bool:
        return _is_network(self.host) and address in ipaddress.ip_network(self.host, strict=False)


def _is_network(text: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_network(text, strict=False))
    return False


def sockets(allow: Sequence[str]) -> list[str]:
    return [entry.strip() for entry in allow if entry.strip().startswith("/")]


def openings(allow: Sequence[str]) -> list[Opening]:
    """Of all but the sockets. Raises ValueError for an entry in no known form."""
    return [_opening(entry) for entry in allow if not sockets([entry])]


def _opening(entry: str) -> Opening:
    text = entry.strip().lower()
    if "://" in text:  # The entry itself is not repeated, since an address like this may hold a password.
        place = text.partition("://")[2].partition("/")[0].rpartition("@")[2]
        raise ValueError(f"`allow` takes hosts and not URLs; write {place!r}")
    if _is_network(text.strip("[]")):
        return Opening(text.strip("[]"))
    host, colon, port = text.rpartition(":") if ":" in text else (text, "", "")
    host = host.strip("[]").rstrip(".")
    if not (_NAME.fullmatch(host) or _is_network(host)):
        raise ValueError(f"`allow`: {entry!r} is not {_FORMS}")
    if colon and not (port.isascii() and port.isdigit() and 0 < int(port) < 1 << 16):
        raise ValueError(f"`allow`: the port of {entry!r} is not a number from 1 to 65535")
    return Opening(host, int(port) if colon else None)


def has_host(opened: Sequence[Opening], host: str, port: int | None) -> bool:
    """By its spelling alone. A port of None asks for all of them."""
    for opening in opened:
        has_address = _is_network(host) and opening.has_address(address_of(host))
        if opening.port in (None, port) and (opening.has_name(host.lower()) or has_address):
            return True
    return False


def address_of(text: str | bytes) -> Address:
    address = ipaddress.ip_address(text.partition("%")[0] if isinstance(text, str) else text)
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address


def look_up(name: str) -> list[Address]:
    try:
        return list(dict.fromkeys(address_of(str(found[4][0])) for found in socket.getaddrinfo(name, None)))
    except (OSError, UnicodeError):
        return []


def spell(address: Address, port: int) -> str:
    """As an entry of `allow`."""
    return f"[{address}]:{port}" if address.version == 6 else f"{address}:{port}"
