"""What goes in comes out exactly, in every form; what is wrong is refused, and records nothing."""

import json
import math
import subprocess
import sys
import tracemalloc
from collections import deque
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import attrs
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.recorder.helpers import minutes, put, seen
from thinghistory import HistoryParameters, Recorder, Rows, ThingHistoryError
from thinghistory.core import catalog

scalars = st.none() | st.booleans() | st.floats() | st.integers(-(2**63), 2**64 - 1) | st.text() | st.binary()
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5
)


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@settings(max_examples=25)
@given(st.lists(values, min_size=1, max_size=12))
def test_a_value_comes_back_exactly(tmp_path_factory, given_values):
    directory, given_values = tmp_path_factory.mktemp("values"), given_values * 2  # again, by the hot path
    with Recorder(directory) as recorder:
        recorder.register("*", token="all")
        put(recorder, *enumerate(given_values), thing="set")
        for at, value in enumerate(given_values):
            recorder.thing("update").update({"x": value, "y": "beside"}, float(at))
        recorder.thing("extend").extend(np.arange(len(given_values)), {"x": given_values})
        assert repr(recorder.thing("set").get("x")) == repr(given_values[-1])
    with Recorder(directory) as recorder:
        delivered = recorder.consumer("all").get_thing_history()
        assert repr([entry.values["x"] for entry in delivered]) == repr(given_values * 3)
        for thing in "set", "update", "extend":
            assert repr([entry.values["x"] for entry in recorder.read(thing)]) == repr(given_values)


def test_values_at_the_limits_and_ones_that_look_like_records(recorder):
    lookalike = 0xFFF5_0000_0000_0003
    given_values = [
        "é" * 2**19,
        nested(64),
        lookalike,
        lookalike - 2**64,
        lookalike.to_bytes(8, "little") * 9,
    ] * 2
    put(recorder, *enumerate(given_values))
    assert [entry.values["x"] for entry in recorder.read("a")] == given_values


def test_numpy_scalars_count_as_their_python_kind(recorder):
    given_values = [np.float32(0.5), np.int8(3), np.uint64(2**63), np.bool_(True), np.str_("on")] * 2
    put(recorder, *enumerate(given_values))
    assert repr([entry.values["x"] for entry in recorder.read("a")]) == repr([0.5, 3, 2**63, True, "on"] * 2)


def test_the_caller_may_change_what_it_gave(recorder):
    given_list, times, column = [1], np.array([1], "datetime64[ns]"), np.array([1.0])
    put(recorder, (0, given_list))
    recorder.thing("a").extend(times, {"x": column})
    given_list[0], times[0], column[0] = 2, np.datetime64(5, "s"), 2
    assert seen(recorder.read("a")) == [(0, {"x": [1]}), (1e-9, {"x": 1.0})]


def test_updates_of_ever_new_shapes_stay_whole(recorder):
    updates = [{f"p{bit}": float(shape) for bit in range(7) if shape >> bit & 1} for shape in range(1, 128)]
    for update in updates * 2:
        recorder.thing("a").update(update, 0)
    assert [entry.values for entry in recorder.read("a")] == updates * 2


@pytest.mark.parametrize(
    ("at", "expected"),
    [
        (1_700_000_000.1, 1_700_000_000_100_000_000),
        (-0.0000014, -1000),
        (np.float64(1.5), 1_500_000_000),
        (datetime(1970, 1, 1, 1, tzinfo=timezone(timedelta(hours=1))), 0),
        (pd.Timestamp(123, tz="Asia/Tokyo"), 123),
        (np.datetime64("1970-01-02"), 86_400 * 10**9),
    ],
)
def test_times(recorder, at, expected):
    put(recorder, (at, 1.0), (at, 1.0))
    recorder.thing("a").extend([at], {"x": [1.0]})
    assert [entry.time_ns for entry in recorder.read("a")] == [expected] * 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: a.set("", 1.0), ValueError, "1 to 1,024 bytes"),
        (lambda a: a.set("é" * 513, 1.0), ValueError, "1 to 1,024 bytes"),
        (lambda a: a.set(["x"], 1.0, 1.0), TypeError, "must be text"),
        (lambda a: a.set("\ud800", 1.0), ValueError, "Unicode"),
        (lambda a: a.set("s", "\ud800"), ValueError, "'s' is not valid Unicode"),
        (lambda a: a.set("x", (1, 2)), TypeError, "not tuple"),
        (lambda a: a.set("i", 2**64), ValueError, "64 bits"),
        (lambda a: a.set("s", "x" * (2**20 + 1)), ValueError, "'s' is larger than 1 MiB"),
        (lambda a: a.set("x", [[0.5] * 1000] * 10**6), ValueError, "1 MiB"),
        (lambda a: a.set("x", nested(65)), ValueError, "64 levels"),
        (lambda a: a.set("x", 1.0, datetime(2024, 1, 1)), ValueError, "no time zone"),
        (lambda a: a.set("x", 1.0, 1.7e12), ValueError, "divide milliseconds"),
        (lambda a: a.set("x", 1.0, math.nan), ValueError, "epoch seconds"),
        (lambda a: a.set("x", 1.0, "2024-01-01"), TypeError, "aware datetime"),
        (lambda a: a.set("x", 1.0, at_ns=1.5), TypeError, "at_ns must be an int"),
        (lambda a: a.set("x", 1.0, 1.0, 1), ValueError, "not both"),
        (lambda a: a.update([("x", 1)]), TypeError, "mapping"),
        (lambda a: a.update({"new": 1.0, "y": object()}), TypeError, "'y'"),
        (lambda a: a.update({"new": 1.0, 2: 2.0}), TypeError, "must be text"),
        (lambda a: a.extend([1, 2], {"new": [1, 2], "y": [1]}), ValueError, "2 times.*'y'"),
        (lambda a: a.extend([1, 2], {"new": [1, 2], "y": [1, {3}]}), TypeError, "not set"),
        (lambda a: a.extend(np.array(["NaT", 1], "M8[s]"), {"new": [1, 2]}), ValueError, "NaT"),
        (lambda a: a.extend(np.array(["2500"], "M8[Y]"), {"new": [1]}), ValueError, "years"),
        (lambda a: a.extend(pd.date_range("2024", periods=1), {"new": [1]}), ValueError, "tz_localize"),
        (lambda a: a.extend(pl.Series([datetime(2024, 1, 1)]), {"new": [1]}), ValueError, "no time zone"),
        (lambda a: a.extend(pa.array([datetime(2024, 1, 1)]), {"new": [1]}), ValueError, "no time zone"),
        (lambda a: a.extend(deque([1.0, True]), {"new": [1, 2]}), TypeError, "not True"),
        (lambda a: a.extend([1], {"new": np.array([1j])}), TypeError, "complex"),
    ],
)
def test_a_bad_call_is_refused_and_records_nothing(recorder, call, error, message):
    known = {"x": 0.5, "i": 1, "s": "on"}
    for name, value in known.items():
        recorder.thing("a").set(name, value, 0.0)
    with pytest.raises(error, match=message) as caught:
        call(recorder.thing("a"))
    assert isinstance(caught.value, ThingHistoryError)
    assert (recorder.thing("a").values, recorder.status()["samples"]) == (known, 3)


def test_the_number_of_properties_is_limited(recorder, monkeypatch):
    monkeypatch.setattr(catalog, "MAX_PROPERTIES", 2)
    with pytest.raises(ValueError, match="2 properties at most"):
        recorder.thing("a").update({"x": 1, "y": 2, "z": 3})
    recorder.thing("b").update({"x": 1, "y": 2})
    assert recorder.things() == ["b"]


@pytest.mark.parametrize(
    ("given_fields", "message"),
    [
        ({"compute": ["avrg"]}, "did you mean 'avg'"),
        ({"timezone": "Europe/Berln"}, "did you mean 'Europe/Berlin'"),
        ({"timezone": "../../etc/passwd"}, "unknown timezone"),
        ({"sampling_window": "1 fortnight"}, "sampling_window must be a duration"),
        ({"sampling_window": -1}, "must not be negative"),
        ({"sampling_window": math.nan}, "100 years"),
        ({"max_count": 1.5}, "max_count must be a whole number"),
        ({"meter": "daily"}, "total, resetting"),
        ({"changes_only": "yes"}, "true or false"),
        ({"changes_only": True, "sampling_window": 1}, "single updates"),
        ({"compute": ["avg"]}, "need a sampling_window"),
        ({"properties": ["x.Avg"]}, "need a sampling_window"),
        ({"persistent": True}, "needs a recorder with a directory"),
        ({"sampling_windw": 1}, "did you mean 'sampling_window'"),
    ],
)
def test_bad_parameters_are_refused(recorder, given_fields, message):
    with pytest.raises(ThingHistoryError, match=message):
        recorder.register("a", HistoryParameters.from_dict(given_fields))
    assert recorder.consumers() == []


def test_parameters_compare_by_meaning():
    forms = ["1h30m", "90min", 5400, 5400.0, timedelta(hours=1.5), "1.5h"]
    assert len({HistoryParameters(sampling_window=form) for form in forms}) == 1
    assert minutes("n", "avg", timezone=UTC, cooldown_period=5) == minutes("avg", "n")
    assert HistoryParameters(sampling_window="1y") == HistoryParameters(sampling_window="12mo")
    assert attrs.evolve(HistoryParameters(), sampling_window="1m") == minutes()
    unusual = minutes("std", window_offset="-90m", timezone="+05:30", cooldown_period=0, properties=[])
    assert HistoryParameters.from_dict(json.loads(json.dumps(unusual.to_dict()))) == unusual


@pytest.mark.parametrize(
    "frame", [lambda data: pd.DataFrame({k: pd.array(v) for k, v in data.items()}), pl.DataFrame, pa.table]
)
def test_extend_takes_a_frame_and_keeps_its_types(recorder, frame):
    data = {"i": [2**60 + 1, None], "f": [0.5, 1.5], "s": ["on", None], "b": [True, False]}
    recorder.thing("a").extend(pd.date_range("2024", periods=2, tz="UTC"), frame(data))
    assert repr([entry.values for entry in recorder.read("a")]) == repr(pl.DataFrame(data).to_dicts())


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        (deque, [1, "on"]),
        (deque, [1, 2.5]),
        (lambda cells: dict(enumerate(cells)).values(), [True, 2**63]),
        (lambda cells: pd.Series(pd.Categorical.from_codes([0, -1], cells[:1])), [2**60 + 1, None]),
        (lambda cells: pd.Series(cells, dtype=pd.ArrowDtype(pa.list_(pa.int64()))), [[1], None]),
        *((kind, cells) for kind in (pl.Series, pa.array) for cells in ([[1], [2, 3]], [{"a": 1}, {"a": 2}])),
    ],
)
def test_a_column_of_any_kind_gives_its_own_cells(recorder, column, cells):
    recorder.thing("a").extend([1, 2], {"x": column(cells)})
    assert repr([entry.values["x"] for entry in recorder.read("a")]) == repr(cells)


@pytest.mark.parametrize(
    "column",
    [pd.Series, pl.Series, pa.array, lambda cells: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(cells)))],
)
def test_a_column_of_times_with_a_zone_keeps_its_instants(recorder, column):
    noon = datetime(2024, 7, 1, 12, tzinfo=ZoneInfo("Europe/Berlin"))
    recorder.thing("a").extend(column([noon]), {"x": [1]})
    assert recorder.read("a")[0].time == noon


@pytest.mark.parametrize("name", ["CST", "EST", "UTC"])
def test_a_fixed_zone_counts_by_its_offset_whatever_its_name(name):
    china = timezone(timedelta(hours=8), name)
    assert HistoryParameters(timezone=china) == HistoryParameters(timezone="+08:00")


def test_extend_of_many_things_happens_once_for_a_key(recorder, clock):
    rows = Rows(["a", "b"], [0, 1, 2], {"x": np.ma.MaskedArray([1, 2, 3], [0, 0, 1])}, thing_index=[1, 0, 1])
    assert [recorder.extend(rows, once="key"), recorder.extend(rows, once="key")] == [True, False]
    assert [(entry.thing, entry.values) for entry in recorder.read("*")] == [("b", {"x": 1}), ("a", {"x": 2})]
    clock.advance("24h")
    assert recorder.extend(rows, once="key")


def test_a_batch_in_each_form(recorder):
    recorder.thing("a").update({"time": 2**60 + 1, "f": math.nan, "raw": b"\xff"}, at_ns=1)
    recorder.thing("b").update({"f": 0.5, "raw": {1: [math.inf, b"\0"]}}, 1.5)
    batch = recorder.read("*", HistoryParameters(timezone="Asia/Kolkata"))
    times = "1970-01-01T05:30:00.000000001+05:30", "1970-01-01T05:30:01.500+05:30"
    contents = {"time": 2**60 + 1, "f": None, "raw": "/w=="}, {"f": 0.5, "raw": {"1": [None, "AA=="]}}
    forms = [
        {"sequence": number, "thing": thing, "time": time, "end": time, "values": content}
        for number, thing, time, content in zip((1, 2), "ab", times, contents, strict=True)
    ]
    assert list(map(json.loads, batch.to_json_lines().splitlines())) == [e.to_json() for e in batch] == forms
    assert tuple(map(json.loads, batch.values_json())) == contents
    assert batch.to_numpy()["[time]"].tolist() == batch.to_arrow()["[time]"].to_pylist() == [2**60 + 1, None]
    assert batch.to_pandas()["[time]"][0] == 2**60 + 1
    assert batch.to_pandas()["time"][1].isoformat() == "1970-01-01T05:30:01.500000+05:30"
    assert (batch[-1].thing, [entry.thing for entry in batch[::-1]], list(batch[5:])) == ("b", ["b", "a"], [])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([2**60 + 1, None], [2**60 + 1, None]),
        ([21, 21.5, None], [21.0, 21.5, None]),
        ([2**53 + 1, 0.5], ["9007199254740993", "0.5"]),
        ([0.5, -(2**53) - 1], ["0.5", "-9007199254740993"]),
        ([2**63, -1], ["9223372036854775808", "-1"]),
        ([True, 2], ["true", "2"]),
    ],
)
def test_arrow_has_numbers_where_they_are_exact(recorder, cells, expected):
    recorder.thing("a").extend(range(len(cells)), {"x": cells})
    assert repr(recorder.read("a").to_arrow()["x"].to_pylist()) == repr(expected)


def test_json_takes_memory_in_proportion_to_its_text(recorder):
    recorder.thing("a").extend(np.arange(20_000), {"x": np.arange(20_000)})
    batch = recorder.read("a")
    tracemalloc.start()
    try:
        text = batch.to_json_lines()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * len(text)


def test_an_empty_batch_in_each_form(recorder):
    batch = recorder.read("*")
    assert (
        list(batch.to_numpy())
        == list(batch.to_pandas())
        == batch.to_arrow().column_names
        == ["thing", "time"]
    )
    assert batch.to_json_lines() == ""


def test_recording_loads_no_heavy_library():
    code = "import sys, thinghistory as t; t.Recorder().thing('a').set('x', 1); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sqlalchemy", "polars", "pandas", "pyarrow", "fastapi", "httpx", "click"} & set(loaded)


def test_current_gives_an_entry_for_each_thing_by_name(recorder, clock):
    assert list(recorder.current()) == []
    clock.advance(100)
    put(recorder, (7, 1.5), (3, 0.5), thing="b")
    put(recorder, (2, "on"), thing="b", name="x.Avg")
    put(recorder, (5, 2), thing="a")
    put(recorder, (9, 9), thing="gone")
    recorder.delete_thing("gone")
    assert [entry.thing for entry in recorder.current()] == ["a", "b"]
    assert seen(recorder.current()) == [(5, {"x": 2}), (7, {"x": 1.5, "x.Avg": "on"})]
    assert seen(recorder.current(["a", "c*"])) == [(5, {"x": 2})]
