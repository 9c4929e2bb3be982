"""`summarize` in Python."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from thinghistory.core.errors import InvalidValueError
from thinghistory.files import file_history, staging
from thinghistory.files.summary import summarize

START = datetime(2024, 3, 29, tzinfo=UTC)


def log(minutes, values):
    return "time,v\n" + "".join(
        f"{START + timedelta(minutes=at):%FT%TZ},{value}\n" for at, value in zip(minutes, values, strict=True)
    )


def column(batch, key):
    return [entry.values.get(key) for entry in batch]


@pytest.mark.parametrize(
    ("open_windows", "cells_in_memory"),
    [(10**4, 0), (5, 10**6), (5, 100)],
    ids=["streamed", "in memory", "on disk"],
)
def test_windows_are_whole_in_any_row_order(save, small_blocks, monkeypatch, open_windows, cells_in_memory):
    monkeypatch.setattr(file_history, "MOST_OPEN_WINDOWS", open_windows)
    monkeypatch.setattr(staging, "CELLS_IN_MEMORY", cells_in_memory)
    rng = random.Random(5)
    path = save(log([rng.randrange(6000) for _ in range(300)], [rng.randrange(999) / 10 for _ in range(300)]))
    table = pd.read_csv(path, parse_dates=["time"]).set_index("time")["v"].resample("6h")
    expected = table.agg(["mean", "min", "max", "count"])
    batch = summarize(path, "6h")
    assert [entry.time for entry in batch] == list(expected.index)
    found = [column(batch, f"v.{key}") for key in ("Avg", "Min", "Max", "N")]
    np.testing.assert_allclose(np.transpose(found), expected)
    assert not any(entry.revised or entry.partial for entry in batch)


def test_files_of_one_thing_add_up(save):
    paths = [save(log([0, 1], [1, 2]), "a.csv"), save(log([2], [6]), "b.csv")]
    assert [(entry.thing, entry.values["v.Avg"]) for entry in summarize(paths, "1d")] == [
        ("a", 1.5),
        ("b", 6),
    ]
    assert column(summarize(paths, "1d", thing="one"), "v.Avg") == [3]


def test_calendar_windows(save):
    path = save(log(range(0, 6 * 1440, 60), range(144)))
    assert column(summarize(path, "1d", tz="Europe/Berlin"), "v.N") == [23, 24, 23, 24, 24, 24, 2]
    assert column(summarize(path, "1mo"), "v.N") == column(summarize(path, "1w"), "v.N") == [72, 72]
    assert column(summarize(path, "1d", window_offset="6h"), "v.N")[:2] == [6, 24]
    assert column(summarize(path, "1y"), "v.N") == column(summarize(path, "all"), "v.N") == [144]


def test_further_aggregates(save):
    path = save(log([0, 30, 45], [100, 0, 5]))
    [entry] = summarize(
        path, "1h", compute=["sum", "first", "time_avg", "increase"], max_hold="15m", meter="resetting"
    )
    assert entry.values == {"v": 5, "v.Sum": 105, "v.First": 100, "v.TimeAvg": 35, "v.Increase": 5}


@pytest.mark.parametrize("order", ["by time", "by thing", "newest first", "a few late"])
@pytest.mark.parametrize("options", [{}, {"max_hold": "20m", "meter": "resetting"}])
def test_totals_over_time_are_those_of_the_staged_values(save, small_blocks, monkeypatch, order, options):
    rng = random.Random(3)
    minutes = sorted(rng.choices([*range(900), *range(2000, 2500)], k=200))
    cells = (rng.choice([n, n + 0.5, n // 2, "", "off"]) for n in range(200))
    header, *lines = log(minutes, [f"{cell},{rng.choice('ab')}" for cell in cells]).splitlines()
    lines = {
        "by time": lines,
        "by thing": sorted(lines, key=lambda line: line[-1]),
        "newest first": lines[::-1],
        "a few late": [*lines[:50], *lines[55:], *lines[50:55]],
    }[order]
    path = save("\n".join([header + ",thing", *lines]))
    found = summarize(path, "1h", compute=["time_avg", "increase"], **options)
    monkeypatch.setattr(file_history, "MOST_OPEN_WINDOWS", 0)
    staged = summarize(path, "1h", compute=["time_avg", "increase"], **options)
    assert len(found) > 40
    for ours, theirs in zip(found, staged, strict=True):
        assert (ours.thing, ours.time, ours.partial) == (theirs.thing, theirs.time, False)
        assert ours.values == pytest.approx(theirs.values)


@pytest.mark.parametrize(("window", "aggregate"), [(None, "avg"), ("1h", "time_avg"), ("1h", "increase")])
def test_a_large_file_in_order_is_not_staged(save, small_blocks, monkeypatch, window, aggregate):
    monkeypatch.setattr(staging, "CELLS_IN_MEMORY", 10)
    monkeypatch.delattr(staging, "stage")
    batch = summarize(save(log(range(200), range(200))), window, compute=[aggregate, "n"])
    assert sum(column(batch, "v.N")) == 200


def test_a_note_is_given_once_however_often_the_file_is_read(save, caplog, monkeypatch):
    monkeypatch.setattr(staging, "CELLS_IN_MEMORY", 0)
    summarize(save(log(range(4), [1, -999, 2, -999])))
    assert caplog.text.count("--missing=-999") == 1


def test_an_offset_in_the_header_aligns_the_windows(save):
    path = save('"Date Time, GMT-04:00",v\n06/21/16 11:50:13 PM,1\n')
    assert summarize(path, "1d")[0].time.isoformat() == "2016-06-21T00:00:00-04:00"
    assert summarize(path, "1d", tz="UTC")[0].time.isoformat() == "2016-06-22T00:00:00+00:00"
    assert {entry.time.tzname() for entry in summarize([path, save(log([0], [1]), "b.csv")], "1d")} == {"UTC"}


@pytest.mark.parametrize(("step", "count", "window"), [(1, 1400, "30m"), (60, 700, "1d"), (1440, 5, "1d")])
@pytest.mark.parametrize("cells_in_memory", [10, 10**6])
def test_it_picks_a_window_and_says_which(save, caplog, monkeypatch, cells_in_memory, step, count, window):
    monkeypatch.setattr(staging, "CELLS_IN_MEMORY", cells_in_memory)
    path = save(log(range(0, step * count, step), range(count)))
    assert summarize(path) == summarize(path, window)
    assert f"the windows are {window} long" in caplog.text


def test_properties(save):
    path = save('time,temp,odd\n2024-03-14,1,"1,234"\n')
    assert summarize(path, "1d", properties=["t*"], compute=["n"])[0].values == {"temp": 1, "temp.N": 1}
    assert summarize(path, "1d", properties=["temp.Max"])[0].values == {"temp.Max": 1}
    with pytest.raises(InvalidValueError, match="no property 'Temp'; the nearest is 'temp'"):
        summarize(path, "1d", properties=["Temp"])


def test_mistakes(save, tmp_path):
    with pytest.raises(InvalidValueError, match="no option 'thing_columns': did you mean 'thing_column'"):
        summarize(save(log([0], [1])), thing_columns=["a"])
    with pytest.raises(InvalidValueError, match="no row has both a time and a value"):
        summarize(save(log([0], [""])))
    with pytest.raises(InvalidValueError, match="it is a directory"):
        summarize(tmp_path)
