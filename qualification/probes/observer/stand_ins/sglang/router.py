"""The router, which passes each request to one of the servers that have joined it. They take turns."""

from __future__ import annotations

import http.client
import itertools
import json
import urllib.parse
from dataclasses import dataclass
from typing import Any

from .. import gaps, telling
from . import serving
from .arguments import add_option

# A reply does not depend on the server that draws it, so these have no effect.
_OPTIONS = {"policy": "cache_aware", "log_level": str, "balance_abs_threshold": 64, "balance_rel_threshold": 1.5}
_SECONDS = 3600


@dataclass
class RouterArgs:
    host: str = "127.0.0.1"
    port: int = 30000
    worker_urls: Any = ()
    pd_disaggregation: bool = False

    @staticmethod
    def add_cli_args(parser: Any, use_router_prefix: bool = False, exclude_host_port: bool = False) -> None:
        prefix = "--router-" if use_router_prefix else "--"
        for name, default_or_type in _OPTIONS.items():
            add_option(parser, [prefix + name.replace("_", "-")], default_or_type)
        if not exclude_host_port:
            add_option(parser, ["--host"], RouterArgs.host)
            add_option(parser, ["--port"], RouterArgs.port)

    @classmethod
    def from_cli_args(cls, arguments: Any, use_router_prefix: bool = False) -> RouterArgs:
        return cls(getattr(arguments, "host", cls.host), getattr(arguments, "port", cls.port))


class _Router:
    def __init__(self, urls: list[str]) -> None:
        self._numbers, self._turns = itertools.count(), itertools.count()
        self._workers = {str(next(self._numbers)): url for url in urls}

    def answer(self, method: str, route: str, body: Any) -> tuple[int, Any]:
        if (method, route) == ("POST", "/workers"):
            self._workers[str(next(self._numbers))] = body["url"]
            return 202, {"status": "accepted"}
        if (method, route) == ("GET", "/workers"):
            return 200, {"workers": [{"id": name, "url": url} for name, url in self._workers.items()]}
        if method == "DELETE" and route.startswith("/workers/"):
            return (202 if self._workers.pop(route.rpartition("/")[2], None) else 404), {}
        if route == "/health":
            return 200, {}
        if route != "/generate":
            telling.refuse(f"the route {route} of SGLang's router")
        return self._passed_on(route, body)

    def _passed_on(self, route: str, body: Any) -> tuple[int, Any]:
        if not (urls := list(self._workers.values())):
            return 503, {"error": {"message": "no server has joined the router"}}
        address = urllib.parse.urlsplit(urls[next(self._turns) % len(urls)]).netloc
        connection = http.client.HTTPConnection(address, timeout=_SECONDS)
        try:
            connection.request("POST", route, json.dumps(body))
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()


def launch_router(arguments: RouterArgs) -> None:
    gaps.refuse_given("SGLang's router", pd_disaggregation=arguments.pd_disaggregation)
    serving.serve(arguments.host, arguments.port, _Router(list(arguments.worker_urls)).answer)
