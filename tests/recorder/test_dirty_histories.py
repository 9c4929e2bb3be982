"""Histories longer than the state machine's, late and with kills, beside the plain model."""

import math

import numpy as np
import pytest

from tests.recorder import model
from thinghistory import HistoryParameters, ManualClock, Recorder
from thinghistory.core.history import history
from thinghistory.core.windows import held

START = 1_698_541_180  # 20 s before the clocks go back in Berlin


def updates(random):
    """(arrival, time, thing, values) of a dirty meter and a state, by arrival."""
    found, time, level = [], 0, 8400.0
    for number in range(220):
        time += int(random.choice([0, 1, 2, 3, 45], p=[0.05, 0.7, 0.12, 0.1, 0.03]))
        level = 1.0 if random.random() < 0.01 else level + int(random.choice([0, 1, -1], p=[0.3, 0.68, 0.02]))
        readings = [level, 0.0, 3 * level, 500.0 + number, None, "unavailable"]
        values = {"x": readings[random.choice(6, p=[0.8, 0.06, 0.05, 0.05, 0.02, 0.02])]}
        if random.random() < 0.15:
            values = {"mode": ["a", "b", True, None][random.integers(4)]}
        delay = (random.random() < 0.15) * random.exponential(80)
        found.append((math.ceil(time + delay), time, "aaab"[random.integers(4)], values))
    return sorted(found, key=lambda update: update[0])


@pytest.mark.parametrize("seed", range(6))
def test_a_consumers_newest_entries_and_a_read_equal_the_model(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(history, "SLICE_SAMPLES", 20)
    monkeypatch.setattr(held, "AT_ONCE", 5)
    random, clock, samples = np.random.default_rng(seed), ManualClock(START), []
    parameters = HistoryParameters(
        sampling_window=[7, 20][seed % 2],
        compute=model.SUFFIXES,
        meter=["total", "resetting", "net"][seed % 3],
        max_hold=[None, 25][seed // 3 % 2],
        timezone="Europe/Berlin",
    )
    recorder, registers_at = Recorder(tmp_path, clock=clock), random.integers(150)
    for order, (arrival, time, thing, values) in enumerate(updates(random)):
        if order == registers_at:
            recorder.register("*", parameters, token="t")
        clock.advance(START + arrival - clock.time_ns() // 10**9)
        recorder.thing(thing).update(values, START + time)
        samples += [model.Sample(thing, name, (START + time) * 10**9, order, values[name]) for name in values]
        if (luck := random.random()) < 0.03:
            recorder._engine.broken = luck < 0.015
            recorder.close()
            recorder = Recorder(tmp_path, clock=clock)
        elif luck < 0.04:
            recorder.close_windows()
    end = model.bounds(parameters, clock.time_ns() + 100 * 10**9)[0]
    clock.advance(300)
    expected = model.all_windows(samples, parameters, 0, clock.time_ns(), end)
    with recorder:
        for batch in (
            recorder.consumer("t").get_thing_history(0),
            recorder.read("*", parameters, end=end / 1e9),
        ):
            newest = {(entry.thing, entry.time_ns): entry.values for entry in batch if entry.time_ns < end}
            assert {key for key, values in newest.items() if values} == expected.keys()
            for key, values in expected.items():
                model.assert_same_values(newest[key], values)
