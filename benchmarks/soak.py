"""Runs the service for a while, with kills, and checks all that it made against a tally of what was sent.

    python -m benchmarks.soak [MINUTES]

1,000 things report over MQTT and HTTP, some values late. Their windows go to a mirror with a digest, to a
listener, and to a consumer that nobody reads until the end. The broker and the listener are killed
throughout. The service is killed in the first third and at the end, and in between its memory, threads and
files must stay flat. The broker gets SIGTERM, since Mosquitto loses what it has acknowledged to a SIGKILL.
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from pathlib import Path

import httpx
from paho.mqtt.client import CallbackAPIVersion, Client

from benchmarks import soak_gauge
from tests.forwarding.helpers import Listener
from tests.plugins.broker import Broker
from tests.server.helpers import COMMAND, Process, client_for, free_port
from tests.waiting import eventually

THINGS = 1000
WINDOW = 10  # seconds
LATE = 0.02  # of the values, by up to a minute
TICK = 0.2
SETTLING_SECONDS = 120
LOOK_SECONDS = 4
MOST_SQLITE_MB = 28  # the caches of its writer and of five readers
ALLOWED_GROWTH = {  # for where in the cycle of checkpoints a stretch begins
    "other resident MB": 6,
    "other allocated MB": 2,
    "small objects": 10_000,
    "threads": 2,
    "files": 3,
}
KEYS_A_MINUTE = 2 * 60 / TICK  # the idempotency keys, which are kept for a day
KEY_COST = {"other resident MB": 0.000_04, "other allocated MB": 0.000_04}


def service_config(broker, listener_url):
    windows = {"sampling_window": WINDOW, "cooldown_period": 2, "compute": ["min", "max", "n", "sum"]}
    columns = [
        {"name": "thing", "type": "text", "operation": "label", "key": "labelb"},
        {"name": "n", "type": "float", "operation": "sumvalue", "key": "v.N"},
        {"name": "total", "type": "float", "operation": "sumvalue", "key": "v.Sum"},
    ]
    forward = {"data-type": "json", "completion-timeout": 1000, "completion-max-wait": 1000}
    return {
        "consumers": [
            {"token": "mirror", "things": "*", "parameters": windows | {"maintain_history_store": True}},
            {"token": "forwarded", "things": "*", "parameters": windows},
            {"token": "stalled", "things": "*", "parameters": windows},
        ],
        "plugins": [
            {"use": "mqtt", "url": broker.url, "topics": ["mqtt/#"], "time-field": "at"},
            {"use": "gauge"},
        ],
        "digests": [
            {
                "name": "totals",
                "filter": {"key": "labela", "EQ": "mirror"},
                "columns": columns,
                "frequency": 10,
            }
        ],
        "aggregators": [
            {"name": "windows", "entity-id": 1, "source": "forwarded", "listener-url": listener_url}
            | forward,
            {"name": "notes", "entity-id": 2, "listener-url": listener_url} | forward,
        ],
    }


def listen(port, path):
    """The listener's process. A batch is in the file before it is answered."""

    def keep(request):
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            database.execute("INSERT INTO batches VALUES (?, ?)", (request.key, request.body))
        listener.requests.clear()
        return 200

    listener = Listener(keep, port)
    threading.Event().wait()


class ListenerProcess:
    def __init__(self, folder):
        self.port, self._path = free_port(), folder / "listener.sqlite"
        with closing(sqlite3.connect(self._path)) as database:
            database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE batches (key, body)")
        self.start()

    def start(self):
        context = multiprocessing.get_context("spawn")
        self._process = context.Process(target=listen, args=(self.port, self._path), daemon=True)
        self._process.start()

    def kill(self):
        self._process.kill()
        self._process.join()

    def messages(self):
        """Without the batches that repeat a key."""
        bodies = {}
        with closing(sqlite3.connect(self._path, timeout=60)) as database:
            for key, body in database.execute("SELECT key, body FROM batches ORDER BY rowid"):
                assert bodies.setdefault(key, body) == body, f"the key {key} came with two contents"
        return [message for body in bodies.values() for message in json.loads(body)]


class Devices:
    """Each value is a serial number. `sent` has its thing and its time in milliseconds, and `resent` those
    that the broker may have had twice."""

    def __init__(self, service, broker, rate):
        self.sent, self.resent, self.notes = [], set(), 0
        self._rate, self._dice = rate, random.Random(1)
        self._http, self._posting = client_for(service.url, service.token), ThreadPoolExecutor(1)
        self._posts, self._published, self._acknowledged = [], [], 0
        self._mqtt = Client(CallbackAPIVersion.VERSION2, "devices", clean_session=False)
        self._mqtt.on_publish = self._count_acknowledgement
        self._mqtt.on_disconnect = self._note_those_in_flight
        self._mqtt.reconnect_delay_set(1, 1)
        self._mqtt.connect("127.0.0.1", broker.port)
        self._mqtt.loop_start()
        self._abandoned = False

    def run(self, stop):
        began = time.monotonic()
        while not stop.wait(TICK):
            updates = []
            while len(self.sent) < (time.monotonic() - began) * self._rate:
                thing, serial, at = self._next()
                if thing.startswith("http"):
                    updates.append({"thing": thing, "values": {"v": serial}, "at": at / 1000})
                else:
                    self._mqtt.publish(thing, json.dumps({"v": serial, "at": at}), qos=1)
                    self._published.append(serial)
            for path, body in ("/api/updates", updates), ("/api/aggregators?id=2", self.notes):
                self._posts.append(self._posting.submit(self._post, path, body, str(len(self._posts))))
            self.notes += 1

    def finish(self):
        for post in self._posts:
            post.result(SETTLING_SECONDS)
        eventually(lambda: self._acknowledged >= len(self._published), SETTLING_SECONDS)

    def close(self):
        self._abandoned = True
        self._mqtt.disconnect()
        self._mqtt.loop_stop()

    def _next(self):
        serial, delay = len(self.sent), self._dice.uniform(5, 60) if self._dice.random() < LATE else 0
        thing = f"{'mqtt' if serial % 2 else 'http'}/{serial % THINGS}"
        self.sent.append((thing, at := round((time.time() - delay) * 1000)))
        return thing, serial, at

    def _post(self, path, body, key):
        while not self._abandoned:
            with suppress(httpx.TransportError):
                answer = self._http.post(path, json=body, headers={"Idempotency-Key": key})
                if answer.status_code != 503:
                    answer.raise_for_status()
                    return
            time.sleep(TICK)

    def _count_acknowledgement(self, *_):
        self._acknowledged += 1

    def _note_those_in_flight(self, *_):
        self.resent.update(self._published[self._acknowledged :][: self._mqtt.max_inflight_messages])


def disturb(service, broker, listener, seconds):
    """Gives the kills, and what the service used over its last life, by minute."""
    dice, began, kills, usage = random.Random(2), time.monotonic(), Counter(), []
    victims = {
        "service": (service.kill, service.start),
        "broker": (broker.stop, broker.start),
        "listener": (listener.kill, listener.start),
    }
    gap = min(seconds / 12, 45)
    due = {name: dice.uniform(0.5, 1.5) * gap for name in victims}
    while (now := time.monotonic() - began) < seconds:
        name = min(due, key=due.get)
        if due[name] <= now:
            stop, start = victims[name]
            stop()
            time.sleep(dice.uniform(0, gap / 4))
            start()
            kills[name] += 1
            due[name] = time.monotonic() - began + dice.uniform(0.5, 1.5) * gap
            if name == "service":
                usage.clear()
                due[name] = due[name] if due[name] < seconds / 3 else seconds
        assert service.process.poll() is None, "the service has ended by itself"
        gauge = service.client.get("/api/status").json()["plugins"][1]["details"]
        usage.append(gauge | {"minute": (time.monotonic() - began) / 60})
        time.sleep(LOOK_SECONDS)
    return kills, usage


def growth_faults(usage):
    """Leaves a fifth for warming up, and compares the halves of the rest. Use rises until each checkpoint and
    then falls, so it is the lows that show what stays."""
    steady = usage[len(usage) // 5 :]
    halves = steady[: len(steady) // 2], steady[len(steady) // 2 :]
    minutes = halves[1][0]["minute"] - halves[0][0]["minute"]
    print(f"The lows of two successive stretches of {minutes:.1f} minutes:")
    for name, allowed in ALLOWED_GROWTH.items():
        before, after = (min(each[name] for each in half) for half in halves)
        allowed += KEY_COST.get(name, 0) * KEYS_A_MINUTE * minutes
        print(f"{name}: {before:,.1f} and {after:,.1f}, where {allowed:,.1f} more is allowed")
        if after > before + allowed:
            yield f"{name} grew from {before:,.1f} to {after:,.1f}"
    print(f"SQLite MB: {(caches := max(each['SQLite MB'] for each in usage)):.1f} at most")
    if caches > MOST_SQLITE_MB:
        yield f"SQLite took {caches:.1f} MB"


def recorded(client):
    """Each raw value in the available history, with its thing and time."""
    link = "/api/history"
    while link:
        page = client.get(link).raise_for_status().json()
        link = page["next"]
        for entry in page["entries"]:
            yield entry["values"]["v"], entry["thing"], round(seconds_of(entry["time"]) * 1000)


def seconds_of(text):
    return datetime.fromisoformat(text).timestamp()


def tally(sent, copies):
    """N, sum, min and max by thing and window. A kill may make one MQTT message count twice."""
    serials = defaultdict(list)
    for serial, (thing, at) in enumerate(sent):
        repeats = max(copies[serial], 1) if thing.startswith("mqtt") else 1
        serials[thing, at // 1000 // WINDOW * WINDOW] += [serial] * repeats
    return {key: (len(each), sum(each), min(each), max(each)) for key, each in serials.items()}


def windows_of(entries):
    """The newest entry for each window."""
    keys = "v.N", "v.Sum", "v.Min", "v.Max"
    return {(e["thing"], seconds_of(e["time"])): tuple(e["values"][key] for key in keys) for e in entries}


def polled(client, token):
    entries = []
    while page := client.get(f"/api/consumers/{token}/history?after={len(entries)}&max_count=0").json()[
        "entries"
    ]:
        entries += page
    return entries


def mirrored(directory):
    rows = defaultdict(dict)
    with closing(sqlite3.connect(f"file:{directory}/store.sqlite?mode=ro", uri=True)) as database:
        for thing, start, key, number in database.execute(
            "SELECT thing, time, key, number FROM thing_history"
        ):
            rows[thing, start][key] = number
        digest = {
            thing: rest for thing, *rest in database.execute("SELECT thing, n, total FROM dh_totals_vw")
        }
    entries = ({"thing": thing, "time": f"{start}Z", "values": each} for (thing, start), each in rows.items())
    return windows_of(entries), digest


def compare(service, listener, devices):
    """What was found beside what was expected, by name, and how many that came once were recorded twice."""
    raw = list(recorded(service.client))
    copies = Counter(serial for serial, *_ in raw)
    expected, totals = tally(devices.sent, copies), defaultdict(lambda: [0, 0])
    for (thing, _), (count, total, *_) in expected.items():
        totals[thing] = [totals[thing][0] + count, totals[thing][1] + total]
    messages, stalled = listener.messages(), polled(service.client, "stalled")
    forwarded = [each for each in messages if isinstance(each, dict)]
    mirror, digest = mirrored(service.directory)
    pairs = {
        "raw values": ({serial: tuple(rest) for serial, *rest in raw}, dict(enumerate(devices.sent))),
        "stalled consumer": (windows_of(stalled), expected),
        "mirror": (mirror, expected),
        "digest": (digest, totals),
        "forwarded windows": (windows_of(forwarded), expected),
        "forwarded order": in_order([each["sequence"] - 1 for each in forwarded], len(stalled)),
        "forwarded notes": in_order([each for each in messages if isinstance(each, int)], devices.notes),
    }
    return pairs, sum(count - 1 for serial, count in copies.items() if serial not in devices.resent)


def in_order(numbers, count):
    return dict(enumerate(numbers)), {number: number for number in range(count)}


def tally_faults(service, listener, devices, service_kills):
    deadline = time.monotonic() + SETTLING_SECONDS
    while True:
        time.sleep(2 * WINDOW)
        pairs, doubles = compare(service, listener, devices)
        if all(found == expected for found, expected in pairs.values()) or time.monotonic() > deadline:
            break
    print(f"{len(devices.sent):,} values, of which {doubles:,} were recorded twice")
    if doubles > service_kills:
        yield f"{doubles:,} values were recorded twice, in {service_kills} kills"
    for name, (found, expected) in pairs.items():
        wrong = sorted(key for key in {*found, *expected} if found.get(key) != expected.get(key))
        print(f"{name}: {len(expected):,} expected, {len(wrong):,} wrong")
        if wrong:
            yield f"{name}: {wrong[0]} is {found.get(wrong[0])}, not {expected.get(wrong[0])}"


def is_subscribed(service, broker):
    broker.publish("mqtt/probe", "{ a bad payload is counted, and records nothing")
    return service.client.get("/api/status").json()["plugins"][0]["details"]["bad"]


def soak(folder, seconds, rate):
    """The faults that it finds."""
    with ExitStack() as stack:
        broker, listener = stack.enter_context(Broker(folder)), ListenerProcess(folder)
        stack.callback(listener.kill)
        config = service_config(broker, f"http://127.0.0.1:{listener.port}/")
        soak_gauge.install(folder)
        path = os.pathsep.join(map(str, [folder, Path(__file__).parents[1]]))
        service = stack.enter_context(Process(folder / "data", config, {"PYTHONPATH": path}))
        eventually(lambda: is_subscribed(service, broker))
        devices, stop = stack.enter_context(closing(Devices(service, broker, rate))), threading.Event()
        with ThreadPoolExecutor(1) as thread:
            sending = thread.submit(devices.run, stop)
            try:
                kills, usage = disturb(service, broker, listener, seconds)
            finally:
                stop.set()
            sending.result()
        service.kill()
        service.start()
        devices.finish()
        kills["service"] += 1
        print("kills:", dict(kills))
        faults = [*growth_faults(usage), *tally_faults(service, listener, devices, kills["service"])]
        if status := service.stop():
            faults.append(f"the service stopped with the status {status}")
    if subprocess.run([*COMMAND, "verify", service.directory]).returncode:
        faults.append("the directory is damaged")
    return faults + ["the log has a traceback"] * ("Traceback" in service.log.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("minutes", type=float, nargs="?", default=20)
    parser.add_argument("--rate", type=float, default=250, help="values a second, from all things together")
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="thinghistory-soak-"))
    print(f"Soaking in {folder}", flush=True)
    if faults := soak(folder, arguments.minutes * 60, arguments.rate):
        sys.exit("\n".join(["The soak failed, and its directory is kept:", *faults]))
    shutil.rmtree(folder)
    print("The soak passed.")


if __name__ == "__main__":
    main()
