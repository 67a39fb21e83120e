"""A local stand-in for the Hugging Face Hub, with one revision of each data set in a folder."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

REVISION = "0123456789abcdef0123456789abcdef01234567"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


@contextlib.contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        (thread := threading.Thread(target=server.serve_forever, args=(0.02,))).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def hub(root):
    class Hub(Handler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            found = re.fullmatch(
                rf"(?:/api)?/datasets/(\w+/\w+)/([\w-]+)/{REVISION}/?(.*)", unquote(urlparse(self.path).path)
            )
            if not found or not (folder := root / found[1]).is_dir():
                return self.reply(404, X_Error_Code="RevisionNotFound")
            files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
            if found[2] == "revision":
                return self.reply(200, json.dumps({"id": found[1], "sha": REVISION}).encode())
            if found[2] != "resolve":
                listed = [
                    {"type": "file", "path": name, "size": path.stat().st_size, "oid": REVISION}
                    for name, path in files.items()
                ]
                return self.reply(200, json.dumps(listed).encode())
            data, span = files[found[3]].read_bytes(), re.findall(r"\d+", self.headers.get("Range", ""))
            headers = {"ETag": hashlib.sha1(data).hexdigest(), "X_Repo_Commit": REVISION}
            self.reply(*((206, data[int(span[0]) : int(span[1]) + 1]) if span else (200, data)), **headers)

        do_HEAD = do_POST = do_GET

    return serving(Hub)
