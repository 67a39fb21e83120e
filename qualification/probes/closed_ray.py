"""Keeps a Ray that starts here from contacting anything outside its own cluster.

Usage: closed_ray.py start OPTION...     as `ray start`
       closed_ray.py SCRIPT.py WORD...   as that script, which starts Ray itself

Even with usage statistics off, Ray's dashboard asks three clouds' metadata services where it runs, and reports that the
statistics are off. A node with a TPU asks Google's. Each process finds its own address by the route to a public name
server. Ray has a setting only for the last, so the other functions are replaced in the processes that call them.
"""

from __future__ import annotations

import contextlib
import importlib
import ipaddress
import os
import runpy
import socket
import sys
from typing import Any

NODES = "QUALIFY_NODES"
"""The addresses of a campaign's nodes, with commas between them. The head's is first."""
VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this makes a process take its address from its node, and use loopback until it has one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
"""All that a process needs if it only joins a closed Ray."""
_THIS_FILE = os.path.abspath(__file__)


def _node_address(*_: object) -> str:
    """The address by which the campaign's other nodes reach this one. Without such nodes, Ray stays on loopback."""
    nodes = [node for node in os.environ.get(NODES, "").split(",") if node]
    for node in nodes:
        family = socket.AF_INET6 if ":" in node else socket.AF_INET
        with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((node, 9))  # This only looks up the route.
            address: str = probe.getsockname()[0]
            if not ipaddress.ip_address(address).is_loopback:
                return address
    return nodes[0] if nodes else "127.0.0.1"


def _usage_module() -> Any:
    try:
        return importlib.import_module("ray._common.usage.usage_lib")
    except ModuleNotFoundError:
        return importlib.import_module("ray._private.usage.usage_lib")


def _replace(owner: Any, name: str, value: Any) -> None:
    if not hasattr(owner, name):
        raise RuntimeError(f"qualify cannot keep this Ray inside its cluster: {owner.__name__} has no {name}")
    setattr(owner, name, value)


def close() -> None:
    """Call it before this process starts Ray. It also holds for the processes that Ray then starts."""
    os.environ.update(VARIABLES)
    services: Any = importlib.import_module("ray._private.services")
    if services.node_ip_address_from_perspective is _node_address:
        return
    start_process = services.start_ray_process

    def start_closed(command: list[str], *arguments: Any, **options: Any) -> Any:
        for place, word in enumerate(command):
            if os.path.basename(word) == "dashboard.py":
                return start_process([*command[:place], _THIS_FILE, *command[place:]], *arguments, **options)
        return start_process(command, *arguments, **options)

    _replace(services, "start_ray_process", start_closed)
    _replace(services, "node_ip_address_from_perspective", _node_address)
    # VARIABLES would forbid this process to join a head. It has a closed way to find its address now.
    _replace(services.ray_constants, "ENABLE_RAY_CLUSTER", True)
    _replace(importlib.import_module("ray._private.accelerators.tpu"), "_get_tpu_metadata", lambda key: None)
    usage = _usage_module()
    _replace(usage, "get_cluster_config_to_report", lambda path: usage.ClusterConfigToReport())
    _replace(usage.UsageReportClient, "report_usage_data", lambda *arguments: None)


def main() -> None:
    if sys.path and os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]  # The probes' names must not hide the subject's modules.
    close()
    if sys.argv[1].endswith(".py"):
        del sys.argv[0]
        sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        importlib.import_module("ray.scripts.scripts").main()


if __name__ == "__main__":
    main()
