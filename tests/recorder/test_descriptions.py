"""Units, kinds and valid ranges."""

import math

import numpy as np
import pytest

from tests.durability.ledger import checkpoint
from tests.recorder.helpers import minutes, polled, put
from thinghistory import Recorder


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_later_call_wins_field_by_field_and_the_directory_remembers(tmp_path, checkpointed):
    with Recorder(tmp_path) as recorder:
        recorder.describe("plant/*", "temp*", unit="°C", valid=(-50, 150), kind="gauge")
        recorder.describe(["plant/oven"], "temp", valid=(0, math.inf), kind=None)
        recorder.describe("plant/*", "temp*", unit="K")
        recorder.thing("plant/oven").update({"temp": 900, "temp2": 900, "door": True})
        assert not checkpointed or checkpoint(recorder)
        recorder._engine.broken = True
    for read_only in True, False:
        with Recorder(tmp_path, read_only=read_only) as recorder:
            oven = recorder.thing("plant/oven")
            assert oven.values == {"temp": 900, "temp2": "900", "door": True}
            assert oven.descriptions == {
                "temp": {"unit": "K", "valid": (0, None)},
                "temp2": {"unit": "K", "kind": "gauge", "valid": (-50, 150)},
            }
            assert recorder.thing("plant/new").description("temp") == oven.description("temp2")
            assert recorder.thing("house").description("temp") == {}


def test_describing_again_adds_no_rule(recorder):
    for _ in range(3):
        recorder.describe("a", "x", unit="V")
    assert recorder.descriptions() == [{"things": ["a"], "properties": ["x"], "unit": "V"}]


def test_a_number_outside_its_range_is_text_from_then_on(recorder):
    consumer, updates = recorder.register("a", minutes("avg", "n", properties=["x"])), recorder.register("a")
    put(recorder, (0, 200))
    recorder.describe("a", ["x", "on"], valid=(2, 150))
    recorder.thing("a").update({"x": -999, "y": -999, "on": True}, 1)
    recorder.thing("a").extend([2, 3, 4, 5], {"x": np.array([150, 150.5, np.nan, 10])})
    recorder.describe("a", "x", valid=None)
    put(recorder, (6, 240))
    recorder.close_windows()
    assert polled(consumer) == [(0, {"x": 240, "x.Avg": 150, "x.N": 4})]
    for batch in updates.get_thing_history(), recorder.read("a"):
        assert repr([entry.values["x"] for entry in batch]) == "[200, '-999', 150.0, '150.5', nan, 10.0, 240]"
        assert batch[1].values == {"x": "-999", "y": -999, "on": True}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"kind": "metre"}, "kind must be one of gauge, meter, resetting_meter, amount, state, angle"),
        ({"valid": (150, -50)}, "valid is upside down: its lowest, 150, is above its highest, -50"),
        ({"valid": (0, math.nan)}, "must not have NaN"),
        ({"valid": (0, 10**400)}, "room for a finite number"),
        ({"valid": "05"}, "must be two numbers"),
        ({"unit": 5}, "unit must be text"),
        ({"units": "V"}, "did you mean 'unit'"),
        ({}, "needs a unit, a kind or a valid range"),
    ],
)
def test_a_wrong_description_is_refused_with_its_cause(recorder, fields, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        recorder.describe("*", "*", **fields)
    assert recorder.descriptions() == []
