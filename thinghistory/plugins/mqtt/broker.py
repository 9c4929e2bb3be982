"""The `mqtt` plug-in's broker, checked once from the settings. No error shows its password."""

import ssl
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from thinghistory.core.errors import InvalidValueError, ThingHistoryError
from thinghistory.plugins.settings import Settings

if TYPE_CHECKING:
    from paho.mqtt.client import Client

PORTS = {"mqtt": 1883, "mqtts": 8883}
KEEP_ALIVE = 30  # seconds
SETTINGS = "url", "username", "password", "ca-file"


class BrokerError(ThingHistoryError, ConnectionError):
    """The broker cannot be reached, or refuses the plug-in."""


class Broker:
    """Where to connect, and as whom."""

    def __init__(self, settings: Settings) -> None:
        given = settings.text("url")
        try:
            url = urlsplit(given)
            self._host, self._port = url.hostname or "", url.port or PORTS[url.scheme]
            bare = url.path in ("", "/") and not url.query + url.fragment
            valid = url.scheme in PORTS and self._host and bare
        except ValueError, KeyError:
            valid = False
        if not valid:
            raise InvalidValueError(
                f"{settings.where('url')} must be mqtt://HOST[:PORT] or mqtts://HOST[:PORT]"
            )
        self.address = f"{self._host}:{self._port}"
        self._username = settings.text("username", url.username and unquote(url.username))
        self._password = settings.text("password", url.password and unquote(url.password))
        authority = settings.text("ca-file", None)
        if authority and url.scheme != "mqtts":
            raise InvalidValueError(f"{settings.where('ca-file')} needs an mqtts:// url")
        try:
            self._tls = ssl.create_default_context(cafile=authority) if url.scheme == "mqtts" else None
        except OSError as error:
            raise InvalidValueError(f"{settings.where('ca-file')} cannot be used: {error}") from None

    def connect(self, client: Client) -> None:
        client.username_pw_set(self._username, self._password)
        if self._tls:
            client.tls_set_context(self._tls)
        try:
            client.connect(self._host, self._port, KEEP_ALIVE)
        except OSError as error:
            raise BrokerError(f"cannot connect to {self.address}: {error}") from None
