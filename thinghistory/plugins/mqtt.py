"""The `mqtt` plug-in: a persistent session at QoS 1, in which a message is acknowledged once it is recorded.

While the service is down or the disk is full, the broker keeps the messages.
"""

import hashlib
import ssl
import time
from threading import Event
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from thinghistory.core.errors import InvalidTypeError, InvalidValueError, ThingHistoryError
from thinghistory.core.hints import needs_extra
from thinghistory.core.times import zone
from thinghistory.plugins import payloads
from thinghistory.plugins.mqtt_session import Session
from thinghistory.plugins.plugin import Plugin
from thinghistory.plugins.settings import Settings

with needs_extra("server", "the mqtt plug-in"):
    from paho.mqtt.client import Client, MQTTMessage, error_string
    from paho.mqtt.enums import CallbackAPIVersion
    from paho.mqtt.matcher import MQTTMatcher
    from paho.mqtt.reasoncodes import ReasonCode

if TYPE_CHECKING:
    from thinghistory import Recorder

PORTS = {"mqtt": 1883, "mqtts": 8883}
KEEP_ALIVE = 30


class BrokerError(ThingHistoryError, ConnectionError):
    """The broker cannot be reached, or refuses the plug-in."""


class Broker:
    """Where to connect, and as whom."""

    def __init__(self, settings: Settings) -> None:
        given = settings.text("url")
        try:
            url = urlsplit(given)
            self.host, self.port = url.hostname or "", url.port or PORTS[url.scheme]
            valid = (
                url.scheme in PORTS and self.host and url.path in ("", "/") and not url.query + url.fragment
            )
        except (ValueError, KeyError):
            valid = False
        if not valid:
            raise InvalidValueError(
                f"{settings.where('url')} must be mqtt://HOST[:PORT] or mqtts://HOST[:PORT]"
            )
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
            client.connect(self.host, self.port, KEEP_ALIVE)
        except OSError as error:
            raise BrokerError(f"cannot connect to {self.host}:{self.port}: {error}") from None


class Mqtt(Plugin):
    def __init__(self, recorder: "Recorder", settings: Settings) -> None:
        super().__init__(recorder, settings)
        connection = "url", "username", "password", "ca-file", "client-id"
        settings.only(*connection, "topics", "exclude", "time-field", "timezone")
        self._broker = Broker(settings)
        self._topics = _filters(settings, "topics", settings.texts("topics"))
        if not self._topics:
            raise InvalidValueError(f"{settings.where('topics')} must name a topic")
        self._excluded: Any = MQTTMatcher()  # type: ignore[no-untyped-call]
        for each in _filters(settings, "exclude", settings.texts("exclude", [])):
            self._excluded[each] = True
        self._time_fields, zone_name = settings.texts("time-field", []), settings.text("timezone", None)
        with settings.blaming("timezone"):
            self._zone = zone(zone_name) if zone_name else None
        self._client_id = settings.text("client-id", f"thinghistory{_short(recorder.node, settings.name)}")
        folder = recorder.directory and recorder.directory / "plugins"
        self._session = Session(folder and folder / f"mqtt-{_short(self._client_id)}.json")
        self._status: dict[str, Any] = {"ready": False, "messages": 0, "bad": 0, "bad_times": 0}

    def status(self) -> dict[str, Any]:
        return self._status

    def run(self, stop: Event) -> None:
        client = Client(CallbackAPIVersion.VERSION2, self._client_id, False, reconnect_on_failure=False)
        client.on_connect, client.on_subscribe = self._connected, self._subscribed
        client.on_message = self._received  # the client acknowledges when this returns
        self._broker.connect(client)
        try:
            saved = time.monotonic()
            while not stop.is_set():
                if code := client.loop(0.1):
                    raise BrokerError(f"{self._broker.host}:{self._broker.port}: {error_string(code)}")
                if time.monotonic() > saved + 1:
                    self._session.save()
                    saved = time.monotonic()
        finally:
            self._status["ready"] = False
            client.disconnect()
            self._session.save()

    def _connected(self, client: Client, _data: Any, _flags: Any, reason: ReasonCode, _more: Any) -> None:
        if reason.is_failure:
            raise BrokerError(f"the broker refuses the connection: {reason}")
        if dropped := sorted(set(self._session.topics) - set(self._topics)):
            client.unsubscribe(dropped)
        client.subscribe([(topic, 1) for topic in self._topics])

    def _subscribed(
        self, _client: Client, _data: Any, _id: int, reasons: list[ReasonCode], _more: Any
    ) -> None:
        for topic, reason in zip(self._topics, reasons, strict=False):
            if reason.is_failure:
                raise BrokerError(f"the broker refuses the topic {topic!r}")
        self._session.subscribed(self._topics)
        self._session.save()
        self._status["ready"] = True

    def _received(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        topic, payload = message.topic, bytes(message.payload)
        if any(self._excluded.iter_match(topic)):
            return
        if not (message.retain and self._session.may_have_had(topic, payload)):
            try:
                self._record(topic, payload, message.retain)
            except (InvalidValueError, InvalidTypeError) as error:
                self._count("bad", topic, error)
        self._session.note(topic, payload, retained=message.retain)

    def _record(self, topic: str, payload: bytes, retained: bool) -> None:
        name, values = payloads.meaning(topic, payload)
        thing, at_ns = self.recorder.thing(name), self._take_time(topic, values)
        if values and not (retained and _among(values, thing.values)):
            thing.update(values, at_ns=at_ns)
            self._status["messages"] += 1

    def _take_time(self, topic: str, values: dict[str, Any]) -> int | None:
        """A time that cannot be used stays a property, and the message counts as of its arrival."""
        for field in self._time_fields:
            if field in values:
                try:
                    at_ns = payloads.stamp_ns(values[field], self._zone, time.time_ns())
                except InvalidValueError as error:
                    self._count("bad_times", topic, error)
                    return None
                del values[field]
                return at_ns
        return None

    def _count(self, counter: str, topic: str, error: Exception) -> None:
        self._status |= {counter: self._status[counter] + 1, "last_bad": f"{topic[:200]}: {error}"}


def _among(values: dict[str, Any], current: dict[str, Any]) -> bool:
    """Whether a retained message is the one that was last recorded live. NaN equals itself here."""
    return all(name in current and repr(current[name]) == repr(value) for name, value in values.items())


def _filters(settings: Settings, key: str, filters: list[str]) -> list[str]:
    for each in filters:
        levels = each.split("/")
        if not each or "#" in levels[:-1] or any(len(x) > 1 and ("#" in x or "+" in x) for x in levels):
            raise InvalidValueError(
                f"{settings.where(key)}: {each!r:.60} is no topic filter: + is a whole level, # the last"
            )
    return filters


def _short(*names: str) -> str:
    """Every broker takes a client id of 23 letters and digits."""
    return hashlib.blake2b(repr(names).encode(), digest_size=5).hexdigest()
