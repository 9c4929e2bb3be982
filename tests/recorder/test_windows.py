"""The window rules, as timelines."""

import math
import statistics
import sys

import numpy as np
import pytest

from tests.recorder.helpers import BASIC, minutes, polled, put, seen
from tests.waiting import eventually
from thinghistory import HistoryParameters, ManualClock, Recorder
from thinghistory.recording.engines import memory


def test_a_silent_device_gets_its_entry_when_the_window_and_the_cooldown_have_passed(recorder, clock):
    consumer = recorder.register("a", minutes(*BASIC))
    put(recorder, (20, 1.0), (30, 3.0), (25, 8.0))
    clock.advance(44.999)
    assert polled(consumer) == []
    clock.advance(0.001)
    [entry] = consumer.get_thing_history()
    assert entry.values == {"x": 3.0, "x.Avg": 4.0, "x.Min": 1.0, "x.Max": 8.0, "x.N": 3}
    assert (entry.sequence, entry.time.isoformat(), entry.end.minute) == (1, "1970-01-01T00:00:00+00:00", 1)


@pytest.mark.parametrize("offset", [-86_400, 86_400])
def test_a_device_whose_clock_is_off_gets_one_entry_a_window(recorder, clock, offset):
    consumer = recorder.register("a", minutes("n"))
    for second in range(0, 180, 10):
        put(recorder, (offset + second, 1))
        clock.advance(10)
    clock.advance(5)
    assert polled(consumer) == [(offset + start, {"x": 1, "x.N": 6}) for start in (0, 60, 120)]


def test_a_backlog_drains_after_one_cooldown(recorder, clock):
    consumer = recorder.register("a", minutes())
    put(recorder, (0, 0), (60, 1), (120, 2))
    clock.advance(5)
    assert polled(consumer) == [(0, {"x": 0}), (60, {"x": 1})]


def test_a_huge_backlog_does_not_wait(recorder):
    consumer = recorder.register("a", minutes())
    recorder.thing("a").extend(np.arange(150_000) * 60, {"x": np.arange(150_000)})
    assert len(consumer.get_thing_history(0)) == 149_999


def test_an_unselected_property_does_not_end_a_window(recorder, clock):
    consumer = recorder.register("a", minutes(properties=["x"]))
    put(recorder, (0, 1))
    put(recorder, (600, 2), name="y")
    clock.advance(60)
    assert polled(consumer) == []


def test_setting_the_time_of_day_closes_nothing(recorder, clock):
    consumer = recorder.register("a", minutes())
    put(recorder, (0, 1))
    clock.step("1d")
    assert polled(consumer) == []


def test_a_late_value_revises_the_whole_window(recorder, clock):
    consumer = recorder.register("a", minutes("avg", "n"))
    put(recorder, (10, 10), (20, 20))
    clock.advance(3600)
    assert polled(consumer) == [(0, {"x": 20, "x.Avg": 15, "x.N": 2})]
    put(recorder, (5, 60))
    clock.advance(4.9)
    assert polled(consumer) == []
    clock.advance(0.1)
    assert polled(consumer) == [(0, {"x": 20, "x.Avg": 30, "x.N": 3}, "revised")]


def test_one_consumers_window_leaves_anothers_alone(recorder, clock):
    short, long = (recorder.register("a", minutes("n", sampling_window=size)) for size in ("10s", "1m"))
    put(recorder, (0, 1), (15, 2))
    clock.advance(20)
    short.unregister()
    put(recorder, (1, 3))
    clock.advance(60)
    assert polled(long) == [(0, {"x": 2, "x.N": 3})]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([20, None, math.nan, "unavailable", 22], {"x.Avg": 21, "x.N": 2}),
        ([True, False, True, True], {"x.Avg": 0.75, "x.N": 4}),
        (["on", None, math.inf, "off"], {"x.N": 2}),
        ([None], {"x.N": 0}),
        ([2**64 - 1], {"x.Avg": 2.0**64, "x.N": 1}),
        ([0.1] * 3, {"x.Avg": 0.1, "x.N": 3}),
        ([sys.float_info.max] * 2, {"x.Avg": sys.float_info.max, "x.N": 2}),
    ],
)
def test_aggregates_are_over_the_numbers(recorder, values, expected):
    put(recorder, *enumerate(values))
    assert seen(recorder.read("a", minutes("avg", "n"))) == [(0, {"x": values[-1]} | expected)]


@pytest.mark.parametrize(
    ("given", "keys"),
    [
        ({}, "t t.Avg t1 t1.Avg [t.Avg] [t.Avg].Avg [[t.Avg]] [[t.Avg]].Avg t.N t.N.Avg"),
        ({"properties": ["t"]}, "t t.Avg"),
        ({"properties": ["t?"]}, "t1 t1.Avg"),
        ({"properties": ["t.Max", "t1"]}, "t.Max t1"),
        ({"properties": ["t?.Min"]}, "t1.Min"),
        ({"properties": ["t", "t1"], "properties_to_exclude": ["t1"]}, "t t.Avg"),
        ({"properties": ["t", "t1"], "properties_to_exclude": ["t.Avg"]}, "t t1 t1.Avg"),
        ({"properties": []}, ""),
    ],
)
def test_which_keys_an_entry_has(recorder, given, keys):
    recorder.thing("a").update(dict.fromkeys(["t", "t1", "t.Avg", "[t.Avg]", "t.N"], 1.0))
    assert [
        key for entry in recorder.read("a", minutes("avg", **given)) for key in entry.values
    ] == keys.split()


def test_only_star_and_question_mark_are_special(recorder):
    for name in ["a/b/c", "a[1]", "a1", "A1", "a\n"]:
        recorder.thing(name).set("x", 1)
    recorder.thing("never set")
    assert recorder.things("a/*") == ["a/b/c"]
    assert recorder.things("a[1]*") == ["a[1]"]
    assert recorder.things(["a?", "never set"]) == ["a\n", "a1"]


def test_with_no_window_every_update_comes_at_once_in_arrival_order(recorder):
    consumer = recorder.register("a")
    recorder.thing("a").update({"x": 1, "y": 2}, 9)
    put(recorder, (9, 1), (3, 1))
    assert polled(consumer) == [(9, {"x": 1, "y": 2}), (9, {"x": 1}), (3, {"x": 1})]


def test_changes_only_skips_a_repeated_value(recorder):
    put(recorder, (0, "on"), (1, "on"))
    changes = HistoryParameters(changes_only=True)
    consumer = recorder.register("a", changes)
    put(recorder, (2, "on"), (3, "no"), (4, "no"), (5, 1), (6, True))
    expected = [(0, {"x": "on"}), (3, {"x": "no"}), (5, {"x": 1}), (6, {"x": True})]
    assert polled(consumer) == seen(recorder.read("a", changes)) == expected


def test_unchanged_properties_are_as_of_the_windows_end(recorder, clock):
    consumer = recorder.register("a", minutes("n", report_unchanged_properties=True))
    put(recorder, (0, "old"), (125, "new"), name="mode")
    put(recorder, (70, 1))
    clock.advance(55)
    assert polled(consumer)[1] == (60, {"mode": "old", "x": 1, "x.N": 1})


def test_unchanged_properties_with_no_window(recorder):
    parameters = HistoryParameters(report_unchanged_properties=True)
    consumer = recorder.register("a", parameters)
    for name, value, at in [("x", 1, 0), ("y", 2, 0), ("x", 3, 0), ("y", 4, 5)]:
        recorder.thing("a").set(name, value, at)
    expected = [(0, {"x": 1}), (0, {"x": 1, "y": 2}), (0, {"x": 3, "y": 2}), (5, {"x": 3, "y": 4})]
    assert polled(consumer) == seen(recorder.read("a", parameters)) == expected


def test_a_new_registration_gets_initial_values_and_then_the_past(recorder, clock):
    put(recorder, (0, 1), (70, 2))
    clock.advance(100)
    consumer = recorder.register("*", minutes("n", report_initial_values=True))
    fresh = recorder.register("*", minutes("n", ignore_existing_history=True))
    assert polled(consumer) == [(100, {"x": 2}, "initial"), (0, {"x": 1, "x.N": 1})]
    put(recorder, (100, 3))
    clock.advance(25)
    assert polled(consumer) == [(60, {"x": 3, "x.N": 2})]
    assert polled(fresh) == [(60, {"x": 3, "x.N": 1})]


def test_read_takes_whole_windows_or_exactly_its_range(recorder):
    put(recorder, *((second, second) for second in range(0, 180, 10)))
    assert [e.values["x.N"] for e in recorder.read("a", minutes("n"), start=59, end=61)] == [6, 6]
    [run] = recorder.read("a", HistoryParameters(compute=["sum"]), start=15, end=40)
    assert (run.time_ns, run.end_ns, run.values) == (15 * 10**9, 40 * 10**9, {"x": 30, "x.Sum": 50})
    assert seen(recorder.read("a", start=15, end=30)) == [(20, {"x": 20})]


def test_a_read_of_many_slices_is_whole(recorder):
    times = np.random.default_rng(1).permutation(1_200_000)
    recorder.thing("a").extend(times, {"x": times})
    batches = list(recorder.scan("a", minutes("n", "increase", sampling_window="1d")))
    days = type(batches[0]).concat(batches).to_numpy()
    assert len(batches) > 1
    assert days["x.N"].tolist() == [86_400] * 13 + [76_800]
    assert days["x.Increase"].sum() == 1_199_999


@pytest.mark.parametrize("on_disk", [False, True])
def test_after_eviction_a_late_value_is_partial_and_open_totals_stay(tmp_path, on_disk):
    clock, noise = ManualClock(0), np.random.default_rng(1).random
    with Recorder(tmp_path if on_disk else None, clock=clock, history_limit=100_000) as recorder:
        short = recorder.register("a", minutes("n", "time_avg", properties=["x"]))
        long = recorder.register("a", minutes("n", properties=["x"], sampling_window="1y"))
        put(recorder, (0, 1), (1, 1))
        put(recorder, (0, "kept"), name="mode")
        clock.advance(65)
        for lot in range(1, 20):
            recorder.thing("b").extend(np.arange(5000) + 5000 * lot, {"y": noise(5000)})
            clock.advance(1)
        history = recorder.status()["history"]
        assert history["oldest"].timestamp() > 5000
        assert history["bytes"] <= 125_000
        assert recorder.thing("a").values == {"x": 1, "mode": "kept"}
        put(recorder, (2, 7), (630, 3))
        recorder.close_windows()
        assert polled(short)[1] == (0, {"x": 7, "x.N": 1}, "partial")
        assert polled(long) == [(0, {"x": 3, "x.N": 4})]
        clock.advance(600)
        assert seen(recorder.read("a", minutes("time_avg", report_unchanged_properties=True))) == [
            (0, {"x": 7, "mode": "kept"}, "partial"),
            *((start, {"x": 7, "x.TimeAvg": 7, "mode": "kept"}) for start in range(60, 600, 60)),
            (600, {"x": 3, "x.TimeAvg": 5, "mode": "kept"}),
        ]


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_window_evicted_before_registering_is_partial_and_later_ones_are_whole(tmp_path, on_disk):
    clock, noise = ManualClock(600), np.random.default_rng(1).random
    with Recorder(tmp_path if on_disk else None, clock=clock, history_limit=100_000) as recorder:
        put(recorder, (0, 1), (1, 1), (4e9, 1))  # the last is a stray stamp, in 2096
        for lot in range(1, 20):
            recorder.thing("b").extend(np.arange(5000) + 5000 * lot, {"y": noise(5000)})
            clock.advance(1)
        assert recorder.status()["history"]["oldest"].timestamp() > 5000
        consumer = recorder.register("a", minutes("n"))
        put(recorder, (2, 7), (630, 3))
        recorder.close_windows()
        assert polled(consumer) == [(0, {"x": 7, "x.N": 1}, "partial"), (600, {"x": 3, "x.N": 1})]


def test_deleting_a_thing_keeps_its_closed_entries(recorder, clock):
    consumer, thing = recorder.register("*", minutes("n")), recorder.thing("a")
    put(recorder, (0, 1.0), (60, 2.0))
    clock.advance(5)
    recorder.delete_thing("a")
    assert (recorder.things(), thing.values, list(recorder.read("*"))) == ([], {}, [])
    thing.set("x", 3.0, 61.0)
    recorder.close_windows()
    assert polled(consumer) == [(0, {"x": 1, "x.N": 1}), (60, {"x": 3, "x.N": 1})]


def test_the_current_value_is_the_newest_unless_that_is_stamped_in_the_future(recorder, clock):
    clock.advance(100)
    for at, value, current in [(50, 1, 1), (40, 2, 1), (50, 3, 3), (10**9, 4, 4), (30, 5, 5)]:
        put(recorder, (at, value))
        assert recorder.thing("a").get("x") == current
    assert recorder.thing("a").get("y", "none") == "none"


@pytest.fixture
def compacting(monkeypatch):
    monkeypatch.setattr(memory, "KEPT_PLAIN", 1 << 16)
    monkeypatch.setattr(memory, "_PART", 1 << 15)
    monkeypatch.setattr(memory, "_GRACE", 0)

    def record(recorder, lots):
        for lot in lots:
            times = np.arange(2000.0) + 2000 * lot
            for thing in "ab":
                recorder.thing(thing).extend(times, {"x": times % 7 / 10, "mode": ["on", None] * 1000})
        eventually(lambda: not memory._compressible(recorder._engine._state.history))

    return record


def test_a_history_in_memory_is_compressed_and_stays_whole(recorder, compacting):
    consumer = recorder.register("a", minutes("n", properties=["x"]))
    compacting(recorder, range(20))
    assert recorder.status()["history"]["bytes"] < 4 * 160_000
    table = recorder.read("a").to_numpy()
    assert table["x"].tolist() == (np.arange(40_000.0) % 7 / 10).tolist()
    assert table["mode"].tolist() == ["on", None] * 20_000
    recorder.close_windows()
    polled(consumer)
    put(recorder, (30.5, 1.0))
    recorder.close_windows()
    assert polled(consumer) == [(0, {"x": 0.3, "x.N": 61}, "revised")]
    recorder.delete_thing("b")
    eventually(lambda: recorder.status()["history"]["samples"] == 80_001)
    assert len(recorder.read("*")) == 40_001


def test_a_compressed_history_loses_what_came_first(clock, compacting):
    with Recorder(clock=clock, history_limit=600_000) as recorder:
        for lot in range(100):
            compacting(recorder, [lot])
        status = recorder.status()["history"]
        assert status["bytes"] <= 600_000 < status["samples"] * 8 < 800_000 * 8
        entries = recorder.read("a", minutes("n", properties=["x"]))
        assert [entry.time_ns // 10**9 for entry in entries] == list(
            range(entries[0].time_ns // 10**9, 200_000, 60)
        )
        assert {entry.values["x.N"] for entry in entries[:-1] if not entry.partial} == {60}


@pytest.mark.parametrize(
    "numbers",
    [[1e200, 3e200, 5e200], [20.0, sys.float_info.max, 21.0, 22.0], [-1e308, 1e308, 0.0], [1e150, 1.0]],
)
@pytest.mark.parametrize("apart", [False, True])
def test_std_of_huge_numbers(tmp_path, clock, numbers, apart):
    for lot in [[each] for each in numbers] if apart else [numbers]:
        with Recorder(tmp_path, clock=clock) as recorder:
            recorder.register("a", minutes("std"), token="t")
            put(recorder, (0, math.nan), *((0, number) for number in lot))
    with Recorder(tmp_path, clock=clock) as recorder:
        recorder.close_windows()
        for entries in recorder.consumer("t").get_thing_history(), recorder.read("a", minutes("std")):
            assert entries[0].values["x.Std"] == pytest.approx(statistics.stdev(numbers), rel=1e-14)


@pytest.mark.parametrize("on_disk", [False, True])
def test_large_tables_are_reduced_aside_and_none_is_forgotten(tmp_path, clock, on_disk):
    times = np.arange(200_000.0)
    columns = {"x": times % 1000, "y": np.where(times % 2, np.nan, 1)}
    days = minutes(*BASIC, sampling_window=100_000)
    with Recorder(tmp_path if on_disk else None, clock=clock) as recorder:
        consumer = recorder.register("*", days, token="t")
        for thing in "a", "gone", "b", "a":
            recorder.thing(thing).extend(times, columns)
            recorder.delete_thing("gone")
        recorder.close_windows()
        table = consumer.get_thing_history().to_numpy()
    assert table["thing"].tolist() == ["a", "b"] * 2
    assert table["y.N"].tolist() == [100_000, 50_000] * 2
    assert [set(table[key]) for key in ("x.Min", "x.Avg", "x.Max")] == [{0}, {499.5}, {999}]


@pytest.mark.parametrize(
    ("meter", "timely", "late", "increases"),
    [
        ("resetting", [(0, 1.0), (600, 1.0)], [(300, 0.0)], {0: 0, 300: 0, 600: 1}),
        ("total", [(120, 1.0), (900, 5.0)], [(60, 1.0), (480, 5.0)], {60: 0, 120: 0, 480: 4, 900: 0}),
    ],
)
def test_late_readings_of_a_meter_that_stands_still(recorder, meter, timely, late, increases):
    consumer = recorder.register("a", minutes("increase", meter=meter))
    for readings in timely, late:
        put(recorder, *readings)
        recorder.close_windows()
    assert {time: values["x.Increase"] for time, values, *_ in polled(consumer)} == increases
