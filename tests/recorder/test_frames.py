"""Batches as frames, long and wide, and frames and texts as arguments."""

import asyncio
from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.recorder.helpers import minutes, put, seen
from thinghistory import HistoryBatch, HistoryParameters

FORMS = {
    "pandas": lambda batch, **how: pl.from_pandas(batch.to_pandas(**how)),
    "arrow": lambda batch, **how: pl.from_arrow(batch.to_arrow(**how)),
    "polars": HistoryBatch.to_polars,
}


@pytest.fixture
def revised(recorder):
    consumer = recorder.register("*", minutes("n", timezone="Europe/Berlin"))
    put(recorder, (0, 1.5), (60, "unavailable"))
    put(recorder, (60, "on"), thing="b.1", name="end")
    recorder.close_windows()
    put(recorder, (1, 2.5))
    recorder.close_windows()
    return consumer.get_thing_history()


@pytest.mark.parametrize("form", FORMS)
def test_a_frame_tells_a_windows_entries_apart(revised, form):
    frame = FORMS[form](revised[[*revised.things].index("b.1") :])
    assert frame.columns[:5] == ["thing", "time", "end", "revised", "partial"]
    assert frame["revised"].to_list() == [False, True]
    assert frame["[end]"].to_list() == ["on", None]
    assert frame["end"][1].isoformat() == "1970-01-01T01:01:00+01:00"


@pytest.mark.parametrize("form", FORMS)
def test_a_wide_frame_has_each_windows_newest_entry(revised, form):
    frame = FORMS[form](revised, wide=True)
    assert frame["time"].dt.minute().to_list() == [0, 1]
    assert frame.drop("time").to_dict(as_series=False) == {
        "a.x": [2.5, None],
        "a.x.N": [2, 1],
        "[b.1].end": [None, "on"],
        "[b.1].end.N": [None, 1],
    }


@pytest.mark.parametrize("form", FORMS)
def test_updates_of_one_instant_share_a_wide_row(recorder, form):
    assert FORMS[form](recorder.read("*"), wide=True).columns == ["time"]
    put(recorder, (0, 1), (0, 2), (1, 3))
    put(recorder, (0, True), name="y")
    assert FORMS[form](recorder.read("*")).columns == ["thing", "time", "x", "y"]
    assert FORMS[form](recorder.read("*"), wide=True).drop("time").rows() == [(2, True), (3, None)]


def test_arrow_consumers_take_a_batch_as_it_is(revised):
    assert pa.table(revised).to_pylist() == revised.to_arrow().to_pylist()
    assert pl.DataFrame(revised).equals(revised.to_polars())


TIMES = [datetime(2024, 5, 1, hour, tzinfo=UTC) for hour in (1, 2)]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"x": [1, 2]}, pd.DatetimeIndex(TIMES)),
        pd.DataFrame({"stamp": TIMES, "x": [1, 2]}),
        pd.DataFrame({"time": [each.timestamp() for each in TIMES], "x": [1, 2]}),
        pl.DataFrame({"x": [1, 2], "ts": TIMES}),
        pa.table({"time": TIMES, "x": [1, 2]}),
    ],
)
def test_extend_takes_a_frame_with_its_times(recorder, frame):
    recorder.thing("a").extend(frame)
    assert [(entry.time, entry.values) for entry in recorder.read("a")] == [
        (TIMES[0], {"x": 1}),
        (TIMES[1], {"x": 2}),
    ]


def test_the_recorder_takes_a_frame_of_several_things(recorder):
    recorder.extend(pl.DataFrame({"thing": ["b", "a"], "time": TIMES, "x": [1, 2]}))
    assert [(entry.thing, entry.values) for entry in recorder.read("*")] == [("b", {"x": 1}), ("a", {"x": 2})]


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (pd.DataFrame({"x": [1]}), "it has no datetimes"),
        (pd.DataFrame({"a": TIMES, "b": TIMES}), "it has times in 'a' and 'b'"),
        (pd.DataFrame({"x": [1]}, pd.DatetimeIndex(["2024-05-01"])), "has no time zone"),
        ([1, 2], "times and columns, or one frame"),
    ],
)
def test_a_frame_with_no_clear_times_is_refused(recorder, frame, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        recorder.thing("a").extend(frame)


def test_start_and_end_may_be_text(recorder, clock):
    put(recorder, (0, 1), (3600, 2), (7200, 3))
    clock.advance("3h")
    berlin = HistoryParameters(timezone="Europe/Berlin")
    assert seen(recorder.read("a", berlin, start="1970-01-01T02:00", end="1h")) == [(3600, {"x": 2})]
    with pytest.raises(ValueError, match="start must be a time such as"):
        recorder.read("a", start="noon")


def test_async_for_polls_until_the_recorder_closes(recorder):
    consumer, got = recorder.register("a"), []

    async def poll():
        async for batch in consumer:
            got.append([entry.values["x"] for entry in batch])
            asyncio.get_running_loop().call_later(
                0.05, *((recorder.close,) if got[1:] else (put, recorder, (2, 3)))
            )

    put(recorder, (0, 1), (1, 2))
    asyncio.run(poll())
    assert got == [[1, 2], [3]]
