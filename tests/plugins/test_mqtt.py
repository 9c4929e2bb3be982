import json
import os
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from tests.plugins.broker import Broker
from tests.server.helpers import Process, self_signed
from tests.waiting import eventually
from thinghistory import Recorder, StorageError, Thing
from thinghistory.plugins import Settings, Supervisor, load
from thinghistory.plugins.mqtt import unacknowledged

T0 = 1_714_557_600


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as running:
        yield running


@pytest.fixture
def recorder(tmp_path):
    with Recorder(tmp_path / "data") as opened:
        yield opened


@contextmanager
def intake(recorder, url, ready=True, **settings):
    supervisor = Supervisor(
        load("mqtt"), recorder, Settings({"url": url, "topics": "#"} | settings, name="mqtt")
    )
    supervisor.start()
    try:
        eventually(lambda: supervisor.plugin.status()["ready"] if ready else supervisor.status()["error"])
        yield supervisor
    finally:
        supervisor.stop()


def settle(broker, recorder):
    """Returns once all that was published before has been handled."""
    mark = recorder.thing("end").get("mark", 0) + 1
    broker.publish("end/mark", mark)
    eventually(lambda: recorder.thing("end").get("mark") == mark)


def history(recorder, thing, name):
    return [entry.values[name] for entry in recorder.read(thing) if name in entry.values]


def test_tasmota_zigbee2mqtt_and_shelly_need_no_code(broker, recorder):
    messages = {
        "tele/plug/SENSOR": {"Time": "2024-05-01T12:00:00", "ENERGY": {"Total": 3.185, "Power": [12, 0]}},
        "tele/plug/STATE": {"Time": "1970-01-01T00:00:09", "POWER": "ON"},
        "tele/plug/LWT": "Online",
        "zigbee2mqtt/Living room": {
            "temperature": 21.4,
            "contact": False,
            "update": {"state": "idle"},
            "last_seen": T0 * 1000,
        },
        "zigbee2mqtt/bridge/logging": {"level": "info"},
        "shellies/shelly1pm-A1/relay/0/power": "48.27",
        "shellies/shelly1pm-A1/relay/0": "on",
        "plus1pm/events/rpc": {
            "method": "NotifyStatus",
            "params": {"ts": T0 + 0.25, "switch:0": {"apower": 8.9}},
        },
        "camera/still": b"\xff\xd8",
        "cut/short": '{"x": ',
        "no/name": '{"": 1}',
    }
    settings = {"time-field": ["Time", "last_seen", "params/ts"], "timezone": "Europe/Berlin"}
    with intake(recorder, broker.url, exclude=["zigbee2mqtt/bridge/#"], **settings) as supervisor:
        for topic, payload in messages.items():
            broker.publish(topic, json.dumps(payload) if isinstance(payload, dict) else payload)
        settle(broker, recorder)
        status = supervisor.status()
    assert {name: recorder.thing(name).values for name in recorder.things() if name != "end"} == {
        "tele/plug/SENSOR": {"ENERGY/Total": 3.185, "ENERGY/Power/0": 12, "ENERGY/Power/1": 0},
        "tele/plug/STATE": {"Time": "1970-01-01T00:00:09", "POWER": "ON"},
        "tele/plug": {"LWT": "Online"},
        "zigbee2mqtt/Living room": {"temperature": 21.4, "contact": False, "update/state": "idle"},
        "shellies/shelly1pm-A1/relay/0": {"power": 48.27},
        "shellies/shelly1pm-A1/relay": {"0": "on"},
        "plus1pm/events/rpc": {"method": "NotifyStatus", "params/switch:0/apower": 8.9},
    }
    assert [entry.time.timestamp() for entry in recorder.read("*", end=T0 + 60)] == [T0, T0, T0 + 0.25]
    assert (status["state"], status["details"]["bad"], status["details"]["bad_times"]) == ("running", 3, 1)


def test_a_retained_message_counts_once(broker, recorder):
    broker.publish("a/early", 1, retain=True)
    broker.publish("a/overtaken", 1, retain=True)
    with intake(recorder, broker.url):
        broker.publish("a/live", 5, 5, retain=True)
        broker.publish("a/overtaken", 2)
        for name, later in ("once", [2]), ("often", range(2, 30)):
            broker.publish(f"a/{name}", 1, retain=True)
            broker.publish(f"a/{name}", *later)
        settle(broker, recorder)
    broker.publish("a/queued", 1, 2, retain=True)
    broker.publish("a/live", 6, retain=True, qos=0)
    broker.publish("a/missed", 7, retain=True, qos=0)
    for _ in range(2):
        with intake(recorder, broker.url):
            settle(broker, recorder)
    expected = {"early": [1], "overtaken": [1, 2], "live": [5, 5, 6], "queued": [1, 2], "missed": [7]}
    expected |= {"once": [1, 2], "often": list(range(1, 30))}
    assert {name: history(recorder, "a", name) for name in expected} == expected


@pytest.mark.parametrize("forgetful", [False, True])
def test_intake_goes_on_after_the_broker_restarts(broker, recorder, forgetful):
    with intake(recorder, broker.url) as supervisor:
        broker.publish("a/x", 1, retain=True)
        settle(broker, recorder)
        broker.stop()
        eventually(lambda: supervisor.status()["state"] == "failing")
        if forgetful:
            (broker.directory / "mosquitto.db").unlink()
        broker.start()
        eventually(lambda: supervisor.status()["state"] == "running")
        broker.publish("a/x", 2)
        settle(broker, recorder)
    assert history(recorder, "a", "x") == [1, 2]


def test_what_is_held_when_the_broker_restarts_counts_once(broker, recorder, monkeypatch):
    monkeypatch.setattr(unacknowledged, "LONGEST_WAIT", 60)
    with intake(recorder, broker.url) as supervisor:
        broker.publish("a/x", 1, 1, 2)
        settle(broker, recorder)
        broker.stop()
        broker.start()
        broker.publish("a/x", 2)
        settle(broker, recorder)
        assert supervisor.status()["details"]["repeats"] == 4
    assert history(recorder, "a", "x") == [1, 1, 2, 2]


def test_a_broker_with_one_message_in_flight_is_not_kept_waiting(tmp_path, recorder):
    with Broker(tmp_path, "allow_anonymous true\nmax_inflight_messages 1") as broker:
        with intake(recorder, broker.url):
            broker.publish("a/x", *range(100))
            settle(broker, recorder)
        assert history(recorder, "a", "x") == list(range(100))


def test_a_message_that_the_disk_refuses_is_not_acknowledged(broker, recorder, monkeypatch):
    def full(*_, **__):
        raise StorageError("no space left")

    with intake(recorder, broker.url) as supervisor:
        with monkeypatch.context() as patch:
            patch.setattr(Thing, "update", full)
            broker.publish("a/x", 1, 2, 3)
            eventually(lambda: supervisor.status()["error"] == "no space left")
        settle(broker, recorder)
    assert history(recorder, "a", "x") == [1, 2, 3]


def test_it_connects_while_the_service_has_a_thousand_connections(broker, recorder):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    broker.publish("a/x", 1, retain=True)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1024):
            stack.enter_context(open(os.devnull))
        with intake(recorder, broker.url):
            eventually(lambda: recorder.thing("a").get("x") == 1)


def test_a_topic_that_leaves_the_config_is_unsubscribed(broker, recorder):
    with intake(recorder, broker.url, topics=["old/#", "end/#"]):
        pass
    with intake(recorder, broker.url, topics=["new/#", "end/#"]):
        broker.publish("old/x", 1)
        broker.publish("new/x", 1)
        settle(broker, recorder)
    assert recorder.things() == ["end", "new"]


def test_passwords(tmp_path, recorder, caplog):
    subprocess.run(["mosquitto_passwd", "-b", "-c", tmp_path / "passwords", "me", "p@ss/word"], check=True)
    with Broker(tmp_path, f"password_file {tmp_path / 'passwords'}") as broker:
        with intake(recorder, broker.url.replace("//", "//me:hunter22@"), ready=False) as supervisor:
            status = eventually(lambda: (found := supervisor.status())["error"] and found)
        assert "refuses the connection: Not authorized" in status["error"]
        assert "hunter22" not in str(status) + caplog.text
        with intake(recorder, broker.url.replace("//", "//me:p%40ss%2Fword@")) as supervisor:
            assert supervisor.status()["state"] == "running"


def test_tls_checks_the_brokers_certificate(tmp_path, recorder):
    tls = self_signed(tmp_path)
    with Broker(
        tmp_path, "allow_anonymous true\ncertfile {certificate}\nkeyfile {key}".format(**tls)
    ) as broker:
        url = broker.url.replace("mqtt:", "mqtts:")
        with intake(recorder, url, ready=False) as supervisor:
            assert "certificate verify failed" in supervisor.status()["error"]
        with intake(recorder, url, ca_file=tls["certificate"]) as supervisor:
            assert supervisor.status()["state"] == "running"


def test_nothing_is_lost_when_the_service_is_killed(broker, tmp_path):
    config = {"plugins": [{"use": "mqtt", "url": broker.url, "topics": ["a/#"]}]}

    def latest():
        things = service.client.get("/api/things").json()["things"]
        return things[0]["values"]["n"] if things else -1

    with Process(tmp_path / "data", config) as service, ThreadPoolExecutor() as pool:
        eventually(lambda: list((tmp_path / "data").glob("plugins/*.json")))
        for first in range(0, 200, 20):  # rounds of acknowledgements, which show how the broker counts
            broker.publish("a/n", *range(first, first + 20))
            eventually(lambda last=first + 19: latest() == last)
        publishing = pool.submit(broker.publish, "a/n", *range(200, 4000))
        eventually(lambda: latest() > 300)
        service.kill()
        publishing.result()
        broker.publish("a/n", 4000)
        service.start()
        eventually(lambda: latest() == 4000)
    with Recorder(tmp_path / "data") as recorder:
        found = history(recorder, "a", "n")
    assert list(dict.fromkeys(found)) == list(range(4001))
    assert len(found) <= 4001 + 1  # the kill may fall between a message's record and its receipt
