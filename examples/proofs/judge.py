"""A scripted judge, for rehearsals: it knows no mathematics, and scores a proof by whether it says `hence`."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Judge(BaseHTTPRequestHandler):
    def reply(self, value: object) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def do_GET(self) -> None:
        self.reply({"data": [{"id": "scripted"}]})

    def do_POST(self) -> None:
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"]
        score = 1 if "hence" in prompt.partition("<proof>")[2].partition("</proof>")[0] else 0.5
        self.reply({"choices": [{"message": {"content": f"\\boxed{{{score}}}"}, "finish_reason": "stop"}]})


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    Server(("127.0.0.1", int(sys.argv[1])), Judge).serve_forever()
