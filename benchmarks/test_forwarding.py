"""Forwarding from a backlog over HTTP, and memory with a million queued or played messages."""

import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from tests.forwarding.helpers import START, Listener, config
from tests.server.helpers import free_port
from thinghistory import HistoryParameters, Recorder, Rows
from thinghistory.forwarding import Forwarder, Playback

SPAWN = multiprocessing.get_context("spawn")
THINGS = [f"plant/{number}" for number in range(100)]
SECONDS = {"sampling_window": "1s", "compute": ["avg", "min", "max", "n"]}


def count_entries(port, count, ready):
    def take(request):
        count.value += request.body.count(b'{"sequence":')
        listener.requests.clear()
        return 200

    listener = Listener(take, port)
    ready.set()
    time.sleep(3600)


@contextmanager
def counting_listener():
    """In a process of its own, as a real one would be."""
    port, count, ready = free_port(), SPAWN.Value("q"), SPAWN.Event()
    process = SPAWN.Process(target=count_entries, args=(port, count, ready))
    process.start()
    try:
        assert ready.wait(60)
        yield f"http://127.0.0.1:{port}/", count
    finally:
        process.kill()


def record_windows(recorder, count):
    random = np.random.default_rng(1)
    for first in range(0, count, 50_000):
        rows = np.arange(first, first + 50_000)
        columns = {"temp": random.normal(70, 5, len(rows)).round(2)}
        recorder.extend(Rows(THINGS, START + rows // len(THINGS), columns, rows % len(THINGS)))
        recorder.close_windows()


@pytest.mark.parametrize("size", [200, 5000])
def test_forwarding_a_backlog(tmp_path, report, size):
    entries = 500_000
    with Recorder(tmp_path) as recorder, counting_listener() as (url, count):
        recorder.register("*", HistoryParameters(**SECONDS), token="seconds")
        record_windows(recorder, entries)
        began = time.perf_counter()
        with Forwarder(
            recorder, [config(source="seconds", listener_url=url, completion_size=size)]
        ) as forwarder:
            forwarder.drain(200)
            rate = entries / (time.perf_counter() - began)
        assert count.value == entries
    report(f"forward a backlog as JSON over HTTP, {size:,} a batch", f"{rate:,.0f} entries/s", "100,000")


class Checker:
    """A listener that is down until told otherwise. It keeps the process's peak memory."""

    def __init__(self):
        self.up, self.count, self.peak = False, 0, 0

    def __call__(self, batch):
        if not self.up:
            raise ConnectionError("down")
        self.count += len(json.loads(batch.body))
        self.measure()

    def measure(self, *_):
        self.peak = max(self.peak, psutil.Process().memory_info().rss >> 20)


def queue_and_send(directory, count, play):
    checker = Checker()
    with Recorder(directory) as recorder, Forwarder(recorder, [config(listener=checker)]) as forwarder:
        began = time.perf_counter()
        if play:
            forwarder.play(Playback("cloud"), checker.measure)
        else:
            submit = forwarder.aggregator("cloud").submit
            for number in range(count):
                submit(f'{{"alarm": "door open", "door": {number}, "site": "north", "at": {START + number}}}')
                if number % 5000 == 0:
                    checker.measure()
        queued, checker.up = time.perf_counter(), True
        forwarder.drain(200)
    assert checker.count == count
    return checker.peak, count / (queued - began), count / (time.perf_counter() - queued)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("play", [False, True], ids=["submit", "play"])
def test_memory_stays_flat(tmp_path, report, play):
    results = []
    for count in 250_000, 1_000_000:
        if play:
            with Recorder(tmp_path / str(count)) as recorder:
                recorder.register("*", HistoryParameters(**SECONDS, maintain_history_store=True), token="m")
                record_windows(recorder, count)
                recorder.drain(200)
        with ProcessPoolExecutor(1, SPAWN) as process:
            results.append(process.submit(queue_and_send, tmp_path / str(count), count, play).result())
    (small, *_), (large, queueing, sending) = results
    report(
        f"{'play back' if play else 'submit'} 1M messages while the listener is down, then send them",
        f"peak {large} MB, and {small} MB for a quarter of them; {queueing:,.0f}/s in, {sending:,.0f}/s out",
        "flat memory",
    )
