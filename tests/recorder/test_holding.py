"""Values that hold through windows in which none came, and values as of a time."""

import tracemalloc

import numpy as np
import pytest

from tests.durability.ledger import checkpoint
from tests.recorder.helpers import minutes, polled, put, seen
from thinghistory import HistoryParameters, ManualClock, Recorder
from thinghistory.core.windows import held

HOUR, DAY = 3600, 86_400
HOURS = HistoryParameters(sampling_window="1h", compute=["integral", "n"])
HEATER = [(0, {"x": 2, "x.N": 1, "x.Integral": 1})]
HEATER += [(HOUR * hour, {"x": 2, "x.N": 0, "x.Integral": 2}) for hour in range(1, 5)]
HEATER += [(5 * HOUR, {"x": 0, "x.N": 1, "x.Integral": 1})]


def test_a_heater_that_reports_on_change_has_each_hour_as_it_ends(recorder, clock):
    consumer = recorder.register("a", HOURS)
    clock.advance("30m")
    recorder.thing("a").set("x", 2)
    clock.advance("30m4s")
    for expected in HEATER[:5]:
        assert polled(consumer) == []
        clock.advance(1)
        assert polled(consumer) == [expected]
        clock.advance(HOUR - 1 if expected != HEATER[4] else "29m55s")
    recorder.thing("a").set("x", 0)
    clock.advance("1h")
    assert polled(consumer) == HEATER[5:]
    assert (
        seen(recorder.read("a", HOURS)) == seen(recorder.register("a", HOURS).get_thing_history()) == HEATER
    )
    assert seen(recorder.read("a", HOURS, start=2 * HOUR, end=4 * HOUR)) == HEATER[2:4]


def test_old_values_close_their_gaps_in_order_and_then_hold_by_their_things_clock(recorder, clock):
    clock.advance("30d")
    consumer = recorder.register("a", HOURS)
    put(recorder, (1800, 2), (5 * HOUR + 1800, 0))
    clock.advance(5)
    assert polled(consumer) == HEATER[:5]
    clock.advance("90m")
    assert polled(consumer) == [HEATER[5], (6 * HOUR, {"x": 0, "x.N": 0, "x.Integral": 0})]


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_value_holds_through_a_kill_and_the_time_away(tmp_path, clock, checkpointed):
    with Recorder(tmp_path, clock=clock) as recorder:
        recorder.register("a", HOURS, token="t")
        clock.advance("30m")
        recorder.thing("a").set("x", 2)
        clock.advance("2h")
        assert not checkpointed or checkpoint(recorder)
        recorder._engine.broken = True
    clock.advance("3d")
    with Recorder(tmp_path, clock=clock) as recorder:
        clock.advance(5)
        table = recorder.consumer("t").get_thing_history().to_numpy()
    assert table["x.Integral"].tolist() == [1] + [2] * 73


def test_an_open_day_does_not_count_the_future_and_is_revised_when_it_has_ended(recorder, clock):
    days = HistoryParameters(sampling_window="1d", compute=["time_avg", "coverage"])
    consumer = recorder.register("a", days)
    for value, stay in (0, "15h48m"), (10, "1m"):
        recorder.thing("a").set("x", value)
        clock.advance(stay)
    so_far = {"x": 10, "x.TimeAvg": pytest.approx(10 / 949), "x.Coverage": pytest.approx(949 / 1440)}
    assert seen(recorder.read("a", days, end=5 * DAY)) == [(0, so_far)]
    for expected in [(0, so_far)], []:
        recorder.close_windows()
        assert polled(consumer) == expected
    clock.advance("9h")
    assert polled(consumer) == [
        (0, {"x": 10, "x.TimeAvg": pytest.approx(492 / 144), "x.Coverage": 1}, "revised")
    ]


def test_a_late_value_revises_the_windows_that_it_holds_through_and_a_late_none_empties_them(recorder, clock):
    consumer = recorder.register("a", minutes(fill="previous"))
    put(recorder, (0, "on"))
    clock.advance(185)
    put(recorder, (185, "off"))
    clock.advance(180)
    assert [values["x"] for _, values in polled(consumer)] == ["on"] * 3 + ["off"] * 3
    put(recorder, (70, "idle"), (250, None))
    clock.advance(5)
    revised = [(60, {"x": "idle"}), (120, {"x": "idle"}), (240, {"x": None}), (300, {})]
    assert polled(consumer) == [(*each, "revised") for each in revised]
    clock.advance("1h")
    assert polled(consumer) == []


def test_a_silent_property_holds_beside_one_that_reports_also_after_eviction():
    with Recorder(clock=(clock := ManualClock(0)), history_limit=1) as recorder:
        consumer = recorder.register("a", minutes("time_avg"))
        put(recorder, (0, 5), name="quiet")
        for minute in range(4):
            put(recorder, (60 * minute, minute))
            clock.advance(60)
        put(recorder, (240, 6), name="quiet")
        clock.advance(5)
        assert [values["quiet.TimeAvg"] for _, values in polled(consumer)] == [5] * 4


@pytest.mark.parametrize(("max_hold", "count"), [("150s", 3), (None, 100_000)])
def test_a_value_holds_until_max_hold_or_for_100_000_windows(recorder, clock, max_hold, count):
    parameters = minutes("coverage", max_hold=max_hold)
    clock.advance("200d")
    live = recorder.register("a", parameters)
    put(recorder, (0, 1), (199 * DAY + 30, 1))
    recorder.close_windows()
    for batch in live.get_thing_history(0), recorder.read("a", parameters):
        assert (batch.times_ns // 10**9).tolist() == [*range(0, 60 * count, 60), 199 * DAY]
        assert batch.to_numpy()["x.Coverage"][-2:].tolist() == [0.5 if max_hold else 1, 0.5]


def test_each_thing_stops_at_its_last_value_unless_the_read_has_an_end(recorder, clock):
    put(recorder, (0, 1))
    put(recorder, (130, 1), name="other")
    put(recorder, (0, 1), thing="b")
    clock.advance(270)
    filled = minutes(fill="previous", properties=["x"])
    assert recorder.read("*", filled).things.tolist() == ["a", "b", "a", "a"]
    assert recorder.read("*", filled, end=DAY).things.tolist() == ["a", "b"] * 5
    [run] = recorder.read("b", HistoryParameters(compute=["integral"]), start=36, end=72)
    assert run.values == {"x": 1, "x.Integral": 0.01}


def test_a_stray_stamp_makes_nothing_hold_into_the_future(recorder, clock):
    consumer = recorder.register("a", minutes("time_avg"))
    for minute in range(5):
        put(recorder, (60 * minute, minute), *[(4e9, 9)] * (minute == 1))
        clock.advance(60)
    clock.advance(65)
    for entries in polled(consumer), seen(recorder.read("a", consumer.parameters))[:6]:
        newest = {time: values["x.TimeAvg"] for time, values, *_ in entries if time < 4e9 - 60}
        assert newest == {60 * minute: min(minute, 4) for minute in range(6)}


@pytest.mark.parametrize("window", ["1h", "8h", "1d", "1mo"])
def test_held_windows_follow_the_calendar(recorder, clock, window, monkeypatch):
    monkeypatch.setattr(held, "AT_ONCE", 7 if window != "1h" else 1000)
    parameters = HistoryParameters(sampling_window=window, timezone="Europe/Berlin", compute=["integral"])
    clock.advance(1_735_686_000)
    consumer = recorder.register("a", parameters)
    put(recorder, (1_704_063_600, 1), (1_735_685_999, 1))  # all of 2024 there
    recorder.close_windows()
    for batch in consumer.get_thing_history(0), recorder.read("a", parameters):
        assert (batch.times_ns[1:] == batch.ends_ns[:-1]).all()
        assert batch.to_numpy()["x.Integral"].sum() == pytest.approx(366 * 24)


def test_a_silent_fleets_windows_come_in_flat_memory(recorder, clock):
    for number in range(100):
        put(recorder, (0, number), thing=f"t{number}")
    clock.advance("14d")
    tracemalloc.start()
    count = sum(map(len, recorder.scan("*", minutes("time_avg"), end=14 * DAY)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 50e6) == (100 * 14 * 1440, True)


def test_replacing_parameters_lets_values_hold_from_the_last_delivered_window(recorder, clock):
    recorder.register("a", minutes("n"), token="t")
    put(recorder, (0, 1))
    clock.advance(130)
    consumer = recorder.register("a", minutes(fill="previous"), token="t", replace=True)
    clock.advance(60)
    assert polled(consumer) == [(0, {"x": 1, "x.N": 1}), (60, {"x": 1}), (120, {"x": 1})]


def test_fill_needs_a_window_and_a_known_word(recorder):
    with pytest.raises(ValueError, match="fill needs a sampling_window"):
        recorder.register("a", HistoryParameters(fill="previous"))
    with pytest.raises(ValueError, match="fill needs a window"):
        recorder.read("a", HistoryParameters(fill="previous"))
    with pytest.raises(ValueError, match="fill must be one of previous, not 'linear'"):
        HistoryParameters(fill="linear")


def test_values_as_of_a_time(recorder, clock):
    clock.advance(100)
    put(recorder, (10, 1), (20, 2), (20, 3), (30, 4))
    put(recorder, (15, "on"), name="mode")
    put(recorder, (25, 7), thing="b")
    assert seen(recorder.current(at=9)) == []
    assert seen(recorder.current(at=np.datetime64(19, "s"))) == [(15, {"x": 1, "mode": "on"})]
    assert seen(recorder.current("a", at="1970-01-01T00:00:20Z")) == [(20, {"x": 3, "mode": "on"})]
    assert recorder.current(at="1m") == recorder.current()


def test_states_and_emptied_windows_wait_in_a_backlog_and_reach_a_mirror(tmp_path, clock):
    parameters = minutes("duration")
    with Recorder(tmp_path, clock=clock) as recorder:
        recorder.register("a", parameters, token="t")
        recorder.register("a", minutes("duration", maintain_history_store=True), token="mirror")
        put(recorder, (0, "on"))
        clock.advance("300m5s")
        put(recorder, (90, None))
        clock.advance(5)
        recorder.drain()
        rows = recorder.store.query(
            "SELECT number FROM thing_history WHERE key = 'x.Duration.on' ORDER BY time"
        )
        assert [row["number"] for row in rows] == [60, 30]
    with Recorder(tmp_path, clock=clock) as recorder:
        batch = recorder.consumer("t").get_thing_history()
    on, off = {"x": "on", "x.Duration.on": 60}, {"x": None, "x.Duration.on": 30}
    assert [entry.values for entry in batch] == [on] * 300 + [off] + [{}] * 298
    assert (len(batch[400:].to_polars()), len(batch[301:].to_json_lines().splitlines())) == (199, 298)
