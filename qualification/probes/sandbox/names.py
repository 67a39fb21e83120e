"""A run's name server. It answers for the hosts that are allowed, and so learns which addresses those are."""

from __future__ import annotations

import contextlib
import socket
import struct

from .allowed import Address, Opening, look_up
from .policy import CONNECT, Refusals

_VERSIONS = {1: 4, 28: 6}
"""By the type of a question, the version of the addresses that it asks for."""
_ANSWER, _NO_SUCH_NAME = 0x8180, 3
_MAX_ANSWERS = 12


def _search_domains() -> list[str]:
    with contextlib.suppress(OSError), open("/etc/resolv.conf", errors="replace") as file:
        lines = [line.lower().split() for line in file]
        domains = [domain.rstrip(".") for line in lines if line[:1] in (["search"], ["domain"]) for domain in line[1:]]
        return sorted(domains, key=len, reverse=True)
    return []


class Names:
    def __init__(self, openings: list[Opening], refusals: Refusals) -> None:
        self._openings, self._refusals = openings, refusals
        self._known: dict[str, set[Address]] = {}

    def _learn(self, name: str) -> list[Address]:
        addresses = look_up(name)
        self._known.setdefault(name, set()).update(addresses)
        return addresses

    def addresses(self, opening: Opening) -> set[Address]:
        """Those that the run was told, or that it could have read in /etc/hosts."""
        if "*" not in opening.host and opening.host not in self._known:
            self._learn(opening.host)
        return {address for name, known in self._known.copy().items() if opening.has_name(name) for address in known}

    def name_of(self, address: Address) -> str | None:
        return next((name for name, known in self._known.copy().items() if address in known), None)

    def _resolve(self, asked: str) -> list[Address]:
        # The resolver tries the name with each of the host's search domains after it.
        domain = next((domain for domain in _search_domains() if asked.endswith(f".{domain}")), None)
        written = asked[: -len(domain) - 1] if domain else asked
        for name in (asked, written):
            is_this_host = name.partition(".")[0] == socket.gethostname().lower().partition(".")[0]
            if is_this_host or any(opening.has_name(name) for opening in self._openings):
                return self._learn(name)
        self._refusals.add(CONNECT, written)
        return []

    def answer(self, query: bytes) -> bytes:
        labels, position = [], 12
        while length := query[position]:
            labels.append(query[position + 1 : position + 1 + length].decode("ascii", "replace"))
            position += length + 1
        question, (kind,) = query[12 : position + 5], struct.unpack_from("!H", query, position + 1)
        addresses = self._resolve(".".join(labels).lower()) if kind in _VERSIONS else []
        records = [
            struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(address.packed)) + address.packed
            for address in addresses
            if address.version == _VERSIONS[kind]
        ][:_MAX_ANSWERS]
        flags = _ANSWER if addresses else _ANSWER | _NO_SUCH_NAME
        return query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0) + question + b"".join(records)
