"""What befalls a service that nobody looks after."""

import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.helpers import Process, serving
from tests.server.test_rpc import BATCH, DIGEST, request
from tests.waiting import eventually
from thinghistory import StorageError
from thinghistory.forwarding.queue import Queue
from thinghistory.server import housekeeping
from thinghistory.server.listening import bind
from thinghistory.server.log_limit import MOST_ALIKE, PERIOD, LogLimit
from thinghistory.server.routes import store_limit
from thinghistory.store import HistoryStore

AGGREGATOR = {
    "aggregators": [{"name": "up", "entity-id": 1, "data-type": "json", "completion-timeout": "1h"}]
}


def refuse(*_, **__):
    raise StorageError("no space left")


@pytest.mark.parametrize("left", [b"", bytes(44)])
def test_a_token_that_a_power_cut_took_is_made_anew(tmp_path, left):
    (tmp_path / "token").write_bytes(left)
    with serving(tmp_path) as served:
        assert (tmp_path / "token").read_text().strip() == served.token
        assert served.client.get("/api/things").status_code == 200


def test_the_system_looks_for_clients_that_have_vanished():
    with (
        bind("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as connection,
    ):
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


def test_a_device_that_keeps_speaking_tls_does_not_flood_the_log(tmp_path):
    with Process(tmp_path / "data") as service:
        for _ in range(3 * MOST_ALIKE):
            with socket.create_connection(("127.0.0.1", service.port), timeout=30) as connection:
                connection.sendall(b"\x16\x03\x01")
                connection.recv(1000)
    lines = service.log.read_text().splitlines()
    assert (len(lines), "left out" in lines[-1]) == (MOST_ALIKE, True)


def test_the_log_limit_spares_other_lines_traces_and_the_next_hour():
    now = 0
    limit = LogLimit(lambda: now)

    def passing(text, name="thinghistory"):
        records = (logging.makeLogRecord({"name": name, "msg": text, "args": (n,)}) for n in range(100))
        return sum(map(limit.filter, records))

    assert [passing("lost %d"), passing("lost %d"), passing("found %d")] == [MOST_ALIKE, 0, MOST_ALIKE]
    assert passing("traces %d", "thinghistory.playback") == 100
    now = PERIOD
    assert passing("lost %d") == MOST_ALIKE


def test_a_disk_that_refuses_messages_shows_until_it_takes_one(tmp_path, monkeypatch):
    def outcome():
        sent = served.client.post("/api/aggregators?id=1", content="1").status_code
        return sent, served.client.get("/health").status_code, served.service.status()["trouble"]

    with serving(tmp_path, AGGREGATOR) as served:
        with monkeypatch.context() as patch:
            patch.setattr(Queue, "put", refuse)
            assert outcome() == (503, 503, "no space left")
        assert outcome() == (202, 200, None)


def test_damage_to_a_queue_shows(tmp_path):
    with serving(tmp_path, AGGREGATOR) as served:
        for number in range(1000):
            served.service.forwarding.aggregator("up").queue.put_aside(b"%d" % number, "no")
    [path] = (tmp_path / "queues").glob("backlog-*")
    path.write_bytes(bytes(path.stat().st_size))
    with serving(tmp_path, AGGREGATOR) as served:
        served.client.get("/api/aggregators/up/set-aside")
        assert served.service.status()["damage"][0]["file"] == f"queues/{path.name}"
        assert "thinghistory_disk_damaged 1.0" in served.client.get("/metrics").text


def test_a_wrong_digest_that_a_late_store_refuses_holds_up_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(housekeeping, "LONGEST_WAIT", housekeeping.SHORTEST_WAIT)
    with monkeypatch.context() as down:
        down.setattr(HistoryStore, "register_digest", refuse)
        with serving(tmp_path, {"digests": [{"name": "wrong"}, DIGEST | {"frequency": 1}]}) as served:
            down.undo()
            eventually(lambda: any(each["finished"] for each in served.service.status()["digests"]))
            eventually(lambda: "digests[0]" in served.service.status()["store_error"])


def test_calls_to_a_store_that_hangs_hold_up_no_other_route_and_do_not_pile_up(tmp_path, monkeypatch):
    def log(_):
        return served.client.post("/rpc/history", json=request("log", BATCH | {"event": {}})).status_code

    back = threading.Event()
    monkeypatch.setattr(store_limit, "LONGEST_WAIT", 0.1)
    monkeypatch.setattr(HistoryStore, "log", lambda *_, **__: back.wait(60))
    with serving(tmp_path, AGGREGATOR) as served, ThreadPoolExecutor(50) as clients:
        answers = clients.map(log, range(50))
        try:
            eventually(lambda: served.service.answers[503] == 50 - store_limit.AT_ONCE)
            assert served.client.post("/api/aggregators?id=1", content="1").status_code == 202
        finally:
            back.set()
        assert [*answers, log(0)].count(204) == store_limit.AT_ONCE + 1
