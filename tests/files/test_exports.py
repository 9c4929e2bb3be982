"""What particular programs and loggers write."""

import json
from datetime import datetime, time

import pytest

from tests.files.helpers import ns, read
from tests.files.test_formats import xlsx
from thinghistory.core.errors import InvalidValueError

A, B = "2024-03-13T10:00:00Z", "2024-03-13T11:00:00Z"
AT_A, AT_B = ns(A[:-1]), ns(B[:-1])

HALVES = {
    "date and time": ("Date,Time,AM/PM", "3/13/2024,{}:30:00,{}", {}),
    "one column": ("time,period", "2024-03-13 {}:30,{}", {}),
    "half first": ("half,Date,Time", "{1},2024-03-13,{0}:30", {}),
    "no colon": ("Date,Time,AM/PM", "2024-03-13,{}30,{}", {}),
    "parts": ("year,month,day,hour,minute,ampm", "2024,3,13,{},30,{}", {}),
    "named": ("Date,Time,AM/PM", "3/13/2024,{}:30,{}", {"time": ["Date", "Time"]}),
    "all named": ("Date,Time,AM/PM", "3/13/2024,{}:30,{}", {"time": ["Date", "Time", "AM/PM"]}),
    "with a format": (
        "Date,Time,AM/PM",
        "13.3.2024,{}:30,{}",
        {"time": ["Date", "Time", "AM/PM"], "time_format": "%d.%m.%Y %I:%M %p"},
    ),
}


@pytest.mark.parametrize("halves", [("AM", "PM"), ("a.m.", "p.m.")])
@pytest.mark.parametrize("shape", HALVES)
def test_a_column_of_am_and_pm_is_part_of_the_time(save, shape, halves):
    header, row, options = HALVES[shape]
    halves = ("AM", "PM") if "time_format" in options else halves
    rows = "".join(f"{row.format(hour % 12 or 12, halves[hour // 12])},{hour}\n" for hour in range(24))
    notes = []
    assert read(save(f"{header},T\n{rows}"), notes, **options) == [
        ("log", ns(f"2024-03-13T{hour:02}:30"), {"T": hour}) for hour in range(24)
    ]
    assert notes == []


def test_shifts_named_am_and_pm_leave_a_clock_of_24_hours_alone(save):
    assert read(save("time,shift\n2024-03-13 02:00,PM\n2024-03-13 13:00,AM\n")) == [
        ("log", ns("2024-03-13T02"), {"shift": "PM"}),
        ("log", ns("2024-03-13T13"), {"shift": "AM"}),
    ]


def flux_table(kind, tags, rows):
    return (
        f"#group,false,false,false,false,true,true\r\n#datatype,string,long,dateTime:RFC3339,{kind},string\r\n"
        f"#default,_result,,,,\r\n,result,table,_time,_value,_field,_measurement,{tags}\r\n"
        + "".join(f",,0,{row}\r\n" for row in rows)
        + "\r\n"
    )


FLUX = (
    flux_table("double", "host", [f"{A},20.5,temp,air,a", f"{B},1.5,time,air,b"])
    + flux_table("long", "host", [f"{A},60,hum,air,a"])
    + flux_table("string", "site,host", [f'{B},"on, hot",mode,the pump,x=1,a', f"{B},off,mode,the pump,,a"])
)


@pytest.mark.parametrize("blocks", ["save", "small_blocks"])
def test_influxdb_fields_are_properties_of_their_series(save, blocks, request):
    request.getfixturevalue(blocks)
    assert read(save(FLUX)) == [
        ("air,host=a", AT_A, {"temp": 20.5}),
        ("air,host=b", AT_B, {"time": 1.5}),
        ("air,host=a", AT_A, {"hum": 60}),
        (r"the\ pump,host=a,site=x\=1", AT_B, {"mode": "on, hot"}),
        (r"the\ pump,host=a", AT_B, {"mode": "off"}),
    ]
    assert [thing for thing, _, _ in read(save(FLUX), thing_column="host")] == list("abaaa")
    assert {thing for thing, _, _ in read(save(FLUX), thing="x")} == {"x"}


@pytest.mark.parametrize("row", ["soon,1,hum,air,a", f"{A},1,hum,air,a,more"])
def test_a_bad_row_of_a_later_influxdb_table_has_its_line(save, row):
    path = save(FLUX + flux_table("long", "host", [row]))
    with pytest.raises(InvalidValueError, match="line 25: "):
        read(path)
    assert read(path, skip_bad_rows=True) == read(save(FLUX))


def test_davis_weatherlink(save):
    text = "\t\tTemp\tHi\tOut\nDate\tTime\tOut\tTemp\tHum\n"
    text += "3/13/24\t12:30a\t50\t51\t80\n3/13/24\t1:00p\t6\t7\t8\n"
    assert read(save(text)) == [
        ("log", ns("2024-03-13T00:30"), {"Temp Out": 50, "Hi Temp": 51, "Out Hum": 80}),
        ("log", ns("2024-03-13T13:00"), {"Temp Out": 6, "Hi Temp": 7, "Out Hum": 8}),
    ]


@pytest.mark.parametrize("names", [["T", "RH"], ["T1", "T2"], ["T_in", "v"], ["T"]])
def test_row_names_of_r_before_a_temperature(save, names):
    text = ",".join(f'"{name}"' for name in names) + f'\n"{A}"' + ",5" * len(names) + "\n"
    assert read(save(text)) == [("log", AT_A, dict.fromkeys(names, 5))]


def test_a_temperature_is_not_taken_for_a_count_of_time(save):
    path = save("millis,T\n1000,20\n2000,21\n")
    with pytest.raises(InvalidValueError, match="none of its columns"):
        read(path)
    assert read(path, time_format="ms") == [("log", 10**9, {"T": 20}), ("log", 2 * 10**9, {"T": 21})]


def test_a_workbook_whose_day_ends_at_24(save):
    day, end = datetime(2024, 3, 13), datetime(1900, 1, 1)
    book = xlsx(data=[["Date", "Time", "v"], [day, time(10), 1], [day, end, 2]])
    assert read(save(book)) == [("log", AT_A, {"v": 1}), ("log", ns("2024-03-14"), {"v": 2})]


def test_open_meteo_states_its_offset(save):
    document = {"utc_offset_seconds": -3600, "hourly": {"time": ["2024-03-13T09:00"], "t": [1]}}
    assert read(save(json.dumps(document))) == [("log", AT_A, {"t": 1})]


def test_minimal_history_of_home_assistant(save):
    later = [{"state": "2", "last_changed": B}] * 2
    history = [
        [{"entity_id": name, "state": "1", "last_changed": A, "last_updated": A}, *later] for name in "ab"
    ]
    assert read(save(json.dumps(history))) == [
        (name, at, {"state": state}) for name in "ab" for at, state in [(AT_A, 1), (AT_B, 2), (AT_B, 2)]
    ]


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (f"entity_id,unit,{A},{B}\nsensor.e,kWh,0.5,0.7\n", "transpose it"),
        ("time,v\n2024-03-13 10:00 IST,1\n", "--input-tz Asia/Kolkata"),
    ],
)
def test_a_refusal_names_a_remedy_that_fits(save, text, remedy):
    with pytest.raises(InvalidValueError, match=remedy):
        read(save(text))


def test_a_repeated_header_of_fields_can_be_skipped(save):
    text = "_time,_field,_value,_measurement\n2024-03-14T10:00:00Z,v,1,m\n" * 2
    assert [values for *_, values in read(save(text), skip_bad_rows=True)] == [{"v": 1}] * 2
