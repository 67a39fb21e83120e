"""Servers that a trainer needs beside it, such as judges: their commands, their addresses and the wait for their health."""

import contextlib
import http.client
import select
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from qualification.core import exits
from qualification.core.catalogue import Rule
from qualification.core.folder import Recorder
from qualification.core.session import LOG_FILE, Shell
from qualification.io import placeholders
from qualification.stages.campaign import rules
from qualification.stages.campaign.config import Config, Service
from qualification.stages.campaign.state import Blocked

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Instance:
    service: Service
    number: int
    group: int
    """Its component of a SLURM job; the trainer has component 0."""
    host: str
    port: int

    @property
    def name(self) -> str:
        return f"{self.service.name}-{self.number}"

    def argv(self, python: str) -> list[str]:
        service = self.service
        values = {"python": python, "port": self.port, "master": self.host, "nodes": service.nodes}
        values |= {
            "gpus": service.nodes * service.gpus_per_node,
            "het_group": self.group,
            "zero_based_group": self.group - 1,
        }
        return placeholders.fill_all(service.command, values)

    def is_healthy(self) -> bool:
        connection = http.client.HTTPConnection(self.host, self.port, timeout=5)
        with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
            connection.request("GET", self.service.health)
            return connection.getresponse().status == 200
        return False


def instances(config: Config, host_of: Callable[[int], str] = lambda group: LOOPBACK) -> list[Instance]:
    """Those that share a host take the ports after their service's own."""
    found: list[Instance] = []
    for service in config.services:
        for number in range(1, service.count + 1):
            host, port = host_of(len(found) + 1), service.port
            while any((other.host, other.port) == (host, port) for other in found):
                port += 1
            found.append(Instance(service, number, len(found) + 1, host, port))
    return found


def environment(running: Sequence[Instance]) -> dict[str, str]:
    urls: dict[str, list[str]] = {}
    for instance in running:
        urls.setdefault(instance.service.name.upper().replace("-", "_"), []).append(
            f"http://{instance.host}:{instance.port}"
        )
    return {f"QUALIFY_SERVICE_{name}": ",".join(addresses) for name, addresses in urls.items()}


class Background:
    """Commands that run for as long as this is open. Their logs are kept under their names."""

    def __init__(self, shell: Shell, out: Recorder, stack: contextlib.ExitStack) -> None:
        self._shell, self._out, self._stack = shell, out, stack
        self._lifelines: dict[str, socket.socket] = {}
        self._keep_log: dict[str, Callable[[], None]] = {}

    def start(self, name: str, argv: Sequence[str], timeout: float, env: Mapping[str, str] | None = None) -> None:
        command = self._shell.command(argv, timeout, env)
        self._keep_log[name] = lambda: (
            (self._out / name).keep_log(LOG_FILE, command.log) if command.log.exists() else None
        )
        self._stack.callback(self._keep_log[name])
        self._lifelines[name] = self._stack.enter_context(self._shell.launcher.started(command))

    def ended(self) -> list[str]:
        self._shell.launcher.check()
        ready = select.select(list(self._lifelines.values()), [], [], 0)[0]
        return [name for name, lifeline in self._lifelines.items() if lifeline in ready]

    def blocked(self, rule: Rule, name: str, message: str) -> Blocked:
        self._keep_log[name]()
        return Blocked(rule, name, message, detail=exits.last_lines((self._out / name).folder, 4))

    def wait(self, rule: Rule, name: str, is_ready: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not is_ready():
            if ended := self.ended():
                raise self.blocked(rule, ended[0], f"{ended[0]} ended before it was ready")
            if time.monotonic() > deadline:
                raise self.blocked(rule, name, f"{name} was not ready within {seconds:g} s")
            time.sleep(0.2)

    def wait_for_an_end(self) -> None:
        """Each command has a deadline of its own."""
        while not (ended := self.ended()):
            time.sleep(0.2)
        print(self.blocked(rules.SERVICE, ended[0], "").obstacle.detail, f"{ended[0]} has ended", sep="\n", flush=True)

    def wait_for_health(self, running: Sequence[Instance]) -> None:
        started = time.monotonic()
        for instance in running:
            seconds = max(round(started + instance.service.health_timeout - time.monotonic()), 1)
            self.wait(rules.SERVICE, instance.name, instance.is_healthy, seconds)


@contextlib.contextmanager
def background(shell: Shell, out: Recorder) -> Iterator[Background]:
    with contextlib.ExitStack() as stack:
        yield Background(shell, out, stack)
