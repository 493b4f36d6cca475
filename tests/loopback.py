"""Small HTTP servers on loopback: stand-ins, and proxies that put faults before a real server."""

import json
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import urllib3


class Reply(NamedTuple):
    body: object = b""
    """Bytes, or what is sent as JSON."""
    status: int = 200
    headers: dict | None = None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = urlsplit(self.path)
        request = SimpleNamespace(
            method=self.command,
            target=self.path,
            path=parts.path,
            fields=dict(parse_qsl(parts.query)),
            headers=self.headers,
        )
        self.server.requests.append(request)
        body, status, headers = self.server.answer(request)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_PUT = do_DELETE = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def answering(answer, tls=None):
    """`answer` turns a request into a `Reply`. The server has its `url` and its `requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.answer, server.requests = answer, []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def forwarded(request, url):
    with urllib3.PoolManager(retries=False) as pool:
        reply = pool.request("GET", url + request.target)
    return Reply(reply.data, reply.status)


@contextmanager
def refusing():
    """The URL of a port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"
