"""A gateway in front of a REST catalog, which makes it behave as stricter or weaker servers do."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.support.live.servers import HOST


@dataclass
class Request:
    method: str
    path: str
    authorization: str | None
    body: dict | None


@contextmanager
def gateway(target, rule):
    """Yields its URI. The rule may change a request, or answer it with an error's status and message."""

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
            request = Request(self.command, self.path, self.headers["Authorization"], body)
            if refusal := rule(request):
                status, message = refusal
                error = {"code": status, "type": "Gateway", "message": message}
                content = json.dumps({"error": error}).encode()
            else:
                answer = client.request(request.method, request.path, json=request.body)
                status, content = answer.status_code, answer.content
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if content and self.command != "HEAD":
                self.wfile.write(content)

        do_GET = do_HEAD = do_POST = do_DELETE = relay

        def log_message(self, *_):
            pass

    with (
        httpx.Client(base_url=target, timeout=60, trust_env=False) as client,
        ThreadingHTTPServer((HOST, 0), Handler) as server,
    ):
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://{HOST}:{server.server_address[1]}"
        finally:
            server.shutdown()
