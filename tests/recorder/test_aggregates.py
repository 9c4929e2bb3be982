"""Percentiles, directions and states, beside numpy and pandas."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from tests.durability.ledger import checkpoint
from tests.recorder.helpers import minutes, polled, put, seen
from thinghistory import HistoryParameters, ManualClock, Recorder
from thinghistory.core.aggregates import percentile

PERCENTS = {"P0": 0, "P5": 5, "Median": 50, "P50": 50, "P95": 95, "P99.9": 99.9, "P100": 100}
SHAPES = {
    "normal": lambda random, n: random.normal(size=n),
    "few levels": lambda random, n: random.integers(-2, 3, n),
    "close": lambda random, n: 1 + random.integers(0, 1000, n) * 2.0**-52,
    "wide": lambda random, n: random.choice([-1, 1], n) * 10 ** random.uniform(-300, 300, n),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("at_once", [40, 10**6])
def test_percentiles_are_numpys_live_late_across_a_kill_and_read(
    tmp_path, clock, monkeypatch, shape, at_once
):
    monkeypatch.setattr(percentile, "_AT_ONCE", at_once)
    random, parameters = np.random.default_rng(1), minutes(*PERCENTS, "n")
    times = np.round(600 * random.random(1500) ** 4)
    numbers = SHAPES[shape](random, len(times))
    for rows in np.array_split(np.arange(len(times)), 3):
        with Recorder(tmp_path, clock=clock) as recorder:
            recorder.register("*", parameters, token="t")
            recorder.thing("a").extend(times[rows], {"x": numbers[rows], "text": ["on"] * len(rows)})
            put(recorder, (0, np.nan), (1, "unavailable"))
            clock.advance(30)
            recorder._engine.broken = True
    with Recorder(tmp_path, clock=clock) as recorder:
        recorder.close_windows()
        for batch in recorder.consumer("t").get_thing_history(), recorder.read("a", parameters):
            newest = {entry.time_ns // 10**9: entry.values for entry in batch}
            assert newest.keys() == set(times // 60 * 60)
            for start, values in newest.items():
                own = numbers[times // 60 * 60 == start]
                assert [values[f"x.{key}"] for key in PERCENTS] == np.percentile(
                    own, [*PERCENTS.values()]
                ).tolist()
                assert "text.Median" not in values


def test_a_percentile_is_absent_where_raw_values_are_gone():
    with Recorder(clock=ManualClock(0), history_limit=50_000) as recorder:
        consumer = recorder.register("a", minutes("median", "n"))
        put(recorder, (0, 1), (1, 2))
        recorder.thing("filler").extend(np.arange(10**4), {"y": np.zeros(10**4)})
        put(recorder, (2, 9), (60, 5))
        recorder.close_windows()
        second = (60, {"x": 5, "x.N": 1, "x.Median": 5})
        assert polled(consumer) == [(0, {"x": 9, "x.N": 3}), second]
        assert seen(recorder.read("a", consumer.parameters)) == [(0, {"x": 9, "x.N": 1}, "partial"), second]


def test_a_long_windows_percentile_takes_flat_memory(recorder, monkeypatch):
    monkeypatch.setattr(percentile, "_AT_ONCE", 100_000)
    monkeypatch.setattr("thinghistory.core.history.history.SLICE_SAMPLES", 50_000)
    numbers = np.random.default_rng(1).normal(size=3_000_000)
    recorder.thing("a").extend(np.arange(len(numbers)) / 2, {"x": numbers})
    tracemalloc.start()
    [month] = recorder.read("a", minutes("p95", sampling_window="1mo"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (month.values["x.P95"], peak < numbers.nbytes / 4) == (np.percentile(numbers, 95), True)


@pytest.mark.parametrize(
    ("angles", "expected"),
    [
        ([350, 10], 0),
        ([90, 180], 135),
        ([-10, 710, None], 350),
        ([360], 0),
        ([0, 180], None),
        (["calm"], None),
    ],
)
def test_the_mean_direction(recorder, angles, expected):
    put(recorder, *enumerate(angles))
    assert recorder.read("a", minutes("angle_avg"))[0].values.get("x.AngleAvg") == expected


def test_time_in_each_state_and_starts_beside_pandas(tmp_path, clock):
    random, parameters = np.random.default_rng(1), minutes("duration", "starts")
    seconds = np.sort(random.choice(np.arange(1, 3000), 200, replace=False))
    states = pd.Series(random.choice(["RUN", "IDLE", "$", "a.Avg"], 201), np.append(0, seconds))
    clock.advance("1d")
    for part in states.iloc[::2], states.iloc[1::2]:
        with Recorder(tmp_path, clock=clock) as recorder:
            recorder.register("a", parameters, token="t")
            recorder.thing("a").extend(part.index, {"x": part})
            assert checkpoint(recorder)
    every = states.reindex(range(3000), method="ffill")
    entered = states[states != states.shift()].iloc[1:]
    with Recorder(tmp_path, clock=clock) as recorder:
        recorder.close_windows()
        for batch in recorder.consumer("t").get_thing_history(), recorder.read("a", parameters):
            frame = batch.to_pandas().drop_duplicates("time", keep="last").sort_values("time")
            for word, own in ("Duration", every), ("Starts", entered):
                expected = pd.crosstab(own.index // 60, own.to_numpy()).reindex(range(50), fill_value=0)
                for state in expected:
                    assert frame[f"x.{word}.{state}"].fillna(0).tolist() == expected[state].tolist()


def test_states_are_texts_ints_and_bools_and_others_are_passed_over(recorder, clock):
    put(recorder, *enumerate([True, 3, "3", 2.5, None, False, [1], False, "x" * 2000, None]))
    clock.advance(60)
    assert recorder.read("a", minutes("duration", "starts"))[0].values == {
        "x": None,
        "x.Duration.true": 1,
        "x.Duration.3": 2,
        "x.Duration.false": 2,
        "x.Duration.(other)": 1,
        "x.Starts.3": 1,
        "x.Starts.false": 1,
        "x.Starts.(other)": 1,
    }


@pytest.mark.parametrize("count", [101, 5000])
def test_a_window_names_its_100_longest_states(recorder, clock, count):
    consumer = recorder.register("a", minutes("duration", properties=["x"], sampling_window="1d"))
    for part in np.array_split(np.arange(count), 4):
        recorder.thing("a").extend(part + 100 * (part > 0), {"x": part})
    clock.advance("1d1m")
    for batch in consumer.get_thing_history(), recorder.read("a", consumer.parameters):
        seconds = {key: value for key, value in batch[0].values.items() if key != "x"}
        assert (len(seconds), sum(seconds.values()), seconds["x.Duration.0"]) == (101, 86_400, 101)
        assert "x.Duration.(other)" in seconds


@pytest.mark.parametrize(
    ("given", "keys"),
    [
        ({"properties": ["x.Duration.on", "n.P99.9"]}, "n.P99.9 x.Duration.on"),
        ({"properties": ["x.Duration.*"]}, "x.Duration.off x.Duration.on"),
        (
            {"properties": ["x"], "compute": ["duration"], "properties_to_exclude": "*.Duration.on"},
            "x x.Duration.off",
        ),
        ({"properties": ["sds.P1"], "compute": ["max"]}, "sds.P1 sds.P1.Max"),
        ({"properties": ["job.Duration.Max"]}, "job.Duration.Max"),
        ({"properties": ["n.P1"], "compute": ["p1"]}, "n.P1"),
        ({"properties": ["sds*"], "compute": ["p1"]}, "[sds.P1] [sds.P1].P1"),
    ],
)
def test_keys_can_be_listed(recorder, given, keys):
    put(recorder, (0, "on"), (1, "off"))
    recorder.thing("a").update({"n": 1.0, "sds.P1": 2.0, "job.Duration": 3.0}, 2)
    assert sorted(recorder.read("a", minutes(**given))[0].values) == keys.split()


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("mean", "did you mean 'avg'"),
        ("count", "did you mean 'n'"),
        ("last", "under the property's own name"),
        ("p101", "from p0 to p100"),
        ("p-1", "from p0 to p100"),
        ("p9x", "percentiles such as p95"),
        ("integal", "did you mean 'integral'"),
    ],
)
def test_an_unknown_aggregate_is_refused_with_the_right_word(name, advice):
    with pytest.raises(ValueError, match=advice):
        HistoryParameters(compute=[name])


def test_percentiles_are_spelled_one_way():
    assert HistoryParameters(compute=["P95.0", "p100", "p095", "p9"]).compute == ("p9", "p95", "p100")
