"""Stands for the Hugging Face Hub inside a run, and passes on only the requests that read."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import socket
import ssl
import urllib.request
from http.client import HTTPException, HTTPResponse
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import urljoin, urlsplit

from . import allowed
from .policy import CONNECT, RELAY_ADDRESS, Policy, Refusals

SECONDS, MAX_REDIRECTS = 300, 10
_QUESTION = re.compile(r"/api/[^?]+/paths-info(/[^?]*)?")
"""The one reading request that the Hub takes as a POST."""
_OF_ONE_HOP = ("host", "connection", "keep-alive", "transfer-encoding", "location")


def _opener() -> urllib.request.OpenerDirector:
    """It returns redirects and errors as they come."""
    context = ssl.create_default_context()
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if os.path.isfile(os.environ.get(name, "")):
            context.load_verify_locations(os.environ[name])
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler(context=context))
    return opener


class Relay:
    def __init__(self, policy: Policy, refusals: Refusals) -> None:
        self.hub, self.refusals, self.opener = policy.hub.rstrip("/"), refusals, _opener()
        parts = urlsplit(self.hub)
        self.host, self.port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
        self.passes_writes = allowed.has_host(allowed.openings(policy.allow), self.host, self.port)

    def is_reachable(self) -> bool:
        """If it is not, the run must fail to connect as it would without us, since libraries then use their cache."""
        if urllib.request.getproxies().keys() - {"no"} and not urllib.request.proxy_bypass(self.host):
            return True
        with contextlib.suppress(OSError), socket.create_connection((self.host, self.port), timeout=10):
            return True
        return False

    def serve(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError, HTTPException), connection:
            _Request(connection, ("", 0), self)  # type: ignore[arg-type]


class _Request(BaseHTTPRequestHandler):
    timeout = SECONDS
    server: Any

    def log_message(self, *_: Any) -> None:
        """The supervisor's output is the run's log."""

    def _pass_on(self) -> None:
        relay: Relay = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
        path = self.path.partition("?")[0]
        reads = self.command in ("GET", "HEAD") or (self.command == "POST" and _QUESTION.fullmatch(path))
        if not self.path.startswith("/") or not (reads or relay.passes_writes):
            relay.refusals.add(CONNECT, f"{relay.host}:{relay.port}")
            self.send_error(403, "qualify lets a checked run only read from the Hub")
            return
        try:
            response, headers = self._fetch(relay, body)
        except (OSError, HTTPException) as error:
            self.send_error(502, explain=f"qualify could not reach the Hub: {error}")
            return
        with response:
            self.send_response_only(200 if "Location" in response.headers else response.status)
            for name, value in headers.items():
                # Without the headers for Xet, a client downloads over plain HTTP, and so through us.
                if name not in _OF_ONE_HOP and "xet" not in name and 'rel="xet' not in value:
                    self.send_header(name, value.replace(relay.hub, RELAY_ADDRESS))
            self.end_headers()
            shutil.copyfileobj(response, self.wfile, 1 << 20)

    def _fetch(self, relay: Relay, body: bytes | None) -> tuple[HTTPResponse, dict[str, str]]:
        """Follows redirects, since the run cannot reach the hosts that hold the large files."""
        url = relay.hub + self.path
        of_the_hub: dict[str, str] = {}
        asked = {name.lower(): value for name, value in self.headers.items() if name.lower() not in _OF_ONE_HOP}
        for _ in range(MAX_REDIRECTS):
            request = urllib.request.Request(url, body, asked, method=self.command)
            response = relay.opener.open(request, timeout=SECONDS)
            headers = {name.lower(): value for name, value in response.headers.items()}
            if response.status // 100 != 3 or "location" not in headers:
                return response, headers | of_the_hub
            if self.command == "HEAD" and "x-linked-size" in headers:
                return response, headers | of_the_hub | {"content-length": headers["x-linked-size"]}
            response.close()
            of_the_hub |= {name: value for name, value in headers.items() if name.startswith(("x-linked", "x-repo"))}
            url = urljoin(url, headers["location"])
            if urlsplit(url).netloc != urlsplit(relay.hub).netloc:
                asked.pop("authorization", None)
        raise HTTPException("too many redirects")

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _pass_on
