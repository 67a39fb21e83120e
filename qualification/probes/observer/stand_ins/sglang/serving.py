"""An HTTP server of JSON, for both the engine and its router."""

from __future__ import annotations

import contextlib
import http.server
import importlib
import json
import os
import traceback
from collections.abc import Callable
from typing import Any

Answer = Callable[[str, str, Any], tuple[int, Any]]
"""From a request's method, route and body to the status and the body of its response."""


def kill_process_tree(parent_pid: int | None, include_parent: bool = True) -> None:
    psutil = importlib.import_module("psutil")
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid or os.getpid())
        for process in parent.children(recursive=True) + ([parent] if include_parent and parent_pid else []):
            process.kill()


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 4096  # A trainer sends a whole rollout at once.


def serve(host: str, port: int, answer: Answer) -> None:
    class Handler(http.server.BaseHTTPRequestHandler):
        def respond(self) -> None:
            given = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                status, body = answer(self.command, self.path.partition("?")[0], json.loads(given or "{}"))
            except Exception as error:  # The real one tells the caller, and goes on serving.
                traceback.print_exc()
                status, body = 400, {"success": False, "error": {"message": str(error)}}
            data = json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST = do_PUT = do_DELETE = respond

        def log_message(self, *_: Any, **__: Any) -> None:
            """A line for each request would bury the trainer's own."""

    _Server((host, port), Handler).serve_forever()
