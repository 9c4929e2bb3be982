"""The recorder in memory: beside its peers, at scale, and in awkward shapes."""

import pickle
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import attrs
import duckdb
import numpy as np
import polars as pl
import pytest

from benchmarks import workloads
from benchmarks.conftest import SelfTimed, best_of
from benchmarks.workloads import (
    PROPERTIES,
    STANDARD,
    as_windows,
    assert_same_windows,
    record_samples,
    record_updates,
)
from thinghistory import HistoryParameters, Recorder

BYTEWAX = Path(__file__).parents[1] / ".venv-bytewax/bin/python"


def in_memory(record, *arguments):
    with Recorder() as recorder:
        return record(recorder, *arguments)


@pytest.mark.skipif(
    not BYTEWAX.exists(), reason="Bytewax needs Python 3.11 or 3.12, and `make bench` found none"
)
@pytest.mark.parametrize(
    ("call", "work", "target"),
    [("set", "`set`, in memory", "5x"), ("update", "`update`, 10 properties a call", "2x")],
)
def test_beside_bytewax(race, call, work, target):
    stream = workloads.samples(100) if call == "set" else workloads.updates(300)

    def bytewax(rounds):
        command = [BYTEWAX, Path(__file__).with_name("bytewax_peer.py")]
        return pickle.loads(subprocess.check_output(command, input=pickle.dumps((call, stream, rounds))))

    ours, [theirs] = race(
        work,
        lambda: in_memory(record_samples if call == "set" else record_updates, stream),
        {"Bytewax": SelfTimed(bytewax)},
        count=len(stream) * (1 if call == "set" else 10),
        target=target,
    )
    assert_same_windows(as_windows(ours), theirs)


def extend(recorder, times, data):
    consumer = recorder.register("*", STANDARD)
    for thing, columns in data.items():
        recorder.thing(thing).extend(times, columns)
    recorder.close_windows()
    return consumer.get_thing_history(0).to_numpy()


def test_extend(race):
    """Each peer has the samples in its own form beforehand. In-memory is Polars' faster engine here."""
    seconds, data = workloads.columns(1000)
    times = np.rint(seconds * 1000).astype("datetime64[ms]").astype("datetime64[ns]")
    frames = {thing: pl.DataFrame({"time": times, **own}).set_sorted("time") for thing, own in data.items()}
    whole = pl.concat(
        frame.with_columns(thing=pl.lit(thing, pl.Enum(list(data)))) for thing, frame in frames.items()
    )
    database = duckdb.connect()
    database.from_arrow(whole.to_arrow()).create("samples")
    keys = {".Avg": "mean", ".Min": "min", ".Max": "max", ".N": "count", "": "last"}

    def polars():
        results = [getattr(pl.col(PROPERTIES), how)().name.suffix(suffix) for suffix, how in keys.items()]
        windows = [
            frame.lazy().group_by_dynamic("time", every="1s").agg(results).with_columns(thing=pl.lit(thing))
            for thing, frame in frames.items()
        ]
        return {column.name: column.to_numpy() for column in pl.concat(windows).collect(engine="in-memory")}

    def duck():
        results = ", ".join(
            f'{how}({name}) AS "{name}{end}"' for name in PROPERTIES for end, how in keys.items()
        )
        query = f"SELECT thing, date_trunc('second', time) AS time, {results} FROM samples GROUP BY 1, 2"
        return database.execute(query).fetchnumpy()

    ours, theirs = race(
        "`extend`, 10M samples",
        lambda: in_memory(extend, times, data),
        {"Polars": polars, "DuckDB": duck},
        count=10**7,
        target="2x",
        rounds=7,
    )
    assert_same_windows(as_windows(ours), as_windows(theirs[0]))
    # On two threads DuckDB's `last` is any row of its group. The exact `max_by` takes three times as long.
    assert_same_windows(
        *({key: row[:4] for key, row in as_windows(each).items()} for each in (ours, theirs[1]))
    )


FLEET = """
import re, sys, time
from benchmarks import workloads
from thinghistory import HistoryParameters, Recorder

minutes = HistoryParameters(sampling_window="1m", compute=["avg", "min", "max", "n"])
messages = [values for _, values, _ in workloads.updates(12)]
began = time.perf_counter()
with Recorder() as recorder:
    names = [f"thing/{number}" for number in range(10_000)]
    patterns = names if sys.argv[1] == "each" else ["thing/*"]
    consumers = [recorder.register(each, minutes) for each in patterns]
    things = list(map(recorder.thing, names))
    for second in range(180):
        at = workloads.START + 40.0 + second
        for thing, values in zip(things, messages[10 * second :]):  # each follows a random walk
            thing.update(values, at)
    recorder.close_windows()
    batches = [consumer.get_thing_history(0) for consumer in consumers]
    counted = int(type(batches[0]).concat(batches).to_numpy()["p9.N"].sum()) * 10
peak = re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]
print(counted, time.perf_counter() - began, int(peak) / 1024)
"""


@pytest.mark.parametrize(("how", "work"), [("glob", "one glob"), ("each", "10,000 registrations")])
def test_ten_thousand_things(report, how, work):
    stream = workloads.updates(300)
    standard, _ = best_of(3, lambda: in_memory(record_updates, stream))
    runs = [subprocess.check_output([sys.executable, "-c", FLEET, how], text=True).split() for _ in range(2)]
    counted, seconds, megabytes = min(([float(each) for each in run] for run in runs), key=lambda run: run[1])
    assert counted == 18_000_000
    ratio = counted / seconds / (10 * len(stream) / standard)
    report(
        f"10,000 things for 3 minutes, by {work}",
        f"**{ratio:.2f}** of our `update` rate; {megabytes:.0f} MB",
        "0.5; 300 MB",
    )


def shuffled(stream):
    return random.Random(1).sample(stream, len(stream))


def late(stream):
    choose = random.Random(1).random
    return [
        update
        for _, update in sorted(
            ((update[2] + 30 * (choose() < 0.1), update) for update in stream), key=lambda pair: pair[0]
        )
    ]


def jittered(stream):
    jitter = random.Random(1).uniform
    return [(thing, values, at + jitter(0, 0.03)) for thing, values, at in stream]


def mixed(stream):
    return [
        (thing, values | {"p1": 7, "p2": True, "p3": None if row % 50 else 1.5}, at)
        for row, (thing, values, at) in enumerate(stream)
    ]


def text(stream):
    return [(thing, values | {"p1": "running"}, at) for thing, values, at in stream]


def fifty_consumers(recorder, stream):
    for _ in range(49):
        recorder.register("*", STANDARD)
    return record_updates(recorder, stream)


def four_threads(recorder, stream):
    def write(part):
        things = {f"thing/{number}": recorder.thing(f"thing/{number}") for number in range(10)}
        for thing, values, at in part:
            things[thing].update(values, at)

    consumer = recorder.register("*", STANDARD)
    threads = [threading.Thread(target=write, args=[stream[first::4]]) for first in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    recorder.close_windows()
    return consumer.get_thing_history(0).to_numpy()


def nine_aggregates(recorder, stream):
    compute = [*STANDARD.compute, "sum", "std", "first", "time_avg", "increase"]
    return record_updates(recorder, stream, attrs.evolve(STANDARD, compute=compute))


@pytest.mark.parametrize(
    ("work", "reshape", "record", "target"),
    [
        ("also sum, std, first, time_avg and increase", list, nine_aggregates, "0.5"),
        ("shuffled", shuffled, record_updates, ""),
        ("10% late by 30 s", late, record_updates, ""),
        ("jittered times", jittered, record_updates, ""),
        ("mixed types", mixed, record_updates, ""),
        ("a text value", text, record_updates, ""),
        ("50 consumers", list, fifty_consumers, ""),
        ("4 writing threads", list, four_threads, ""),
    ],
)
def test_awkward_shapes(report, work, reshape, record, target):
    stream = workloads.updates(200)
    awkward = reshape(stream)
    standard, _ = best_of(3, lambda: in_memory(record_updates, stream))
    seconds, table = best_of(3, lambda: in_memory(record, awkward))
    assert sum(
        dict(zip(zip(table["thing"], table["time"], strict=True), table["p0.N"], strict=True)).values()
    ) == len(stream)
    report(f"`update`: {work}", f"**{standard / seconds:.2f}** of the standard rate", target)


@pytest.mark.parametrize("call", ["set", "update", "extend"])
def test_ten_times_the_input(report, call):
    makers = {"set": workloads.samples, "update": workloads.updates}
    record = {"set": record_samples, "update": record_updates, "extend": extend}[call]
    times = []
    for seconds in {"set": (20, 200), "update": (60, 600), "extend": (200, 2000)}[call]:
        arguments = [makers[call](seconds)] if call in makers else workloads.columns(seconds)
        took, table = best_of(3, lambda: in_memory(record, *arguments))  # noqa: B023
        assert table["p0.N"].sum() == seconds * 1000
        times.append(took)
    report(f"`{call}`: ten times the input", f"**{times[1] / times[0]:.1f}** times the time", "12")


def test_latency(report):
    """From the value that ends a window, with no cooldown, to the return of the poll that waits for it."""
    with Recorder() as recorder:
        consumer = recorder.register("a", HistoryParameters(sampling_window="1h", cooldown_period=0))
        sent = []

        def write():
            for hour in range(301):
                time.sleep(0.02)
                sent.append(time.perf_counter())
                recorder.thing("a").set("x", 1.0, hour * 3600.0)

        threading.Thread(target=write).start()
        delays = []
        for hour in range(300):
            [entry] = consumer.get_thing_history(1, min_count=1, timeout=5, clear=True)
            delays.append(time.perf_counter() - sent[hour + 1])
            assert entry.time_ns == hour * 3600 * 10**9
    report("a window's end to a waiting poll, p99", f"**{np.percentile(delays, 99) * 1000:.1f} ms**", "20 ms")


@pytest.mark.parametrize("statement", ["import thinghistory", "from thinghistory import Recorder"])
def test_import(report, statement):
    ours, numpy = (
        best_of(7, lambda code=code: subprocess.check_call([sys.executable, "-c", code]))[0]
        for code in (statement, "import numpy")
    )
    report(f"`{statement}`", f"**{ours / numpy:.2f}** times the time of `import numpy`", "2")
