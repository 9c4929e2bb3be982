"""The recorder with a directory: its speed beside SQLite and persist-queue, its size, and its writes."""

import itertools
import shutil
import sqlite3
import time

import numpy as np
import persistqueue
import psutil
import pytest

from benchmarks import workloads
from benchmarks.conftest import best_of
from benchmarks.workloads import START, as_windows, assert_same_windows, record_samples
from thinghistory import HistoryParameters, Recorder


@pytest.fixture
def fresh(tmp_path):
    numbers = itertools.count()
    yield lambda: tmp_path / str(next(numbers))
    shutil.rmtree(tmp_path)


def test_set(race, fresh):
    stream = workloads.samples(100)

    def ours():
        with Recorder(fresh()) as recorder:
            return record_samples(recorder, stream)

    def sqlite():
        database = sqlite3.connect(fresh(), isolation_level=None)
        database.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
            "CREATE TABLE samples (thing, name, value, time)"
        )
        for sample in stream:
            database.execute("INSERT INTO samples VALUES (?, ?, ?, ?)", sample)
        rows = database.execute(
            "SELECT w.*, value FROM (SELECT thing, name, CAST(time AS INT), avg(value), min(value),"
            " max(value), count(*), max(rowid) AS last FROM samples GROUP BY 1, 2, 3) w"
            " JOIN samples ON samples.rowid = last"
        ).fetchall()
        database.close()
        return {row[:3]: (*row[3:7], row[8]) for row in rows}

    table, [theirs] = race(
        "`set`, kill-safe", ours, {"SQLite": sqlite}, count=len(stream), target="15x", rounds=2
    )
    assert_same_windows(as_windows(table), theirs)


def test_queue(race, fresh):
    stream = workloads.updates(30)
    lots = [stream[first : first + 1000] for first in range(0, len(stream), 1000)]

    def ours():
        got = []
        with Recorder(fresh()) as recorder:
            consumer = recorder.register("*", token="queue")
            for lot in lots:
                for thing, values, at in lot:
                    recorder.thing(thing).update(values, at)
                got += [(entry.thing, entry.values) for entry in consumer.get_thing_history()]
                consumer.clear_history()
        return got

    def theirs():
        got, queue = [], persistqueue.SQLiteAckQueue(fresh())  # the one that delivers at least once
        queue._putter.execute("PRAGMA synchronous=NORMAL")
        for lot in lots:
            for update in lot:
                queue.put(update)
            items = [queue.get(raw=True) for _ in lot]
            got += [item["data"][:2] for item in items]
            for item in items:
                queue.ack(id=item["pqid"])
            queue.clear_acked_data(max_delete=0, keep_latest=0)
        queue.close()
        return got

    work = "`update`, poll as objects, clear; kill-safe"
    got, [expected] = race(
        work, ours, {"persist-queue": theirs}, count=len(stream), target="20x", unit="entries"
    )
    assert got == expected


@pytest.mark.parametrize(("kind", "target"), [("a two-decimal random walk", "0.8"), ("noise", "6.5")])
def test_size(report, fresh, kind, target):
    times, data = workloads.columns(500)
    if kind == "noise":
        normal = np.random.default_rng(1).normal
        data = {thing: {name: normal(20, 2, len(times)) for name in own} for thing, own in data.items()}
    with Recorder(directory := fresh()) as recorder:
        for thing, columns in data.items():
            recorder.thing(thing).extend(times, columns)
    size = sum(path.stat().st_size for path in directory.iterdir())
    with Recorder(directory, read_only=True) as recorder:
        stored = recorder.read("thing/3").to_numpy()
    assert all((stored[name] == column).all() for name, column in data["thing/3"].items())
    report(f"bytes a sample on disk: {kind}", f"**{size / 100 / len(times):.2f}**", target)


def test_reopening(report, fresh):
    """Ten things of ten properties, at ten samples a second."""
    times, data = workloads.columns(1000, rate=10)
    directory, done, figures, one = fresh(), 0, [], HistoryParameters(properties=["p4"])
    for millions in (10, 100):
        with Recorder(directory) as recorder:
            recorder.register("*", workloads.STANDARD, token="stalled")
            for lot in range(done, done := millions):
                for thing, columns in data.items():
                    recorder.thing(thing).extend(times + 1000 * lot, columns)
        began = time.perf_counter()
        with Recorder(directory) as recorder:
            opening = time.perf_counter() - began
            reading, hour = best_of(
                1, lambda: recorder.read("thing/7", one, start=START + 5000, end=START + 8600).to_numpy()
            )
        assert (hour["p4"] == np.tile(data["thing/7"]["p4"], 4)[:36_000]).all()
        figures.append(f"{millions}M: **{opening * 1000:.0f} ms**; **{reading * 1000:.0f} ms**")
    report("reopening; reading one property's hour", ". ".join(figures), "1 s; 50 ms")


def test_longest_set(report, fresh):
    stream, longest, clock = workloads.samples(50), 0.0, time.perf_counter
    with Recorder(fresh()) as recorder:
        consumer = recorder.register("*", workloads.STANDARD, token="stalled")
        things = {f"thing/{number}": recorder.thing(f"thing/{number}") for number in range(10)}
        for lap in range(10):
            for thing, name, value, at in stream:
                began = clock()
                things[thing].set(name, value, at + 50 * lap)
                longest = max(longest, clock() - began)
        recorder.close_windows()
        assert consumer.get_thing_history(0).to_numpy()["p0.N"].sum() == len(stream)
    report(
        "the longest of 5M `set`s at full speed, with a directory", f"**{longest * 1000:.0f} ms**", "50 ms"
    )


def test_bytes_written(report, fresh):
    """As the kernel counts them: whole pages, the file system's own journal aside."""
    process, seconds = psutil.Process(), 60
    with Recorder(fresh()) as recorder:
        minutes = HistoryParameters(sampling_window="1m", compute=["avg", "min", "max", "n"])
        consumer = recorder.register("*", minutes, token="cloud")
        for second, first in enumerate(range(0, 10 * (seconds + 2), 10)):
            if second == 2:
                before = process.io_counters().write_bytes
            for number in range(10):
                for name in workloads.PROPERTIES:
                    recorder.thing(f"thing/{number}").set(name, first / 7)
            consumer.get_thing_history(clear=True)
            time.sleep(1)
        written = process.io_counters().write_bytes - before
        assert recorder.status()["samples"] == 100 * (seconds + 2)
    report(
        "written a day for 100 properties at one sample a second",
        f"**{written * 86_400 / seconds / 1e6:,.0f} MB**",
    )
