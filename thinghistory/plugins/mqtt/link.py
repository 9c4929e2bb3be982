"""Drives a connected client. paho's own loop uses `select`, which fails once 1,024 other files are open."""

import selectors
import ssl

from paho.mqtt.client import Client
from paho.mqtt.enums import MQTTErrorCode


class Link:
    def __init__(self, client: Client) -> None:
        self._client, self._socket = client, client.socket()
        self._selector = selectors.DefaultSelector()
        if self._socket:
            self._selector.register(self._socket.fileno(), selectors.EVENT_READ)

    def turn(self, timeout: float) -> MQTTErrorCode:
        """Reads one packet if it comes in time, sends what waits, and keeps the connection alive."""
        client = self._client
        decrypted = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()
        if (decrypted or self._selector.select(timeout)) and (code := client.loop_read()):
            return code
        if client.want_write() and (code := client.loop_write()):
            return code
        return client.loop_misc()

    def close(self) -> None:
        self._selector.close()
