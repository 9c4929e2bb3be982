"""`increase`: the rules by example, and simulated meters held to what they really ran."""

import numpy as np
import pytest

from tests.durability.ledger import checkpoint
from tests.recorder import meters
from tests.recorder.meters import START, Simulated
from thinghistory import HistoryParameters, ManualClock, Recorder
from thinghistory.core.history import history

HOUR, DAY = 3600, 86_400


def hours(meter, **more):
    return HistoryParameters(**{"sampling_window": "1h", "compute": ["increase"], "meter": meter} | more)


def increases(entries):
    """Of each window's newest entry."""
    return {entry.time_ns // 10**9: entry.values["x.Increase"] for entry in entries}


EXAMPLES = [
    ("total", [100, 0, 0, 101], [0, 0, 1]),
    ("total", [100, 0, 2, 5], [0, 2, 3]),
    ("total", [50, 600, 51, 52], [0, 1, 1]),
    ("total", [8400, 8401, 9999, 8402, 8403, 8404], [1, 0, 1, 1, 1]),
    ("total", [8400, 8401, 8900, 8900, 8402], [1, 0, 0, 1]),
    ("total", [8400, 8401, -999, 0, 8402, 8405], [1, 0, 0, 1, 3]),
    ("total", [34000, 500, 501, 34001], [0, 0, 1]),
    ("total", [8000, 8001, 3500, 3501, 3502], [1, 0, 1, 1]),
    ("total", [8000, 8001, 0, 3500, 3501], [1, 0, 0, 1]),
    ("total", [8000, 8001, 7700, 7701], [1, 0, 1]),
    ("total", [8000, 8001, 0.5, 1.5], [1, 0.5, 1]),
    ("total", [50, 51, 600, 601, 602], [1, 549, 1, 1]),
    ("total", [9000, 8999, 8997, 8998], [-1, -2, 1]),
    ("total", [50, 600, 51, 600, 52, 53], [0, 1, 0, 1, 1]),
    ("total", [600, 50, 51, 52], [0, 1, 1]),
    ("total", [40, 50, 120, 70, 80], [10, 0, 20, 10]),
    ("total", [40, 50, 20, 70, 80], [10, 0, 20, 10]),
    ("total", [0.1, 0.2, 9.9e37, 4294967295, 0.3], [0.1, 0, 0, 0.1]),
    ("total", [8400, *[0, 8400] * 20, 8401], [0] * 40 + [1]),
    ("total", [8400, *[8900, 8400] * 20, 8401], [0] * 40 + [1]),
    ("total", [8400, *[0] * 200, 8401], [0] * 200 + [1]),
    ("total", [-2, -1, 0, 1], [1, 1, 1]),
    ("resetting", [2, 0, 3], [0, 3]),
    ("resetting", [5, 4.99, 6], [-0.01, 1.01]),
    ("resetting", [4.8, 4.9, 5, 0, 5.1, 5.2], [0.1, 0.1, 0, 0.1, 0.1]),
    ("resetting", [4.8, 4.9, 5, 0, 5.1, 10.2], [0.1, 0.1, 0, 5.1, 5.1]),
    ("resetting", [4.8, 4.9, 999, 5.1, 5.2], [0.1, 0, 0.2, 0.1]),
    ("resetting", [0, 1, 0, 1, 0, 1], [1, 0, 1, 0, 1]),
    ("resetting", [0, 7, 7, 7] * 12, [7, 0, 0, 0] * 11 + [7, 0, 0]),
    ("resetting", [0, 7, 0, 7, 6.5], [7, 0, 7, 6.5]),
    ("net", [10, 5, 0, -5, -15], [-5, -5, -5, -10]),
    ("net", [500, 499, 0, 0, 496, 497], [-1, 0, 0, -3, 1]),
    ("net", [0, 0.01, 0.02, 5, 10, 5, 0.03, 0.04], [0.01, 0.01, 4.98, 5, -5, -4.97, 0.01]),
]


@pytest.mark.parametrize(("meter", "readings", "expected"), EXAMPLES)
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_examples_live_and_read(recorder, clock, meter, readings, expected, order):
    by_hour, at_once = (recorder.register("a", hours(meter, sampling_window=each)) for each in ("1h", "1y"))
    for hour, reading in [*enumerate(readings)][order]:
        recorder.thing("a").set("x", reading, HOUR * hour)
        clock.advance(HOUR + 5)
    expected = pytest.approx({HOUR * hour: rise for hour, rise in enumerate([0, *expected])}, abs=1e-9)
    assert increases(by_hour.get_thing_history(0)) == expected
    assert increases(recorder.read("a", hours(meter))) == expected
    for hour in range(min(len(readings), 8)):
        [entry] = recorder.read("a", hours(meter), start=HOUR * hour, end=HOUR * hour + 1)
        assert entry.values["x.Increase"] == pytest.approx(expected.expected[HOUR * hour], abs=1e-9)
    recorder.close_windows()
    assert increases(at_once.get_thing_history()) == pytest.approx(
        {0: sum(expected.expected.values())}, abs=1e-9
    )


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_false_high_is_revised_when_the_meter_returns_after_a_kill(tmp_path, clock, checkpointed):
    with Recorder(tmp_path, clock=clock) as recorder:
        recorder.register("a", hours("total"), token="t")
        for reading in 50, 600:
            recorder.thing("a").set("x", reading)
            clock.advance(HOUR + 5)
        assert not checkpointed or checkpoint(recorder)
        recorder._engine.broken = True
    with Recorder(tmp_path, clock=clock) as recorder:
        recorder.thing("a").set("x", 51)
        clock.advance(5)
        entries = recorder.consumer("t").get_thing_history()
    assert [(e.time.hour, e.values["x.Increase"], e.revised) for e in entries] == [
        (0, 0, False),
        (1, 550, False),
        (1, 0, True),
    ]


@pytest.mark.parametrize(("meter", "expected"), [("total", 0), ("resetting", 0), ("net", -2)])
def test_a_fall_across_a_long_silence(recorder, meter, expected):
    recorder.thing("a").extend([0, HOUR, 101 * DAY], {"x": [49, 50, 48]})
    assert increases(recorder.read("a", hours(meter)))[101 * DAY] == expected


@pytest.mark.parametrize("meter", ["total", "resetting", "net"])
@pytest.mark.parametrize(("stamp", "stray"), [(7, 8402), (7, 0), (4_070_908_800, 8402), (4_070_908_800, 0)])
def test_a_stray_stamp_books_nothing_and_is_not_revised(meter, stamp, stray):
    with Recorder(clock=(clock := ManualClock(START))) as recorder:
        consumer = recorder.register("a", hours(meter))
        for hour in range(10):
            recorder.thing("a").set("x", 8400 + hour)
            if hour == 2:
                recorder.thing("a").set("x", stray, stamp)
            clock.advance(HOUR)
        recorder.close_windows()
        entries = consumer.get_thing_history()
    assert [entry.values["x.Increase"] for entry in entries if entry.time.year == 2024] == [0] + [1] * 9
    assert [entry.values["x.Increase"] for entry in entries if entry.time.year != 2024] == [0]


def add_faults(simulated, random, meter, pace):
    """Adds a fault every 12 to 40 readings. `pace` is the largest true step."""
    at = 6
    while (at := at + int(random.integers(12, 40))) < len(simulated.times) - 20:
        level, length = simulated.readings[at - 1], int(random.integers(1, 6))
        far = abs(level) > 150 * pace
        # A daily counter that stands, shows zero and has the same again may have done just that.
        shows_pace = meter != "resetting" or np.count_nonzero(simulated.ran[at - 6 : at]) > 1
        match random.choice(["spike", "dropout", "low", "outage", "reset", "swap"]):
            case "spike":
                high = level + pace * 10 ** random.uniform(3.2, 9)
                simulated.falsify(at, high + random.integers(2) * pace * np.arange(length))
            case "dropout" if far and shows_pace:
                simulated.falsify(at, [0] * length)
            case "low" if far:
                simulated.falsify(at, random.uniform(-1, 0.3) * level + np.arange(length) * pace / 10)
            case "outage":
                simulated.outage(at, length)
            case "reset" if meter == "total" and far and simulated.ran.min() >= 0:
                simulated.go_on_from(at, *[min(simulated.ran[at], pace / 10) * random.integers(2)] * 2)
                break
            case "swap" if meter == "total" and level > 2000 * pace:
                simulated.go_on_from(at, level * random.uniform(0.3, 0.8), 0)


def simulate(seed, meter, shape, *, dirty):
    random = np.random.default_rng(seed)
    steps = np.round(shape(random, 480) * 10.0 ** random.integers(-3, 4), 6)
    pace, interval = abs(steps).max(), int(random.choice([1, 10, 60, 900, HOUR, DAY]))
    both_ways = meter == "total" and shape is meters.solar_house
    level = round(pace * random.choice([1e3, 1e6] if both_ways else [0, 3, 200, 1e4, 1e6]), 3)
    simulated = Simulated.of(steps, level, interval, 24 if meter == "resetting" and not dirty else None)
    if meter == "resetting" and not dirty:
        # A day's first reading that is not well under the last of the day before shows no reset.
        before, after = simulated.readings[23:-1:24], simulated.readings[24::24]
        simulated.ran[24::24] = np.where(after >= 0.99 * before, after - before, after)
    if dirty:
        add_faults(simulated, random, meter, pace)
    return simulated, interval * int(random.choice([1, 3, 24])), pace


ONE_WAY = [meters.steady, meters.household, meters.car, meters.rain]
KINDS = [(meter, shape) for meter in ("total", "resetting", "net") for shape in ONE_WAY]
KINDS += [("total", meters.solar_house), ("net", meters.solar_house)]


@pytest.mark.parametrize(("meter", "shape"), KINDS)
@pytest.mark.parametrize("dirty", [False, True])
def test_every_window_has_what_the_meter_ran(meter, shape, dirty):
    for seed in range(40):
        simulated, window, pace = simulate(seed, meter, shape, dirty=dirty)
        with Recorder() as recorder:
            times, readings = simulated.sent()
            recorder.thing("a").extend(times, {"x": readings})
            found = increases(recorder.read("a", hours(meter, sampling_window=window)))
        assert (seed, found) == (seed, pytest.approx(simulated.truth(window), abs=pace * 1e-4))


@pytest.mark.parametrize(("meter", "shape"), KINDS)
@pytest.mark.parametrize("shuffled", [False, True])
def test_readings_in_any_order_and_lots_end_as_a_read_in_any_slices(monkeypatch, meter, shape, shuffled):
    simulated, window, pace = simulate(1, meter, shape, dirty=True)
    (times, readings), parameters = simulated.sent(), hours(meter, sampling_window=window)
    random, truth = np.random.default_rng(2), pytest.approx(simulated.truth(window), abs=pace * 1e-4)
    order = np.argsort(np.arange(len(times)) + shuffled * random.exponential(30, len(times)))
    with Recorder(clock=(clock := ManualClock(START))) as recorder:
        consumer = recorder.register("a", parameters)
        for rows in np.split(order, np.flatnonzero(random.random(len(order)) < 0.12)):
            recorder.thing("a").extend(times[rows], {"x": readings[rows]})
            clock.advance(int(random.choice([0, 6])))
        recorder.close_windows()
        assert increases(consumer.get_thing_history(0)) == truth
        monkeypatch.setattr(history, "SLICE_SAMPLES", 7)
        assert increases(recorder.read("a", parameters)) == truth


@pytest.mark.parametrize("meter", ["total", "resetting", "net"])
def test_any_readings_at_all_give_the_same_one_by_one_as_at_once(recorder, meter):
    """Most are false, so that verdicts depend on one another as far as they can."""
    random = np.random.default_rng(3)
    levels = random.choice([0, 500, 8400, 8400, 8400, 9999], (40, 300))
    readings = np.where(levels, levels + np.cumsum(random.integers(0, 2, levels.shape), axis=1), 0)
    columns = {f"m{number}": each for number, each in enumerate(readings)}
    consumer = recorder.register("a", hours(meter, cooldown_period=1))
    for hour in range(300):
        recorder.thing("a").extend(
            [HOUR * hour], {name: each[hour : hour + 1] for name, each in columns.items()}
        )
    recorder.close_windows()
    assert consumer.get_thing_history(0) == recorder.read("a", hours(meter))
