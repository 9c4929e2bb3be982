"""Calendar windows and the further aggregates, beside pandas and Polars where they have the same."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.recorder.helpers import minutes, polled, put, seen
from thinghistory import ManualClock, Recorder
from thinghistory.core.history import history

# Whole and half hours, a change of half an hour, a skipped midnight, and a skipped day.
ZONES = ["Europe/Berlin", "Asia/Kolkata", "Australia/Lord_Howe", "America/Sao_Paulo", "Pacific/Apia"]


def every(recorder, step, start, end):
    times = pd.date_range(start, end, freq=step, tz="UTC", inclusive="left")
    values = np.random.default_rng(1).normal(20, 5, len(times))
    recorder.thing("a").extend(times, {"x": values})
    return pd.Series(values, times)


def test_local_days_have_23_and_25_hours(recorder):
    every(recorder, "1h", "2024-03-01", "2024-11-01")
    days = {
        e.time.date().isoformat(): e
        for e in recorder.read("a", minutes("n", sampling_window="1d", timezone="Europe/Berlin"))
    }
    assert [days[day].values["x.N"] for day in ("2024-03-30", "2024-03-31", "2024-10-27")] == [24, 23, 25]
    assert days["2024-10-27"].end - days["2024-10-27"].time == timedelta(hours=25)
    assert days["2024-10-27"].to_json()["end"] == "2024-10-28T00:00:00+01:00"


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize(
    ("window", "period"), [("1d", "D"), ("1w", "W"), ("1mo", "M"), ("3mo", "Q"), ("1y", "Y")]
)
def test_beside_pandas(recorder, zone, window, period):
    series = every(recorder, "47min", "2011-01-01", "2012-06-01")
    groups = series.groupby(series.index.tz_convert(zone).tz_localize(None).to_period(period))
    names = {"Avg": "mean", "N": "count", "Sum": "sum", "Std": "std", "First": "first", "Max": "max"}
    batch = recorder.read("a", minutes(*names, sampling_window=window, timezone=zone))
    for key, how in names.items():
        np.testing.assert_allclose(np.asarray(batch.to_numpy()[f"x.{key}"]), groups.agg(how), rtol=1e-9)
    assert [entry.time.date() for entry in batch] == [each.start_time.date() for each in groups.groups]


def test_hours_beside_polars(recorder):
    series = every(recorder, "7min", "2024-03-01", "2024-11-01")
    frame = pl.DataFrame({"time": series.index.tz_convert("Europe/Berlin"), "x": series.to_numpy()})
    theirs = frame.group_by_dynamic("time", every="1h").agg(pl.col("x").mean())
    ours = recorder.read("a", minutes("avg", sampling_window="1h", timezone="Europe/Berlin"))
    assert ours.times_ns.tolist() == theirs["time"].dt.epoch("ns").to_list()
    np.testing.assert_allclose(ours.to_numpy()["x.Avg"], theirs["x"])


def boundaries(zone, size, offset, start, end):
    """Watches the local clock, in steps of five minutes."""
    found, highest, step = [], None, 300

    def reading(at):
        return at + int(datetime.fromtimestamp(at, ZoneInfo(zone)).utcoffset().total_seconds()) - offset

    for before, at in pairwise(range(start, end, step)):
        highest = max(highest or reading(before), reading(before))
        since = min(reading(before), reading(at) - step) if size <= 3600 else highest
        if reading(at) // size > since // size:
            found.append(at)
    return found


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        *(("Europe/Berlin", day) for day in ("2024-03-31", "2024-10-27")),
        *(("Australia/Lord_Howe", day) for day in ("2024-04-07", "2024-10-06")),
        *(("America/Sao_Paulo", day) for day in ("2017-10-15", "2018-02-18")),
        ("America/Havana", "2023-11-05"),
        ("Pacific/Apia", "2011-12-30"),
    ],
)
@pytest.mark.parametrize(
    ("size", "offset"),
    [(900, 0), (2700, 0), (3600, 0), (3600, 1800), (7200, 0), (28_800, 21_600), (86_400, 9000), (86_400, 0)],
)
def test_boundaries_around_a_clock_change(recorder, zone, day, size, offset):
    middle = int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp())
    times = np.arange(middle - 3 * 86_400, middle + 3 * 86_400, 300)
    recorder.thing("a").extend(times, {"x": times})
    batch = recorder.read("a", minutes(sampling_window=size, window_offset=offset, timezone=zone))
    expected = boundaries(zone, size, offset, times[0], times[-1] + 1)
    assert (batch.times_ns[1:] // 10**9).tolist() == (batch.ends_ns[:-1] // 10**9).tolist() == expected


def test_std_is_right_for_a_large_mean_and_small_noise(recorder):
    consumer = recorder.register("a", minutes("std"))
    noise = np.random.default_rng(1).normal(0, 0.01, 6000)
    for lot in np.split(1e9 + noise, 6):
        recorder.thing("a").extend(np.zeros(1000), {"x": lot})
    put(recorder, (60, 1.0))
    recorder.close_windows()
    many, one = consumer.get_thing_history()
    assert many.values["x.Std"] == pytest.approx(noise.std(ddof=1), rel=1e-5)
    assert one.values == {"x": 1.0}


@pytest.mark.parametrize(
    ("pairs", "max_hold", "expected"),
    [
        ([(-30, 10), (45, 40)], None, 17.5),
        ([(45, 40)], None, 40),
        ([(-30, 10), (15, "unavailable"), (45, 40)], None, 25),
        ([(-30, 10), (45, 40)], 35, 32.5),
        ([(0, 10), (0, 20), (30, None)], None, 20),
    ],
)
def test_time_avg(recorder, clock, pairs, max_hold, expected):
    clock.advance(60)
    put(recorder, *pairs)
    assert (
        recorder.read("a", minutes("time_avg", max_hold=max_hold), start=0)[0].values["x.TimeAvg"] == expected
    )


@pytest.mark.parametrize(
    ("readings", "meter", "expected"),
    [
        ([100, 0, 0, 101], "total", 1),
        ([100, 0, 2, 5], "total", 5),
        ([100, "unavailable", None, 103], "total", 3),
        ([100, 99, 101], "total", 1),
        ([100, 50, 40, 95, 96], "total", -4),
        ([-100, -101, -102], "total", -2),
        ([5, 9, 8.5, 10], "resetting", 14),
    ],
)
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_increase_adds_up_over_windows_in_any_order(recorder, clock, readings, meter, expected, order):
    consumer = recorder.register("a", minutes("increase", meter=meter))
    for pair in [(60 * minute, reading) for minute, reading in enumerate(readings)][order]:
        put(recorder, pair)
        clock.advance(100)
    newest = {entry.time: entry.values.get("x.Increase", 0) for entry in consumer.get_thing_history()}
    assert sum(newest.values()) == expected


def test_a_late_value_revises_just_the_later_windows_that_it_changes(recorder, clock):
    consumer = recorder.register("a", minutes("time_avg"))
    put(recorder, (0, 10), (90, 20), (150, 20))
    clock.advance(100)
    polled(consumer)
    put(recorder, (30, 0))
    clock.advance(5)
    assert polled(consumer) == [
        (0, {"x": 0, "x.TimeAvg": 5}, "revised"),
        (60, {"x": 20, "x.TimeAvg": 10}, "revised"),
    ]


def test_the_value_carried_into_a_window_survives_eviction_and_a_restart(tmp_path):
    clock, parameters = ManualClock(0), minutes("time_avg", "increase")
    with Recorder(tmp_path, clock=clock, history_limit=50_000) as recorder:
        recorder.register("a", parameters, token="energy")
        put(recorder, (0, 100))
        recorder.thing("b").extend(np.arange(10**5), {"y": np.random.default_rng(1).random(10**5)})
    with Recorder(tmp_path, clock=clock) as recorder:
        assert not recorder.read("a")
        clock.advance(120)
        put(recorder, (90, 104))
        recorder.close_windows()
        assert polled(recorder.consumer("energy"))[1] == (60, {"x": 104, "x.TimeAvg": 102, "x.Increase": 4})
        assert seen(recorder.read("a", parameters)) == [(60, {"x": 104, "x.TimeAvg": 102})]


def evict(recorder):
    recorder.thing("filler").extend(np.arange(10**4), {"y": np.zeros(10**4)})
    assert not recorder.read("a")


def test_a_straggler_corrects_an_open_window_whose_start_was_evicted():
    with Recorder(clock=ManualClock(60), history_limit=50_000) as recorder:
        consumer = recorder.register("a", minutes("time_avg", "increase"))
        put(recorder, (0, 100), (10, 110))
        evict(recorder)
        put(recorder, (20, 120), (40, 140))
        consumer.status()
        put(recorder, (30, 130))
        recorder.close_windows()
        assert polled(consumer) == [(0, {"x": 140, "x.TimeAvg": pytest.approx(740 / 6), "x.Increase": 40})]


def test_totals_that_a_late_value_changes_are_left_out_if_their_samples_are_gone():
    with Recorder(clock=ManualClock(0), history_limit=50_000) as recorder:
        consumer = recorder.register("a", minutes("time_avg", "increase"))
        put(recorder, (0, 100), (150, 200))
        put(recorder, (150, 5), name="other")
        evict(recorder)
        put(recorder, (70, 190))
        recorder.close_windows()
        assert polled(consumer)[-1] == (120, {"x": 200, "other": 5, "other.TimeAvg": 5, "other.Increase": 0})


def test_a_straggler_of_a_meter_that_stands_still_does_not_read_its_past(recorder, monkeypatch):
    consumer = recorder.register("a", minutes("increase", "time_avg", sampling_window="1y"))
    recorder.thing("a").extend(np.arange(10**5), {"x": np.full(10**5, 7.0)})
    starts, read = [], history.Part.read
    monkeypatch.setattr(history.Part, "read", lambda *given: starts.append(given[2]) or read(*given))
    put(recorder, (99_990.5, 7.0))
    recorder.close_windows()
    assert polled(consumer) == [(0, {"x": 7, "x.TimeAvg": pytest.approx(7), "x.Increase": 0})]
    assert min(starts) > 99_000 * 10**9


def test_a_registration_after_eviction_invents_no_consumption():
    with Recorder(clock=ManualClock(0), history_limit=50_000) as recorder:
        put(recorder, (0, 50_000), (1, 0))
        evict(recorder)
        consumer = recorder.register("a", minutes("increase"))
        put(recorder, (60, 50_001), (61, 50_002), (120, 50_005))
        recorder.close_windows()
        assert polled(consumer) == [(60, {"x": 50_002}), (120, {"x": 50_005, "x.Increase": 3})]


@pytest.mark.parametrize("zone", ["UTC", "+05:30", "Europe/Berlin", "America/New_York"])
@pytest.mark.parametrize("offset", ["0s", "-300d", "30000d"])
@pytest.mark.parametrize("window", ["1mo", "1y", "23mo", "729d", "10y", "50y", "99y", "36500d"])
def test_the_earliest_and_latest_times_lie_in_their_windows(recorder, window, offset, zone):
    parameters = minutes("n", sampling_window=window, window_offset=offset, timezone=zone)
    consumer, times = recorder.register("a", parameters), [-9 * 10**18 + 1, 0, 9 * 10**18 - 1]
    for time in times:
        recorder.thing("a").set("x", time, at_ns=time)
    recorder.close_windows()
    for entries in consumer.get_thing_history(), recorder.read("a", parameters):
        found = sorted((each.values["x"], each.time_ns, each.end_ns) for each in entries)
        assert [time for time, start, end in found if start <= time < end] == times


def test_decades_start_at_local_new_year(recorder):
    recorder.thing("a").set("x", 1, at=datetime(2024, 7, 1, tzinfo=UTC))
    [entry] = recorder.read("a", minutes("n", sampling_window="10y", timezone="Europe/Berlin"))
    assert (entry.to_json()["time"], entry.to_json()["end"]) == (
        "2020-01-01T00:00:00+01:00",
        "2030-01-01T00:00:00+01:00",
    )


@pytest.mark.parametrize(("second", "mean"), [(-8e9, 4 - 3 / 17), (8e9 - 1e9, 1 + 3 / 17)])
def test_a_time_avg_over_more_years_than_int64_holds(recorder, clock, second, mean):
    clock.step(3e9)
    clock.step(3e9)
    clock.step(2e9)
    recorder.thing("a").extend([-9e9 + 1, second], {"x": [1, 4]})
    [entry] = recorder.read("a", minutes("time_avg", sampling_window=0), end=8e9)
    assert entry.values["x.TimeAvg"] == pytest.approx(mean)
