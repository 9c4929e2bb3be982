"""One HTTP/1.1 connection: uvicorn's, with a limit on a request's head and with no body left unread."""

from contextlib import suppress
from typing import Any

import orjson
from httptools import HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LONGEST_HEAD = 1 << 20

_NOT_HTTP = "the request is not valid HTTP: in an address, percent-encode spaces and all that is not ASCII"


class Connection(HttpToolsProtocol):
    _since_body = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.parser = _Parser(self)

    def data_received(self, data: bytes | memoryview) -> None:
        """Limits the size of a request's head. httptools would collect any amount before the token check."""
        self._since_body += len(data)
        super().data_received(data)
        if self._since_body > LONGEST_HEAD:
            self.transport.abort()

    def on_headers_complete(self) -> None:
        if not self.offers_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._since_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._since_body = 0
        if not self.offers_upgrade():
            super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        super().send_400_response(orjson.dumps({"error": _NOT_HTTP}).decode())

    def offers_upgrade(self) -> bool:
        return self.parser.should_upgrade() and self.parser.get_method() != b"CONNECT"

    def head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        fields = b"".join(b"%b: %b\r\n" % field for field in self.headers if field[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n" % (self.parser.get_method(), self.url, version, fields)


class _Parser(HttpRequestParser):
    """Parses a request that offers an upgrade to HTTP/2 again, without the offer.

    Java's client and `curl --http2` make that offer. httptools skips the body of such a request, so a write
    would succeed with nothing recorded.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._reset()

    def _reset(self) -> None:
        super().__init__(self._connection)
        with suppress(AttributeError):  # as uvicorn sets it, where httptools has it
            self.set_dangerous_leniencies(lenient_data_after_close=True)

    def feed_data(self, data: Any) -> None:
        while True:
            try:
                return super().feed_data(data)
            except HttpParserUpgrade as upgrade:
                if not self._connection.offers_upgrade():
                    raise
                data = self._connection.head_without_upgrade() + data[upgrade.args[0] :]
                self._reset()
