"""Held values, states, wide rows and units, through `summarize`, `import`, `read` and plots."""

import json
import time

import polars as pl
import pytest

from tests.files.test_commands import rows, run
from thinghistory import HistoryParameters, Recorder, import_files, summarize
from thinghistory.core.errors import InvalidValueError
from thinghistory.files import file_history
from thinghistory.files.plotting import figure
from thinghistory.files.selection import RecorderRange
from thinghistory.formats.output import wide

HEATER = "time,kw,mode,temp\n2024-05-01 00:30,2,heat,\n2024-05-01 05:30,0,off,\n2024-05-01 06:10,,,20.5\n"


@pytest.mark.parametrize("staged", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        "--compute integral,coverage,duration,starts,n",
        "--compute median,p99.9,angle_avg --fill previous",
        "--compute integral -p kw",
        "--compute increase --meter net --wide",
    ],
)
def test_summarize_and_read_agree(save, tmp_path, monkeypatch, options, staged):
    monkeypatch.setattr(file_history, "MOST_OPEN_WINDOWS", 0 if staged else 10**6)
    run("import", tmp_path / "data", path := save(HEATER))
    for form in "csv", "table", "jsonl":
        given = ["-w", "1h", "-f", form, *options.split()]
        assert run("summarize", path, *given).stdout == run("read", tmp_path / "data", *given).stdout != ""


def test_a_files_values_hold_to_the_window_of_its_last(save):
    table = summarize(
        save(HEATER), "1h", compute=["integral", "duration"], properties=["kw", "mode"]
    ).to_numpy()
    assert table["kw.Integral"].tolist() == [1, 2, 2, 2, 2, 1, 0]
    assert table["mode.Duration.heat"].sum() == 5 * 3600


def test_a_file_of_today_does_not_count_the_future(save):
    now = int(time.time())
    [year] = summarize(
        save(f"time,kw\n{now - 3600},1\n"), "1y", compute=["integral"], window_offset=now % 10**7 - 10**6
    )
    assert year.values["kw.Integral"] == pytest.approx(1, abs=0.1)


@pytest.fixture
def two_things(tmp_path):
    with Recorder(tmp_path / "data") as recorder:
        seconds = [1714557600 + second for second in range(300)]
        recorder.thing("=a").extend(seconds, {"x": ["unavailable"] * 150 + [1.5] * 149 + ["error"]})
        recorder.thing("b").extend(seconds[::100], {"mode": ["on", "off", "on"]})
    return tmp_path / "data"


def test_read_wide_in_each_format(two_things, tmp_path, monkeypatch):
    monkeypatch.setattr(wide, "FIRST_ROWS", 100)  # the first piece has no number
    found = rows(run("read", two_things, "--wide", "-f", "csv", "--tz", "Europe/Berlin").stdout)
    assert found[200] == {"time": "2024-05-01T12:03:20+02:00", "b.mode": "on", "'=a.x": "1.5"}
    assert [row["'=a.x"] for row in found] == [""] * 150 + ["1.5"] * 149 + [""]
    run("read", two_things, "--wide", "-o", tmp_path / "wide.parquet")
    assert pl.read_parquet(tmp_path / "wide.parquet")["=a.x"].to_list() == [None] * 150 + [1.5] * 149 + [None]
    lines = run("read", two_things, "--wide", "-f", "jsonl").stdout.splitlines()
    assert [json.loads(line).get("=a.x") for line in lines] == [None] * 150 + [1.5] * 149 + [None]


def test_read_at_a_time(two_things):
    found = rows(run("read", two_things, "--at", "2024-05-01T12:02:30", "--tz", "+02:00", "-f", "csv").stdout)
    assert [(row["time"][11:19], row["x"], row["mode"]) for row in found] == [
        ("12:02:30", "1.5", ""),
        ("12:01:40", "", "off"),
    ]
    with pytest.raises(InvalidValueError, match="--at gives all values at one time"):
        run("read", two_things, "--at", "1h", "-w", "1m")


AT = "2024-05-01 10:00"


@pytest.mark.parametrize(
    ("text", "units"),
    [
        (f"TIMESTAMP,a,b,c\nTS,Deg C,m/s,\n,Avg,Avg,Smp\n{AT},1,2,3\n", {"a": "Deg C", "b": "m/s"}),
        (f"time,a,b\n,Counter,Analog\n,[Wh],[W]\n{AT},1,2\n", {"a": "Wh", "b": "W"}),
        (f"time,a,b\n{AT},21.5 °C,40%\n", {"a": "°C", "b": "%"}),
        (f'time,a [l/min],b (kWh),"c, °C (S/N 1)",d (2),e[0]\n{AT},1,2,3,4,5\n', ["l/min", "kWh", "°C"]),
        (f"time,value,unit\n{AT},1,bar\n", {"value": "bar"}),
        (f"time,value,unit\n{AT},1,bar\n{AT},2,psi\n", {}),
        (
            json.dumps({"hourly_units": {"time": "iso8601", "a": "mm"}, "hourly": {"time": [AT], "a": [1]}}),
            {"a": "mm"},
        ),
    ],
)
def test_import_keeps_the_units_that_a_file_states(save, text, units):
    with Recorder() as recorder:
        import_files(recorder, save(text))
        found = {name: own["unit"] for name, own in recorder.thing("log").descriptions.items()}
    assert (list(found.values()) if isinstance(units, list) else found) == units


def test_import_leaves_a_users_unit_and_adds_no_invalid_number_twice(save):
    path = save(f"time,a [F],b\n{AT},-999,-999.5\n2024-05-01 11:00,5,5.5\n")
    with Recorder() as recorder:
        recorder.describe("log", "*", unit="°F", valid=(0, 100))
        assert [import_files(recorder, path)[0].added for _ in range(2)] == [4, 0]
        assert recorder.thing("log").description("a [F]")["unit"] == "°F"


def test_a_plot_draws_each_property_by_its_kind():
    columns = {
        "total": [10, 11, 13],
        "daily": [5, 0, 2],
        "mm": [1, 2, 4],
        "wind": [350, 10, 90],
        "t": [1, 3, 5],
    }
    kinds = {"total": "meter", "daily": "resetting_meter", "mm": "amount", "wind": "angle", "mode": "state"}
    with Recorder() as recorder:
        recorder.thing("a").extend([0, 30, 60], columns | {"mode": ["_on", "off", "off"]})
        for name, kind in kinds.items():
            recorder.describe("a", name, kind=kind, unit="u" if name == "mm" else None)
        picture = figure(RecorderRange(recorder), HistoryParameters(sampling_window="1m"), print)
    panels = {axes.get_title("left"): axes for axes in picture.axes}
    assert {title: list(axes.lines[0].get_ydata()) for title, axes in panels.items() if axes.lines} == {
        "t: mean per 1m, with minimum to maximum": [2, 2, 5, 5],
        "total: increase per 1m": [1, 1, 2, 2],
        "daily: increase per 1m": [0, 0, 2, 2],
        "mm: sum per 1m": [3, 3, 4, 4],
        "wind: mean direction per 1m": [0, 90],
    }
    assert panels["mm: sum per 1m"].get_ylabel() == "u"
    legend = panels["mode: seconds in each state per 1m"].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["off", "_on"]


@pytest.mark.parametrize(("aggregate", "drawn"), [("integral", [1, 2, 2, 2, 2, 1, 0]), ("p95", [2, 0])])
def test_a_plot_draws_the_aggregate_that_is_asked_for(save, aggregate, drawn):
    with Recorder() as recorder:
        import_files(recorder, save(HEATER))
        parameters = HistoryParameters(sampling_window="1h", compute=[aggregate], properties=["kw"])
        line = figure(RecorderRange(recorder), parameters, print).axes[0].lines[0].get_ydata()
    assert line[line == line][::2].tolist() == drawn
