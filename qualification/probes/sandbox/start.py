"""Starts a command in its sandbox, supervises it from outside, and ends as it did."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import resource
import signal
import socket
import threading
import time
from typing import NoReturn

from . import kernel, landlock, layers, mirror, namespaces, seccomp
from .claims import COMMON_PLACES
from .policy import FAILURE, RELAY_PORT, UNAVAILABLE, Policy, Refusals, is_under, load
from .supervisor import Supervisor

LINGER_SECONDS = 1.0
_PASSED_ON = (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


def _for_worker(policy: Policy) -> Policy:
    """A worker of a running cluster may be on another host. It has the cluster's network, and caches of its own."""
    caches = mirror.Mirror(os.path.join(policy.state, "caches", os.uname().nodename))
    for name, real in mirror.caches(os.environ).items():
        if not is_under(real, policy.writable):
            os.environ[name] = caches.reach(real)
    return dataclasses.replace(policy, layers="", private_network=False, cache_mirror=caches.root)


def _confine(policy: Policy, line: socket.socket) -> None:
    """In the child. Hands the parent what it is to serve: the kernel's questions, or else only the relay's port."""
    if policy.layers:
        as_user = namespaces.take_mounts(policy)
        if policy.private_network:
            namespaces.take_network(with_route=policy.supervised)
        layers.cover(policy, as_user)
    else:
        landlock.confine([*policy.work, *policy.writable, *COMMON_PLACES, "/dev", "/proc"])
    if not policy.supervised:
        with socket.create_server(("127.0.0.1", RELAY_PORT)) as door:
            socket.send_fds(line, [b"!"], [door.fileno()])
        return

    # Sending is itself a call that waits for the supervisor, so it is left to a thread that has no filter.
    listeners: list[int] = []
    installed = threading.Event()

    def hand_over() -> None:
        installed.wait()
        socket.send_fds(line, [b"!"], listeners)

    sender = threading.Thread(target=hand_over, daemon=True)
    sender.start()
    listeners.append(seccomp.install())
    installed.set()
    sender.join()


def _become(command: list[str], policy: Policy, line: socket.socket) -> NoReturn:
    try:
        os.setsid()  # So that a script's `kill 0` spares the supervisor.
        _confine(policy, line)
        kernel.prctl(kernel.SET_DEATH_SIGNAL, signal.SIGKILL)
    except OSError as error:
        print(f"{FAILURE}: {error}", flush=True)
        os._exit(UNAVAILABLE)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a command would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", flush=True)
        os._exit(127)


def _relay_only(policy: Policy, descriptor: int) -> None:
    from .relay import Relay

    relay, door = Relay(policy, Refusals(policy)), socket.socket(fileno=descriptor)
    while True:
        threading.Thread(target=relay.serve, args=(door.accept()[0],), daemon=True).start()


def _wait_for(child: int) -> int:
    """Its orphans come to us, and still need their answers for a moment after it has ended."""
    pid, status = os.wait()
    while pid != child:
        pid, status = os.wait()
    deadline = time.monotonic() + LINGER_SECONDS
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.005)
    return os.waitstatus_to_exitcode(status)


def _end_as(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def main(arguments: list[str]) -> NoReturn:
    is_worker = arguments[0] == "--worker"
    policy_file, *command = arguments[1:] if is_worker else arguments
    policy = _for_worker(load(policy_file)) if is_worker else load(policy_file)
    # A core dump is a file that the kernel writes without asking.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    kernel.prctl(kernel.SET_SUBREAPER, 1)
    ours, theirs = socket.socketpair()
    child = os.fork()
    if not child:
        _become(command, policy, theirs)
    theirs.close()

    def pass_on(number: int, _: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, number)

    for number in _PASSED_ON:
        signal.signal(number, pass_on)
    # A run is ended by a signal to each of its processes, and they need us until they have gone.
    signal.signal(signal.SIGTERM, pass_on if is_worker else signal.SIG_IGN)
    for descriptor in socket.recv_fds(ours, 1, 1)[1]:
        if policy.supervised:
            threading.Thread(target=Supervisor(policy, child).serve, args=(descriptor,), daemon=True).start()
        else:
            threading.Thread(target=_relay_only, args=(policy, descriptor), daemon=True).start()
    _end_as(_wait_for(child))
