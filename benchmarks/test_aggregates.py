"""Each aggregate, live and in `read`, and the memory that long windows and long silences take."""

import subprocess
import sys
import time

import attrs
import numpy as np
import polars as pl
import pytest

from benchmarks import workloads
from benchmarks.conftest import best_of
from benchmarks.workloads import STANDARD, START, record_updates
from thinghistory import HistoryParameters, ManualClock, Recorder, Rows

STATES = np.array(["RUNNING", "IDLE", "FAULT"], object)


def live(stream, parameters):
    with Recorder() as recorder:
        return record_updates(recorder, stream, parameters)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Ten things for 90 days at one report a minute, in a directory."""
    random, directory = np.random.default_rng(1), tmp_path_factory.mktemp("site")
    times = START + 60 * np.arange(90 * 1440)
    with Recorder(directory) as recorder:
        for number in range(10):
            columns = {
                "temp": np.round(20 + np.cumsum(random.normal(0, 0.05, len(times))), 2),
                "kwh": np.round(8000 + np.cumsum(0.02 * random.random(len(times))), 3),
                "state": STATES[np.cumsum(random.random(len(times)) < 0.02) % 3],
            }
            recorder.thing(f"thing/{number}").extend(times + number, columns)
    with Recorder(directory, read_only=True) as recorder:
        yield recorder


@pytest.mark.parametrize(
    ("aggregate", "name"),
    [
        *((each, "temp") for each in ("avg", "time_avg", "integral", "coverage", "p95", "angle_avg")),
        *(("increase", "kwh"), ("duration", "state"), ("starts", "state")),
    ],
)
def test_each_aggregate(report, site, aggregate, name):
    stream = workloads.updates(200)
    if name == "state":
        stream = [(thing, values | {"p1": STATES[int(at) % 3]}, at) for thing, values, at in stream]
    standard, _ = best_of(3, lambda: live(stream, STANDARD))
    seconds, table = best_of(3, lambda: live(stream, attrs.evolve(STANDARD, compute=[aggregate, "n"])))
    assert table["p0.N"].sum() == len(stream)
    hours = HistoryParameters(sampling_window="1h", compute=[aggregate, "n"], properties=[name])
    reading, table = best_of(3, lambda: site.read("*", hours).to_numpy())
    assert table[f"{name}.N"].sum() == 10 * 90 * 1440
    report(
        f"`{aggregate}`",
        f"live **{standard / seconds:.2f}** of the standard rate; `read` {reading * 1000:.0f} ms",
    )


def test_percentiles_beside_polars(race):
    seconds, data = workloads.columns(600, things=1)
    columns = data["thing/0"]
    frame = pl.DataFrame({"time": np.rint(seconds * 1000).astype("M8[ms]"), **columns}).set_sorted("time")
    parameters = HistoryParameters(sampling_window="10s", compute=["p95"])
    with Recorder() as recorder:
        recorder.thing("a").extend(seconds, columns)
        ours, [theirs] = race(
            "`read` of `p95`, 600,000 samples in memory",
            lambda: recorder.read("a", parameters).to_numpy(),
            {
                "Polars": lambda: frame.group_by_dynamic("time", every="10s").agg(
                    pl.all().quantile(0.95, "linear")
                )
            },
            count=10 * len(seconds),
            target="",
        )
    np.testing.assert_allclose(ours["p3.P95"], theirs["p3"])


PEAK = """
import re, sys, time
from thinghistory import HistoryParameters, Recorder

began = time.perf_counter()
with Recorder(sys.argv[1]) as recorder:
    {work}
peak = re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]
print(count, time.perf_counter() - began, int(peak) / 1024)
"""


def alone(work, directory):
    """The `count` that the work sets, its seconds, and its process's peak megabytes."""
    return map(
        float, subprocess.check_output([sys.executable, "-c", PEAK.format(work=work), directory]).split()
    )


@pytest.mark.parametrize("rate", [10, 40])
def test_a_months_percentile(report, tmp_path, rate):
    random, day = np.random.default_rng(1), np.arange(86_400 * rate) / rate
    with Recorder(tmp_path) as recorder:
        for start in 1_704_067_200 + 86_400 * np.arange(30):
            recorder.thing("a").extend(start + day, {"x": np.round(random.normal(50, 5, len(day)), 3)})
    month = "HistoryParameters(sampling_window='1mo', compute=['p95'])"
    p95, seconds, megabytes = alone(f"count = recorder.read('a', {month})[0].values['x.P95']", tmp_path)
    assert p95 == pytest.approx(50 + 5 * 1.645, abs=0.01)
    report(f"a month's `p95` at {rate} Hz", f"{seconds:.1f} s; **{megabytes:.0f} MB**", "flat memory")


@pytest.mark.parametrize("days", [1, 4])
def test_a_silent_fleet(report, tmp_path, days):
    then, names = time.time() - days * 86_400, [f"thing/{number}" for number in range(2000)]
    with Recorder(tmp_path, clock=ManualClock(then)) as recorder:
        recorder.register("*", HistoryParameters(sampling_window="1m", compute=["time_avg"]), token="t")
        recorder.extend(Rows(names, np.full(2000, then), {"a": np.ones(2000), "b": np.ones(2000)}))
    work = "recorder.close_windows(); count = recorder.consumer('t').status()['sequence']"
    count, seconds, megabytes = alone(work, tmp_path)
    assert count == pytest.approx(2000 * 1440 * days, rel=0.01)
    report(
        f"2,000 silent things catch up on {days * 1440:,} minutes",
        f"{count / seconds:,.0f} entries/s; **{megabytes:.0f} MB**",
        "flat memory",
    )
