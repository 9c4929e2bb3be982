"""A real HTTP listener on loopback, whose answers a test decides."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from thinghistory.forwarding import AggregatorConfig

START = 1_714_557_600  # 2024-05-01T10:00:00Z


def config(**settings):
    return AggregatorConfig(**{"name": "cloud", "entity_id": 22, "data_type": "json"} | settings)


class Listener:
    """`answer(request)` gives a status, or a status and headers. With None, the request is taken, and the
    connection is cut before the answer."""

    def __init__(self, answer=lambda request: 200, port=0):
        self.answer = answer
        self.requests = []
        self.port = port
        self._server = None
        self.start()
        self.url = f"http://127.0.0.1:{self.port}/ingest"

    def start(self):
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.listener, self.port = self, self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()

    def accepted(self):
        """The requests that were taken, without those that repeat a key. A key always has one content."""
        bodies, first = {}, {}
        for request in list(self.requests):
            assert bodies.setdefault(request.key, request.body) == request.body
            if request.status is None or request.status < 300:
                first.setdefault(request.key, request)
        return list(first.values())

    def messages(self):
        return [message for request in self.accepted() for message in json.loads(request.body)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class _Server(ThreadingHTTPServer):
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        listener, length = self.server.listener, int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        self.close_connection = True
        if len(body) < length or listener._server is not self.server:
            return
        key, now = self.headers["Idempotency-Key"], time.monotonic()
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body, key=key, time=now)
        answer = listener.answer(request)
        request.status, headers = answer if isinstance(answer, tuple) else (answer, {})
        listener.requests.append(request)
        if request.status is not None:
            self.send_response(request.status)
            for name, value in {"Content-Length": 0, **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.close_connection = False

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass
