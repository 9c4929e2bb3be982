"""Acknowledging after the sync, and telling what a broker sends again from what a device says again."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event

import pytest

from tests.waiting import eventually
from thinghistory import Recorder, StorageError
from thinghistory.plugins import Settings, load
from thinghistory.plugins.mqtt import receipts as mqtt_receipts
from thinghistory.plugins.mqtt import unacknowledged
from thinghistory.plugins.mqtt.receipts import REMEMBERED, Receipts
from thinghistory.plugins.mqtt.unacknowledged import Unacknowledged


class Link:
    """The broker's end of a connection, for a test that decides each packet."""

    def __init__(self, connection, plugin, session):
        self._connection, self._plugin = connection, plugin
        self._read()
        connection.sendall(bytes([0x20, 2, session, 0]))
        connection.sendall(b"\x90\x03" + self._read()[:2] + b"\x01")

    def _read(self):
        _, length = self._connection.recv(2, socket.MSG_WAITALL)
        return self._connection.recv(length, socket.MSG_WAITALL)

    def send(self, *ids, dup=False):
        """Each says the same. Returns once the plug-in has handled them."""
        goal = self._handled() + len(ids)
        for id in ids:
            self._connection.sendall(struct.pack("!BBH3sH2s", 0x32 | 8 * dup, 9, 3, b"a/x", id, b"ON"))
        eventually(lambda: self._handled() == goal)

    def _handled(self):
        return self._plugin.status()["messages"] + self._plugin.status()["repeats"]

    def acknowledged(self, count):
        return [int.from_bytes(self._read()) for _ in range(count)]

    def exchange(self, *rounds):
        for ids in rounds:
            self.send(*ids)
            assert self.acknowledged(len(ids)) == list(ids)

    def acknowledges_none(self):
        self._connection.settimeout(0.2)
        with suppress(TimeoutError):
            return self._connection.recv(1) != b"\x40"
        return True


@pytest.fixture
def recorder(tmp_path):
    with Recorder(tmp_path) as opened:
        yield opened


@pytest.fixture
def connect(recorder, monkeypatch):
    """Each connection has a new plug-in, as after a kill, and ends by breaking."""
    monkeypatch.setattr(unacknowledged, "LONGEST_WAIT", 60)

    @contextmanager
    def connect(session=True):
        plugin = load("mqtt")(recorder, Settings({"url": url, "topics": "#"}))
        running = pool.submit(plugin.run, Event())
        with server.accept()[0] as connection:
            yield Link(connection, plugin, session)
        assert isinstance(running.exception(10), OSError)

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        url = f"mqtt://127.0.0.1:{server.getsockname()[1]}"
        yield connect


def twenty(first):
    return range(first, first + 20)


def test_one_sync_comes_before_many_acknowledgements(connect, recorder, monkeypatch):
    def sync():
        synced.append(len(recorder.read("a")))
        assert done.wait(10)

    synced, done = [], Event()
    monkeypatch.setattr("thinghistory.plugins.mqtt.plugin.MqttPlugin._save_session", lambda _: None)
    monkeypatch.setattr(recorder, "sync", sync)
    with connect() as link:
        link.send(*twenty(1))
        assert link.acknowledges_none()
        done.set()
        assert (link.acknowledged(20), synced) == (list(twenty(1)), [20])


def test_a_failed_sync_acknowledges_nothing_and_doubles_nothing(connect, recorder, monkeypatch):
    def full():
        raise StorageError("no space left")

    with monkeypatch.context() as patch, connect() as link:
        link.send(1)
        patch.setattr(recorder, "sync", full)
        link.send(*range(2, 21))
        assert link.acknowledges_none()
    with connect() as link:
        link.send(*twenty(1), dup=True)
        assert link.acknowledged(20) == list(twenty(1))
    assert len(recorder.read("a")) == 20


@pytest.mark.parametrize(
    ("acknowledged", "held", "again", "new"),
    [
        pytest.param([], [1, 2], [1, 2, 3], 1, id="the last never got here"),
        pytest.param([twenty(n) for n in (1, 21, 41, 61)], [81], [79, 80, 81], 0, id="answers were lost"),
        pytest.param([twenty(1)], [], [1], 1, id="a freed id is taken at once"),
        pytest.param([twenty(1)] * 5, [1], [1, 2], 1, id="freed ids are always taken"),
    ],
)
def test_only_what_was_recorded_is_passed_over(connect, recorder, acknowledged, held, again, new):
    with connect(session=False) as link:
        link.exchange(*acknowledged)
        link.send(*held)
    with connect() as link:
        link.send(*again, dup=True)
    assert len(recorder.read("a")) == 20 * len(acknowledged) + len(held) + new


@pytest.mark.parametrize("change", ["no flag", "new session", "power cut"])
def test_the_same_id_and_payload_may_be_a_new_message(connect, recorder, monkeypatch, change):
    with connect() as link:
        link.send(1)
    if change == "power cut":
        monkeypatch.setattr(mqtt_receipts, "_boot", lambda: b"another")
    with connect(session=change != "new session") as link:
        link.send(1, dup=change != "no flag")
    assert len(recorder.read("a")) == 2


@pytest.mark.parametrize("step", [1, 7])
def test_receipts_hold_across_the_wrap_of_ids_but_not_for_a_lap(step):
    receipts, ids = Receipts(None), [n % 65_535 + 1 for n in range(0, 140_000, step)]
    for number, id in enumerate(ids):
        assert not receipts.has(id, "a", b"ON")
        receipts.add(id, "a", b"ON")
        receipts.acknowledging()
        assert number < 10 or receipts.has(ids[number - 5], "a", b"ON")
    assert not any(
        [
            receipts.has(id, "b", b"ON"),
            receipts.has(id, "a", b"OFF"),
            receipts.has(id - REMEMBERED, "a", b"ON"),
        ]
    )


def test_a_receipts_file_that_is_cut_short_is_made_anew(tmp_path):
    (tmp_path / "receipts").write_bytes(b"\xff" * 100)
    (first := Receipts(tmp_path / "receipts")).open()
    first.add(1, "a", b"1")
    (second := Receipts(tmp_path / "receipts")).open()
    assert second.has(1, "a", b"1")


@pytest.mark.parametrize(
    ("rate", "limit", "most_syncs"),
    [(0.5, 20, 30), (5, 20, 65), (200, 20, 610), (200, 10, 1210), (200, 1000, 610), (50, 1, 3000)],
)
def test_a_minute_takes_few_syncs_and_the_broker_keeps_up(rate, limit, most_syncs):
    held, taken, syncs, longest_queue = Unacknowledged(), 0, 0, 0
    for now in (tick / 1000 for tick in range(60_000)):
        queued = int(now * rate) - taken
        if arrives := queued > 0 and len(held.ids) < limit:
            held.add(taken := taken + 1, now)
        syncs += bool(held.release(now, quiet=not arrives))
        longest_queue = max(longest_queue, queued)
    assert 0 < syncs <= most_syncs
    assert longest_queue <= rate + 1
