"""The `mqtt` plug-in: a persistent session at QoS 1, in which a message is acknowledged once it is synced.

While the service is down or the disk is full, the broker keeps the messages. Those that it then sends again
are known by their receipts.
"""

import hashlib
import time
from contextlib import closing, suppress
from pathlib import Path
from threading import Event
from typing import Any

from thinghistory.core.errors import InputError, InvalidValueError
from thinghistory.core.messages import needs_extra
from thinghistory.core.time.zones import zone
from thinghistory.plugins.mqtt import broker, payloads
from thinghistory.plugins.mqtt.broker import Broker, BrokerError
from thinghistory.plugins.mqtt.receipts import Receipts
from thinghistory.plugins.mqtt.session import Session
from thinghistory.plugins.mqtt.unacknowledged import Unacknowledged
from thinghistory.plugins.plugin import Plugin
from thinghistory.plugins.settings import Settings
from thinghistory.recording.recorder import Recorder

with needs_extra("server", "the mqtt plug-in"):
    from paho.mqtt.client import Client, ConnectFlags, MQTTMessage, error_string
    from paho.mqtt.enums import CallbackAPIVersion
    from paho.mqtt.matcher import MQTTMatcher
    from paho.mqtt.reasoncodes import ReasonCode

    from thinghistory.plugins.mqtt.link import Link


_POLL_SECONDS = 0.1
_SAVE_SECONDS = 1.0


class MqttPlugin(Plugin):
    def __init__(self, recorder: Recorder, settings: Settings) -> None:
        super().__init__(recorder, settings)
        settings.only(*broker.SETTINGS, "client-id", "topics", "exclude", "time-field", "timezone")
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
        self._session = Session(self._file(f"mqtt-{_short(self._client_id)}.json"))
        receipts = f"mqtt-{_short(self._client_id, self._broker.address)}.receipts"
        self._receipts = Receipts(self._file(receipts))
        self._status: dict[str, Any] = {"ready": False, "messages": 0, "repeats": 0, "bad": 0, "bad_times": 0}

    def _file(self, name: str) -> Path | None:
        return self.recorder.directory and self.recorder.directory / "plugins" / name

    def status(self) -> dict[str, Any]:
        return self._status

    def run(self, stop: Event) -> None:
        self._receipts.open()
        held = Unacknowledged()
        client = Client(
            CallbackAPIVersion.VERSION2,
            self._client_id,
            clean_session=False,
            userdata=held,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.on_connect, client.on_subscribe = self._connected, self._subscribed
        client.on_message = self._received
        self._broker.connect(client)
        try:
            with closing(Link(client)) as link:
                self._listen(client, link, held, stop)
        finally:
            self._status["ready"] = False
            client.disconnect()
            with suppress(OSError):
                self._save_session()

    def _listen(self, client: Client, link: Link, held: Unacknowledged, stop: Event) -> None:
        now = saved_at = time.monotonic()
        while not stop.is_set():
            before = len(held.ids)
            if code := link.turn(0 if held.may_block(now) else _POLL_SECONDS):
                raise BrokerError(f"{self._broker.address}: {error_string(code)}")
            now = time.monotonic()
            self._acknowledge(client, held.release(now, quiet=len(held.ids) == before))
            if now > saved_at + _SAVE_SECONDS:
                self._save_session()
                saved_at = now
        self._acknowledge(client, held.ids)

    def _acknowledge(self, client: Client, ids: list[int]) -> None:
        if ids:
            self.recorder.sync()
            self._receipts.acknowledging()
            for id in ids:
                client.ack(id, qos=1)

    def _save_session(self) -> None:
        """Saves the session after a sync, so that it lists no message that a power cut could still take."""
        if self._session.changed:
            self.recorder.sync()
            self._session.save()

    def _connected(
        self, client: Client, _: Unacknowledged, flags: ConnectFlags, reason: ReasonCode, __: Any
    ) -> None:
        if reason.is_failure:
            raise BrokerError(f"the broker refuses the connection: {reason}")
        if not flags.session_present:
            self._receipts.forget()
        if dropped := sorted(set(self._session.topics) - set(self._topics)):
            client.unsubscribe(dropped)
        client.subscribe([(topic, 1) for topic in self._topics])

    def _subscribed(
        self, _client: Client, _: Unacknowledged, _id: int, reasons: list[ReasonCode], __: Any
    ) -> None:
        for topic, reason in zip(self._topics, reasons, strict=False):
            if reason.is_failure:
                raise BrokerError(f"the broker refuses the topic {topic!r}")
        self._session.subscribed(self._topics)
        self._save_session()
        self._status["ready"] = True

    def _received(self, _client: Client, held: Unacknowledged, message: MQTTMessage) -> None:
        topic, payload, retained = message.topic, bytes(message.payload), message.retain
        wanted = not any(self._excluded.iter_match(topic))
        if message.dup and self._receipts.has(message.mid, topic, payload):
            self._status["repeats"] += 1
        else:
            if wanted and not (retained and self._session.may_have_had(topic, payload)):
                self._record(topic, payload, retained)
            if message.qos:
                self._receipts.add(message.mid, topic, payload)
        if wanted:
            self._session.note(topic, payload, retained=retained)
        if message.qos:
            held.add(message.mid, time.monotonic())

    def _record(self, topic: str, payload: bytes, retained: bool) -> None:
        try:
            name, values = payloads.meaning(topic, payload)
            at_ns = self._take_time(topic, values)
            if values and not (retained and _among(values, self.recorder.thing(name).values)):
                self.recorder.thing(name).update(values, at_ns=at_ns)
                self._status["messages"] += 1
        except InputError as error:
            self._count("bad", topic, error)

    def _take_time(self, topic: str, values: dict[str, Any]) -> int | None:
        """Removes the time from the values and returns it. One that cannot be used stays a property."""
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
    """Returns whether a retained message is the one that was last recorded live. NaN equals itself here."""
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
    """Returns a short hash for a client id. Brokers need only take 23 letters and digits."""
    return hashlib.blake2b(repr(names).encode(), digest_size=5).hexdigest()
