"""Serves a service's application on a socket, until `stop` is set. Requests in hand are answered first."""

import asyncio
import contextlib
import signal
import socket
import threading
from collections.abc import Iterator

import uvicorn

from thinghistory.core.errors import InvalidValueError
from thinghistory.server.app import create_app
from thinghistory.server.service import Service
from thinghistory.server.transport.connections import Connection

GRACE_SECONDS = 10


def bind(host: str, port: int) -> socket.socket:
    """Opens the listening socket.

    Port 0 takes any that is free. Bind first, so that a port in use changes nothing in the directory.
    """
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = (error.strerror or "").partition(" (while")[0]
        raise InvalidValueError(
            f"cannot listen on {host}:{port}: {cause}; choose with --host and --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Or a device that loses power before its request is whole would keep its connection for ever.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return listener


class HttpServer(uvicorn.Server):
    def __init__(self, service: Service, listener: socket.socket, stop: threading.Event) -> None:
        self._stop = stop
        self._app, self._listener, tls = create_app(service), listener, service.config.tls
        host, port = listener.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        config = uvicorn.Config(
            self._app,
            ssl_certfile=tls.certificate if tls else None,
            ssl_keyfile=tls.key if tls else None,
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            lifespan="off",
            http=Connection,
            ws="none",
            timeout_keep_alive=75,
            timeout_graceful_shutdown=GRACE_SECONDS + 2,
        )
        super().__init__(config)

    def serve_until_stopped(self) -> None:
        self.run([self._listener])

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._stop.is_set()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._app.state.stopping.set()
        asyncio.get_running_loop().call_later(GRACE_SECONDS, self._cut_off)
        await super().shutdown(sockets)

    def _cut_off(self) -> None:
        """Aborts the connections, so that requests end as if their clients had left, and not with a 500."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[threading.Event]:
    """Yields an event that SIGTERM and Ctrl-C set, so that they cut neither a start nor a close short."""
    asked = threading.Event()
    before = {each: signal.signal(each, lambda *_: asked.set()) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield asked
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
