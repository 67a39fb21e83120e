"""Decides whether a run may connect or send to an address."""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import os
import socket
import struct
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import allowed, netlink, paths, sockets
from .allowed import Address
from .files import Files
from .names import Names
from .policy import CONNECT, RELAY_PORT, SOCKETS, Policy, Refusals, is_under, touch
from .seccomp import Call

if TYPE_CHECKING:
    from .relay import Relay

NAME_PORT, IDLE_SECONDS = 53, 60
# Without these a process has no user name, or no GPU.
_NEEDED_SOCKETS = (
    "/var/lib/sss/pipes/",
    "/run/nslcd/",
    "/run/systemd/userdb/",
    "/run/samba/winbindd/",
    "/run/nvidia",
    "/tmp/nvidia-mps/",
)
# The C library tries these by itself, and does without them. Names then go to our name server.
_SPARED_SOCKETS = ("/run/nscd/", "/run/systemd/resolve/", "/run/systemd/journal/", "/run/avahi-daemon/", "/dev/log")


class Network:
    def __init__(self, policy: Policy, refusals: Refusals, files: Files) -> None:
        self._policy, self._refusals, self._files = policy, refusals, files
        self._openings = allowed.openings(policy.allow)
        self._names = Names(self._openings, refusals)

    @functools.cached_property
    def _relay(self) -> Relay | None:
        from .relay import Relay  # Here, since most runs never need it and its imports are slow.

        relay = Relay(self._policy, self._refusals)
        return relay if relay.is_reachable() else None

    @functools.cached_property
    def _host_addresses(self) -> set[Address]:
        return {allowed.address_of(address) for address, _ in netlink.host_addresses()}

    def _mark(self, identity: str) -> str:
        """The file that says that a socket, given by its inode or its path, is the run's."""
        digest = hashlib.sha256(os.fsencode(f"{os.uname().nodename} {identity}")).hexdigest()
        return os.path.join(self._policy.state, SOCKETS, digest)

    def _is_own(self, identity: str) -> bool:
        return os.path.exists(self._mark(identity))

    def _own_socket_of(self, call: Call) -> None:
        if not sockets.has_own_network(call):
            touch(self._mark(sockets.inode(call)))

    def decide(self, call: Call) -> int | None:
        """The error that the call gets, 0 if we have done it in the caller's place, or None if it may go ahead."""
        if call.name in ("bind", "listen"):
            self._own_socket_of(call)
            return self._bind(call) if call.name == "bind" else None
        for destination in sockets.destinations(call):
            (family,) = struct.unpack_from("H", destination)
            if family in (socket.AF_UNSPEC, socket.AF_NETLINK):
                continue
            if family == socket.AF_UNIX:
                answer = self._unix(call, destination[2:])
            elif family in (socket.AF_INET, socket.AF_INET6):
                answer = self._internet(call, family, destination)
            else:
                answer = self._refuse(f"an address of family {family}", errno.ENETUNREACH)
            if answer is not None:
                return answer
        return None

    def _refuse(self, target: str, error: int) -> int:
        self._refusals.add(CONNECT, target)
        return error

    def _bind(self, call: Call) -> int | None:
        for address in sockets.destinations(call):
            if struct.unpack_from("H", address) == (socket.AF_UNIX,) and address[2]:
                path = _socket_path(call, address[2:])
                if error := self._files.decide(call.thread, [paths.Change(paths.CREATE, path)]):
                    return errno.EADDRINUSE if error == errno.EEXIST else error
                real = paths.resolve(call.thread, path, False) or path
                if not os.path.lexists(paths.seen_by(call.thread, real)):
                    touch(self._mark(real))
        return None

    def _unix(self, call: Call, name: bytes) -> int | None:
        if not name[0]:
            if sockets.has_own_network(call) or any(map(self._is_own, sockets.named(call.thread, name))):
                return None
            if not sockets.named("self", name):
                return errno.ECONNREFUSED
            return self._refuse("@" + os.fsdecode(name.strip(b"\0")), errno.ECONNREFUSED)
        path = paths.resolve(call.thread, _socket_path(call, name), True) or ""
        opened = [*self._policy.writable, *map(os.path.realpath, allowed.sockets(self._policy.allow))]
        if self._is_own(path) or is_under(path, opened) or path.startswith(_NEEDED_SOCKETS):
            return None
        if path.startswith(_SPARED_SOCKETS) or not os.path.exists(paths.seen_by(call.thread, path)):
            return errno.ENOENT
        return self._refuse(path, errno.ECONNREFUSED)

    def _is_local(self, address: Address) -> bool:
        return address.is_loopback or address.is_unspecified or address in self._host_addresses

    def _is_allowed(self, address: Address, port: int) -> bool:
        for opening in self._openings:
            if opening.port not in (None, port):
                continue
            if opening.has_address(address):
                return True
            known = self._names.addresses(opening)
            # This host is one host, by whichever of its addresses it is named.
            if address in known or (self._is_local(address) and any(map(self._is_local, known))):
                return True
        return False

    def _internet(self, call: Call, family: int, destination: bytes) -> int | None:
        (port,) = struct.unpack_from("!H", destination, 2)
        address = allowed.address_of(destination[4:8] if family == socket.AF_INET else destination[8:24])
        kind, is_local, connects = sockets.protocol(call), self._is_local(address), call.name == "connect"
        if kind == "udp":
            self._own_socket_of(call)  # Answers come back to it.
        if connects and kind == "tcp" and is_local and port == RELAY_PORT:
            return self._connect_to_relay(call)
        if connects and kind == "udp" and port == NAME_PORT:
            return _divert(call, "127.0.0.1", address, self._names.answer)
        if self._is_allowed(address, port):
            return None
        if is_local and kind in ("tcp", "udp"):
            on_host = sockets.host_listeners(kind, port)
            if sockets.has_own_network(call):
                # It could not reach the host's server anyway, but the attempt is to be reported.
                if not on_host or sockets.listeners(call.thread, kind, port):
                    return None
            elif on_host and all(map(self._is_own, on_host)):
                return None
            elif not on_host and kind == "tcp":
                return errno.ECONNREFUSED
        name = "localhost" if is_local else self._names.name_of(address)
        target = f"{name}:{port}" if name else allowed.spell(address, port)
        if connects and kind == "udp":
            # Programs do this to learn their own address, and send nothing.
            return _divert(call, None, address, lambda _: self._refusals.add(CONNECT, target))
        return self._refuse(target, errno.ECONNREFUSED if is_local else errno.ENETUNREACH)

    def _connect_to_relay(self, call: Call) -> int:
        if not self._relay:
            return errno.ECONNREFUSED
        with socket.create_server(("127.0.0.1", 0)) as door, socket.create_connection(door.getsockname()) as theirs:
            ours, _ = door.accept()
            call.replace_descriptor(0, theirs.fileno())
        threading.Thread(target=self._relay.serve, args=(ours,), daemon=True).start()
        return 0


def _socket_path(call: Call, name: bytes) -> str:
    return paths.absolute(call.thread, os.fsdecode(name.partition(b"\0")[0]))


def _divert(call: Call, fallback: str | None, address: Address, receive: Callable[[bytes], bytes | None]) -> int:
    """Gives the caller a socket that has the address which the real one would have, but whose datagrams come to us."""
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect((str(address), NAME_PORT))  # This sends nothing.
            source = route.getsockname()[0]
    except OSError:
        if not fallback:
            raise
        family, source = socket.AF_INET, fallback
    ours = socket.socket(family, socket.SOCK_DGRAM)
    ours.bind((source, 0))
    with socket.socket(family, socket.SOCK_DGRAM) as theirs:
        theirs.connect(ours.getsockname())
        ours.connect(theirs.getsockname())
        call.replace_descriptor(0, theirs.fileno())

    def serve() -> None:
        with contextlib.suppress(OSError, IndexError, struct.error), ours:
            ours.settimeout(IDLE_SECONDS)
            while answer := receive(ours.recv(1 << 16)):
                ours.send(answer)

    threading.Thread(target=serve, daemon=True).start()
    return 0
