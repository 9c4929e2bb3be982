"""Dates, zones and time columns."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.files.helpers import ns, read
from thinghistory.core.errors import InvalidValueError


@pytest.fixture
def times(save):
    def times(*cells, header="time", notes=None, **options):
        path = save(f"{header};v\n" + "".join(f"{cell};{n}\n" for n, cell in enumerate(cells)))
        return [time for _, time, _ in sorted(read(path, notes, **options), key=lambda each: each[2]["v"])]

    return times


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-14T18:00:00Z",
        "2024-03-14 18:00",
        "2024/3/14 18:00:00",
        "2024.03.14 18:00",
        "2024-03-14_18-00-00",
        "14/03/2024 18.00.00",
        "14.03.2024 18:00",
        "14.3.24 18:00 Uhr",
        "14-03-2024 18:00",
        "14.03.2024, 18:00:00",
        "3/14/2024 6:00 PM",
        "03/14/24 06:00:00 pm",
        "3/14/2024, 6:00:00\u202fp.m.",
        "3/14/2024 18:00 PM",
        "3/14/2024 6 PM",
        "14 Mar 2024 18:00",
        "14-MAR-24 18:00",
        "14 March 2024 18:00",
        "14. März 2024 18:00",
        "14 de marzo de 2024 18:00",
        "March 14th, 2024 at 6:00 PM",
        "14Mar2024:18:00:00",
        "Thu, 14 Mar 2024 18:00:00 GMT",
        "Thu Mar 14 18:00:00 2024",
        "Thu Mar 14 19:00:00 CET 2024",
        "Thu Mar 14 2024 19:00:00 GMT+0100 (Central European Standard Time)",
        "[14/Mar/2024:13:00:00 -0500]",
        "20240314T180000Z",
        "20240314180000",
        "202403141800",
        "2024031418",
        "20240314 1800",
        "2024-03-14 18",
        "2024-03-14T23:30:00+05:30",
        "2024-03-14 19:00:00+01",
        "2024-03-14 14:00:00 EDT",
        "2024-03-14 18:00:00 +0000 UTC",
        "2024-03-14 19:00 Europe/Berlin",
        "18:00 14/03/2024",
        "2024年3月14日 18:00",
        "2024-03-14  18:00:00.000",
        "1710439200",
        "1710439200.0",
        "1710439200000",
        "1710439200000000",
        "1710439200000000000",
        "1.7104392e9",
    ],
)
def test_spellings(times, cell):
    assert times(cell) == [ns("2024-03-14T18:00")]


def test_fractions_are_exact(times):
    fractions = ["", ".5", ".25", ".125", ".123456", ".1234567", ".123456789", ",75"]
    found = times(*(f"2024-03-14 18:00:00{each}" for each in fractions))
    assert found == [ns(f"2024-03-14T18:00:00{each.replace(',', '.')}") for each in fractions]
    assert times("1710439200.123", "1710439200,5") == [1710439200_123000000, 1710439200_500000000]


def test_spellings_may_change_within_a_file(times):
    cells = [
        "2024-03-31 01:30+01:00",
        "2024-03-31 03:30+02:00",
        "2024-04-01",
        "2024-04-01 24:00",
        "4/13/2024 12:30 AM",
    ]
    expected = ["2024-03-31T00:30", "2024-03-31T01:30", "2024-04-01", "2024-04-02", "2024-04-13T00:30"]
    assert times(*cells) == list(map(ns, expected))


@settings(max_examples=60)
@given(
    st.lists(st.datetimes(datetime(1971, 1, 1), datetime(2060, 1, 1)), max_size=5),
    st.sampled_from(
        ["%Y-%m-%dT", "%d/%m/%Y ", "%-m/%-d/%Y ", "%d.%m.%Y ", "%b %-d, %Y ", "%d %B %Y ", "%Y%m%d "]
    ),
    st.sampled_from(["%H:%M:%S", "%-H.%M.%S", "%I:%M:%S %p"]),
)
def test_any_times_come_back(tmp_path_factory, moments, date, clock):
    moments = [each.replace(microsecond=0) for each in [*moments, datetime(2024, 5, 25)]]
    path = tmp_path_factory.getbasetemp() / "times.tsv"
    path.write_text("time\tv\n" + "".join(f"{each:{date}{clock}}\t1\n" for each in moments))
    assert [time for _, time, _ in read(path)] == [ns(each.isoformat()) for each in moments]


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("Date;Time", "14/03/2024;09.05.00"),
        ("Time;Date", "9:05 AM;14 Mar 2024"),
        ("Datum;Uhrzeit", "14.03.24;09.05.00"),
        ("date;time", "20240314;905"),
        ("date;time", "2024-03-14;090500"),
        ("date;time", "2024-03-14 00:00:00;09:05"),
        ("Year;Month;Day;Hour;Minute", "2024;3;14;9;5"),
        ("YY;MM;DD;hh;mm", "2024;03;14;09;05"),
        (";", "2024-03-14;09:05"),
        ("local;epoch", "2024-03-14 10:05:00;1710407100"),
        ("timestamp;iso", "1710407100;2024-03-14T09:05:00Z"),
    ],
)
def test_times_in_several_columns(save, header, cell):
    assert read(save(f"{header};v\n{cell};1\n")) == [("log", ns("2024-03-14T09:05"), {"v": 1})]


def test_a_date_and_an_hour(times):
    assert times("2024-03-14;1", "2024-03-14;24", header="date;hour") == [
        ns("2024-03-14T01"),
        ns("2024-03-15"),
    ]


def test_a_version_or_an_uptime_does_not_compete_with_the_time(times):
    assert times("1.2.10;2024-03-14 18:00;123456789", header="firmware;time;uptime") == [ns("2024-03-14T18")]


def test_two_time_columns_are_asked_about(times):
    row, header = "2024-03-14 18:00;2024-03-14 18:07", "sent;received"
    with pytest.raises(InvalidValueError, match="give --time 'sent' or --time 'received'"):
        times(row, header=header)
    assert times(row, header=header, time="received") == [ns("2024-03-14T18:07")]
    with pytest.raises(InvalidValueError, match="no column 'recieved'; the nearest is 'received'"):
        times(row, header=header, time="recieved")


@pytest.mark.parametrize(("last", "first"), [("13/02/2024", "2024-02-01"), ("02/13/2024", "2024-01-02")])
def test_a_later_row_settles_day_and_month(times, small_blocks, last, first):
    assert times(*["01/02/2024"] * 100, last)[0] == ns(first)


def test_dates_that_nothing_settles_are_asked_about(times):
    with pytest.raises(InvalidValueError, match=r"such as 01/02/2024; give --date-order dmy.*--time-format"):
        times("01/02/2024", "01/03/2024")
    with pytest.raises(InvalidValueError, match="--date-order ymd"):
        times("24/03/14", "24/03/15")
    assert (
        times("01/02/2024", date_order="mdy")
        == times("01/02/2024", time_format="%m/%d/%Y")
        == [ns("2024-01-02")]
    )
    assert times("24/03/14", date_order="ymd") == [ns("2024-03-14")]
    assert times("01/02/2024", header="Date (dd/mm/yyyy)") == [ns("2024-02-01")]
    assert times("01/01/2024") == [ns("2024-01-01")]


def test_a_reading_by_custom_is_noted(times):
    notes = []
    assert times("01.02.2024", notes=notes) == [ns("2024-02-01")]
    assert times("45365.75", header="Date", notes=notes) == [ns("2024-03-14T18")]
    assert "read day first" in notes[0]
    assert "spreadsheet's day numbers" in notes[1]


def test_both_orders_in_one_file_fail_it(times):
    with pytest.raises(InvalidValueError, match="line 4: '02/15/2024'"):
        times("13/02/2024", "14/02/2024", "02/15/2024")


@pytest.mark.parametrize(
    ("cell", "form", "expected"),
    [
        ("1.5", "s", "1970-01-01T00:00:01.5"),
        ("45365", "excel", "2024-03-14"),
        ("2024/074 18h", "%Y/%j %Hh", "2024-03-14T18"),
        ("14|03|2024 19:00:00,25+0100", "%d|%m|%Y %H:%M:%S,%f%z", "2024-03-14T18:00:00.25"),
    ],
)
def test_a_named_format(times, cell, form, expected):
    assert times(cell, time_format=form) == [ns(expected)]


def test_which_zone_a_time_is_read_in(times, monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")
    cell, hobo = "2024-07-01 12:00", '"Date Time, GMT-04:00"'
    assert times(cell) == times(cell + "Z", tz="Asia/Tokyo") == [ns("2024-07-01T12")]
    assert times(cell, tz="Europe/Berlin") == [ns("2024-07-01T10")]
    assert times(cell, tz="Europe/Berlin", input_tz="+01:00") == [ns("2024-07-01T11")]
    assert times(cell, header=hobo) == times(cell, header=hobo, tz="Asia/Tokyo") == [ns("2024-07-01T16")]
    assert times(cell, header=hobo, input_tz="UTC") == [ns("2024-07-01T12")]


def test_a_zone_elsewhere_in_the_file_is_noted(times):
    notes = []
    assert times("2024-07-01 12:00", header="Date-Time (EDT)", notes=notes) == [ns("2024-07-01T16")]
    assert times("2024-07-01 12:00;EDT", header="time;tz_cd", notes=notes) == [ns("2024-07-01T12")]
    times("2024-07-01 12:00;EDT", header="time;tz_cd", notes=notes, tz="-04:00")
    [note] = notes
    assert "it mentions EDT, and its times were read as UTC" in note


def test_an_abbreviation_of_several_zones_is_asked_about(times):
    with pytest.raises(InvalidValueError, match=r"'CST'.*--input-tz"):
        times("2024-01-01 12:00 CST")
    assert times("2024-01-01 12:00 CST", input_tz="America/Chicago") == [ns("2024-01-01T18")]


def autumn(minutes):
    start = datetime(2024, 10, 26, 22, tzinfo=UTC)
    moments = [start + timedelta(minutes=n) for n in range(0, 360, minutes)]
    return [(f"{each.astimezone(ZoneInfo('Europe/Berlin')):%F %R}", ns(f"{each:%FT%R}")) for each in moments]


@pytest.mark.parametrize("minutes", [7, 15, 60])
@pytest.mark.parametrize("step", [1, -1])
def test_row_order_settles_the_repeated_hour(times, small_blocks, minutes, step):
    cells, expected = zip(*autumn(minutes)[::step], strict=True)
    assert times(*cells, tz="Europe/Berlin") == list(expected)


def test_each_thing_has_its_own_repeated_hour(save):
    path = save(
        "time,thing,v\n" + "".join(f"{cell},{thing},{time}\n" for thing in "ab" for cell, time in autumn(20))
    )
    found = read(path, tz="Europe/Berlin")
    assert len(found) == 36
    assert all(time == values["v"] for _, time, values in found)


def test_shuffled_rows_of_the_repeated_hour_are_not_guessed(times):
    cells = [cell for cell, _ in autumn(10)]
    random.Random(1).shuffle(cells)
    with pytest.raises(InvalidValueError, match=r"line \d+: .*showed its time twice"):
        times(*cells, tz="Europe/Berlin")


def test_a_skipped_time_is_reported_by_line(times):
    with pytest.raises(
        InvalidValueError, match="line 3: the clocks of Europe/Berlin skipped 2024-03-31 02:30"
    ):
        times("2024-03-31 01:30", "2024-03-31 02:30", tz="Europe/Berlin")


@pytest.mark.parametrize("name", ["America/Vancouver", "Africa/Casablanca", "Australia/Lord_Howe"])
@pytest.mark.parametrize("year", [1685, 1895, 2026, 2101, 2254])
def test_local_times_follow_the_rules_of_the_windows(times, name, year):
    moments = [datetime(year, 1, 1, 12, tzinfo=UTC) + timedelta(days=n) for n in range(365)]
    local = [each.astimezone(ZoneInfo(name)) for each in moments]
    found = times(*(f"{each:%F %T}" for each in local), tz=name)
    assert found == [ns(f"{each:%FT%T}") for each in moments]


def test_the_very_edges_of_a_clock_change(times):
    cells = "2024-03-31 01:59:59.999999999", "2024-03-31 03:00", "2024-10-27 01:59:59", "2024-10-27 03:00"
    expected = "2024-03-31T00:59:59.999999999", "2024-03-31T01", "2024-10-26T23:59:59", "2024-10-27T02"
    assert times(*cells, tz="Europe/Berlin") == list(map(ns, expected))
    with pytest.raises(InvalidValueError, match="skipped"):
        times("2024-03-31 02:00", tz="Europe/Berlin")


def test_a_repeated_hour_that_the_rows_do_not_settle_is_noted(times):
    notes = []
    times(*(cell for cell, _ in autumn(60)), tz="Europe/Berlin", notes=notes)
    assert notes == []
    times(
        "2024-10-27 01:00:02", "2024-10-27 02:00:03", "2024-10-27 02:00:05", tz="Europe/Berlin", notes=notes
    )
    [note] = notes
    assert "line 3: the clocks of Europe/Berlin showed its time twice" in note


@pytest.mark.parametrize("other", ["1.7104104e18", "NaN"])
def test_one_odd_cell_costs_the_other_epoch_times_no_digits(times, other):
    exact = [1710410400123456789, 1710410400123456790]
    assert times(*exact, other, skip_bad_rows=True)[:2] == exact


@pytest.mark.parametrize(
    ("offset", "expected"),
    [
        *((each, "17:00") for each in ("UTC - 5", "UTC\u20135", "GMT-5.0", "Etc/GMT+5", "UTC-0500")),
        *((each, "06:30") for each in ("UTC+5.5", "UTC+5,5", "GMT+05.30", "UTC+5h30", "UTC + 05:30")),
        ("UTC+5.75", "06:15"),
    ],
)
def test_an_offset_in_the_header_is_read_whole(times, offset, expected):
    assert times("2024-07-01 12:00", header=f"time ({offset})") == [ns(f"2024-07-01T{expected}")]
