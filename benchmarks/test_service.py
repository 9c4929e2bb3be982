"""The service, as a process on loopback: intake beside InfluxDB and a bare MQTT client, and its delays.

Like InfluxDB with its default settings, it syncs each write before it answers.
"""

import os
import selectors
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import numpy as np
import orjson
import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from tests.plugins.broker import Broker
from tests.server.helpers import Process, free_port
from tests.waiting import eventually
from thinghistory import Recorder, Rows
from thinghistory.plugins import Settings, load

T0 = 1_714_557_600
ROUNDS = 3


def send(port, path, bodies, token="", clients=1):
    def post(share):
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            for body in share:
                connection.request("POST", path, body, {"Authorization": f"Token {token}"} if token else {})
                answer = connection.getresponse()
                assert (answer.read(), answer.status) == (b"", 204)

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(post, [bodies[n::clients] for n in range(clients)]))


def send_bare(port, path, bodies, token="", clients=1):
    """`send` with next to no work in the client. `http.client` takes as long a request as InfluxDB does."""
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\n" + (f"Authorization: Token {token}\r\n" if token else "")
    requests = [b"%bContent-Length: %d\r\n\r\n%b" % (head.encode(), len(body), body) for body in bodies]
    unsent, answered = iter(requests), 0
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(clients):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(connection, selectors.EVENT_READ)
            connection.sendall(next(unsent))
        while answered < len(requests):
            for ready, _ in selector.select():
                answer, answered = ready.fileobj.recv(4096), answered + 1
                assert answer.startswith(b"HTTP/1.1 204") and answer.endswith(b"\r\n\r\n")
                ready.fileobj.sendall(next(unsent, b""))


class Influx:
    def __init__(self, port):
        self.port = port

    def query(self, text):
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection, suppress(ConnectionError):
            form = {"Content-Type": "application/x-www-form-urlencoded"}
            connection.request("POST", "/query?db=bench", f"q={text}", form)
            return orjson.loads(connection.getresponse().read())["results"][0]

    def totals(self):
        return self.query("SELECT count(p0), sum(p0) FROM plant")["series"][0]["values"][0][1:]


@pytest.fixture
def influx(tmp_path):
    if not shutil.which("influxd"):
        pytest.skip("InfluxDB is not installed")
    server = Influx(free_port())
    settings = {f"{name}_DIR": str(tmp_path / name) for name in ("META", "DATA", "DATA_WAL")} | {
        "BIND_ADDRESS": f"127.0.0.1:{free_port()}",
        "HTTP_BIND_ADDRESS": f"127.0.0.1:{server.port}",
        "HTTP_LOG_ENABLED": "false",
        "MONITOR_STORE_ENABLED": "false",
        "REPORTING_DISABLED": "true",
    }
    env = os.environ | {f"INFLUXDB_{name}": value for name, value in settings.items()}
    command = ["influxd", "-config", os.devnull]
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: server.query("CREATE DATABASE bench"))
            yield server
        finally:
            process.kill()


@pytest.fixture
def service(tmp_path):
    with Process(tmp_path / "data") as running:
        yield running


def totals(service):
    entries = service.client.get("/api/history?properties=p0&compute=n,sum").json()["entries"]
    return [sum(entry["values"][key] for entry in entries) for key in ("p0.N", "p0.Sum")]


def requests_of(spell, things, properties, size, count):
    """For each round, `count` bodies of `size` updates. Each thing reports 100 times a second."""
    steps = np.random.default_rng(1).normal(0, 0.1, (ROUNDS * count * size, properties))
    names = [f"p{number}" for number in range(properties)]
    updates = [
        (f"plant,unit=u{n % things}", dict(zip(names, row, strict=True)), T0 * 1000 + n // things * 10)
        for n, row in enumerate((50 + steps.cumsum(0)).round(2).tolist())
    ]
    bodies = [spell(updates[at : at + size]) for at in range(0, len(updates), size)]
    return iter([bodies[at : at + count] for at in range(0, len(bodies), count)])


def as_lines(updates):
    fields = ((thing, ",".join(f"{k}={v}" for k, v in values.items()), ms) for thing, values, ms in updates)
    return "".join(f"{thing} {text} {ms}000000\n" for thing, text, ms in fields).encode()


def as_json(updates):
    objects = [{"thing": thing, "values": values, "at": ms / 1000} for thing, values, ms in updates]
    return orjson.dumps(objects if len(objects) > 1 else objects[0])


@pytest.mark.parametrize(
    ("kind", "things", "properties", "size", "count", "clients", "target"),
    [
        ("line protocol", 10, 10, 5000, 30, 1, "1x, then 2x"),
        ("line protocol", 10, 10, 5000, 30, 4, "1x"),
        ("line protocol", 1000, 1, 5000, 60, 1, ""),
        ("line protocol", 10, 10, 1, 1000, 8, ""),
        ("line protocol", 10, 10, 1, 2000, 64, ""),
        ("line protocol", 10, 10, 5, 1000, 8, ""),
        ("JSON", 10, 10, 5000, 20, 1, ""),
        ("JSON", 10, 10, 1, 1000, 8, ""),
    ],
)
def test_intake(race, service, influx, kind, things, properties, size, count, clients, target):
    spell, path = (as_json, "/api/updates") if kind == "JSON" else (as_lines, "/api/v2/write")
    ours, theirs = (requests_of(each, things, properties, size, count) for each in (spell, as_lines))
    post = send_bare if size < 10 else send
    race(
        f"{kind} over HTTP: {things:,} things of {properties}, {size:,} a request, {clients} at once",
        lambda: post(service.port, path, next(ours), service.token, clients),
        {"InfluxDB (lines)": lambda: post(influx.port, "/write?db=bench", next(theirs), clients=clients)},
        count=count * size * properties,
        target=target,
        rounds=ROUNDS,
    )
    assert totals(service) == pytest.approx(influx.totals(), rel=1e-9)


def milliseconds(seconds):
    return "median {:.1f} ms, p99 {:.1f} ms".format(*np.percentile(seconds, [50, 99]) * 1000)


def test_a_closed_window_reaches_a_waiting_poll(service, report):
    """A write that ends a window closes it one cooldown later. The delay includes that write and its sync."""
    cooldown, delays = 0.02, []
    parameters = {"sampling_window": "1h", "cooldown_period": cooldown, "compute": ["avg"]}
    service.client.put("/api/consumers/c", json={"things": "*", "parameters": parameters})
    headers = {"Authorization": f"Bearer {service.token}"}
    writer, poller = (HTTPConnection("127.0.0.1", service.port) for _ in range(2))
    for hour in range(301):
        if hour:
            poller.request("GET", f"/api/consumers/c/history?after={hour - 1}&timeout=10", headers=headers)
        time.sleep(0.005)
        began = time.perf_counter()
        writer.request("POST", "/api/updates", as_json([("a", {"x": 1.0}, hour * 3_600_000)]), headers)
        writer.getresponse().read()
        if hour:
            assert orjson.loads(poller.getresponse().read())["entries"][0]["sequence"] == hour
            delays.append(time.perf_counter() - began - cooldown)
    report("window closed to a waiting HTTP poll's return", milliseconds(delays), "p99 20 ms")


def test_writes_beside_long_reads(service, report):
    for bodies in requests_of(as_lines, 10, 10, 5000, 20):
        send(service.port, "/write", bodies, service.token)
    queries = ["format=csv", "limit=100000", "sampling_window=1s&compute=avg,std,time_avg"]
    waits = []
    with ThreadPoolExecutor() as pool:
        reads = [pool.submit(service.client.get, f"/api/history?{query}") for query in queries]
        while not all(read.done() for read in reads):
            began = time.perf_counter()
            send(service.port, "/api/updates", [b'{"thing": "a", "values": {"x": 1}}'], service.token)
            waits.append(time.perf_counter() - began)
    assert [read.result().status_code for read in reads] == [200] * 3
    report("an HTTP write beside three reads of 3M samples", milliseconds(waits))


READS = {
    "the page's list of things": "/api/things?limit=100",
    "all things' current values": "/api/things",
    "the status": "/api/status",
    "the history as JSON": "/api/history?limit=100000",
    "the history as CSV": "/api/history?format=csv",
    "the history in windows": "/api/history?sampling_window=1m&compute=avg,min,max,n",
    "a poll of every update": "/api/consumers/all/history?max_count=0",
}


def read_times(directory, count):
    """With `count` things of 10 properties and 10 updates, and a consumer for each tenth thing."""
    names, rows = [f"plant/u{number}" for number in range(count)], np.arange(10 * count)
    with Recorder(directory) as recorder:
        for token, things in [("all", "*"), *zip(names[::10], names[::10], strict=True)]:
            recorder.register(things, token=token)
        recorder.extend(Rows(names, T0 + rows // count, {f"p{n}": rows / 4 for n in range(10)}, rows % count))
    with Process(directory) as service:
        return {
            work: min(service.client.get(path).raise_for_status().elapsed.total_seconds() for _ in range(5))
            for work, path in READS.items()
        }


def test_reads_of_ten_times_the_things(report, tmp_path):
    few, many = (read_times(tmp_path / str(count), count) for count in (1000, 10_000))
    for work in READS:
        measured = f"{many[work] * 1000:.0f} ms, **{many[work] / few[work]:.1f}** times that for 1,000"
        report(f"over HTTP, with 10,000 things: {work}", measured, "12")


def test_too_many_properties_are_refused_quickly(service, report):
    values = {f"p{number}": 1 for number in range(1_000_001)}
    bodies = [
        ("/api/updates", orjson.dumps({"thing": "a", "values": values})),
        ("/api/updates", orjson.dumps([{"thing": "a", "values": values}])),
        ("/write", as_lines([("a", values, 1)])),
    ]
    answers = [service.client.post(path, content=body) for path, body in bodies]
    assert all("1,000,000 properties at most" in answer.text for answer in answers)
    seconds = max(answer.elapsed.total_seconds() for answer in answers)
    report("refusing a request with 1,000,001 properties", f"{seconds:.1f} s at most")


def test_mqtt(report, tmp_path):
    """Each drains the same backlog from its own session. The peer parses the JSON and keeps nothing."""
    count, stop, taken = 20_000, threading.Event(), []
    payloads = [orjson.dumps({f"p{each}": n / 4 + each for each in range(10)}) for n in range(count)]
    with Broker(tmp_path) as broker, Recorder(tmp_path / "data") as recorder, ThreadPoolExecutor() as pool:
        plugin = load("mqtt")(recorder, Settings({"url": broker.url, "topics": "plant/#"}))

        def run_until(done):
            stop.clear()
            began, running = time.perf_counter(), pool.submit(plugin.run, stop)
            eventually(lambda: done(plugin.status()), 120)
            took = time.perf_counter() - began
            stop.set()
            running.result()
            return took

        run_until(lambda status: status["ready"])
        peer = Client(CallbackAPIVersion.VERSION2, "peer", clean_session=False)
        peer.on_message = lambda _, __, message: taken.append(orjson.loads(message.payload)["p0"])
        peer.connect("127.0.0.1", broker.port)
        peer.subscribe("plant/#", 1)
        for _ in range(3):
            peer.loop(0.1)
        peer.disconnect()
        broker.publish("plant/a", *payloads)

        ours, began = run_until(lambda status: status["messages"] == count), time.perf_counter()
        peer.connect("127.0.0.1", broker.port)
        while len(taken) < count:
            assert not peer.loop(1)
        theirs = time.perf_counter() - began
        assert recorder.read("plant/a").to_numpy()["p0"].tolist() == taken
    measured = f"**{theirs / ours:.2f}x**: {count / ours:,.0f} messages/s; bare paho {count / theirs:,.0f}"
    report("MQTT at QoS 1, 10 properties a message", measured)
