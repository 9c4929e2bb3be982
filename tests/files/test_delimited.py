"""Text tables as they are really saved."""

import csv
import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.files.helpers import ns, read, typed
from thinghistory.core.errors import InvalidValueError

A, B, C = "2024-03-14 10:00:00", "2024-03-14 10:30:00", "2024-03-15 08:00:00"
BODY = f"{A},20.5,café\n{B},1021.25,ok\n{C},-3.0,ok\n"
CLEAN = "time,temp °C,state\n" + BODY
EXPECTED = [
    ("log", ns(A), {"temp °C": 20.5, "state": "café"}),
    ("log", ns(B), {"temp °C": 1021.25, "state": "ok"}),
    ("log", ns(C), {"temp °C": -3.0, "state": "ok"}),
]


def each_line(change, text=CLEAN):
    return "".join(change(number, line) + "\n" for number, line in enumerate(text.splitlines()))


def quoted(line):
    return '"' + line.replace(",", '","') + '"'


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace("temp °C", '"temp °C"').replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": each_line(lambda _, line: quoted(line).replace(".", ",")),
    "thousands": CLEAN.replace("1021.25", '"1,021.25"'),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1021", "1.021"),
    "thousands spaces": CLEAN.replace(",", ";").replace(".", ",").replace("1021", "1\xa0021"),
    "minus sign": CLEAN.replace("-3", "\u22123"),
    "units in cells": CLEAN.replace(",café", " °C,café").replace(",ok", " °C,ok"),
    "padded": CLEAN.replace(",", " , "),
    "zero padded": CLEAN.replace("20.5", "+0020.50"),
    "quoted": each_line(lambda _, line: quoted(line)),
    "quoted after a space": each_line(lambda _, line: quoted(line).replace(",", ", ")),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr crlf": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without bom": CLEAN.encode("utf-16-le"),
    "big-endian utf-16": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "gzip": gzip.compress(CLEAN.encode()),
    "nuls after a power cut": CLEAN.replace(B, "\0" * 99 + B) + "\0" * 500,
    "title": "Greenhouse, north wall\n\n" + CLEAN,
    "title with a date": "Exported,2024-03-16 09:00\nSite,Berlin\n" + CLEAN,
    "title that is a date": "2024-03-16,,\n,,\n" + CLEAN,
    "settings above": "Start time,2024-03-14 10:00\nInterval,1800\nSerial,1091449712\n\n" + CLEAN,
    "comments": "# logger 7, started 2024-03-14\n# " + CLEAN + "# stopped, 3 rows\n",
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "groups above": ",inside,\n" + CLEAN,
    "units": "time,temp °C,state\n,°C,-\n" + BODY,
    "units under a foreign name": "Aika ja päivä,temp °C,state\nlocal,C,text\n" + BODY,
    "toa5": '"TOA5","Site","CR1000","63162","Std.27"\nTIMESTAMP,temp °C,state\nTS,Deg C,""\n"",Avg,Smp\n'
    + BODY,
    "logger restarted": CLEAN.replace(C, "time,temp °C,state\n" + C),
    "empty rows": CLEAN.replace("\n", "\n,,\n \n\n"),
    "empty columns": each_line(lambda _, line: f",{line},,"),
    "separator ends data rows": each_line(lambda number, line: line + "," * bool(number)),
    "pandas index": each_line(lambda number, line: f"{number or ''},{line}"),
    "r index": each_line(lambda number, line: f'"{number}",{line}' if number else line),
    "r times as row names": CLEAN.removeprefix("time,"),
    "unnamed time": CLEAN.removeprefix("time"),
    "time last": each_line(lambda _, line: ",".join(reversed(line.split(",")))),
    "date and time apart": CLEAN.replace("time", "Date,Time").replace(" 10", ",10").replace(" 08", ",08"),
    "footer": CLEAN + "End of file\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_file_reads_as_the_clean_one(save, form):
    assert typed_sorted(read(save(SAVED[form]))) == typed_sorted(EXPECTED)


def typed_sorted(found):
    return [(thing, time, sorted(values.items())) for thing, time, values in typed(found)]


def rows(count, line):
    return "".join(
        line.format(n=n, time=f"2024-03-14 10:{n // 60:02}:{n % 60:02}") + "\n" for n in range(count)
    )


def values(found, name="v"):
    return [each.get(name) for *_, each in found]


def test_no_header(save):
    assert read(save(f"{A},1,2\n{B},3,4\n"))[0] == ("log", ns(A), {"column 2": 1, "column 3": 2})


def test_names_that_repeat_are_blank_or_look_like_patterns(save):
    assert read(save(f"time,v,v,,*,^v$,10\n{A},1,2,3,4,5,6\n"))[0][2] == {
        "v": 1, "v (2)": 2, "column 4": 3, "*": 4, "^v$": 5, "10": 6,
    }  # fmt: skip


def test_each_cell_has_its_own_type(save):
    cells = ["1.5", "", "unavailable", "?", "TRUE", "9007199254740993", "89012345678901234567890", "NAN"]
    notes = []
    found = read(save("time,v,n\n" + "".join(f"{A},{cell},7\n" for cell in cells)), notes)
    assert repr(values(found)) == (
        "[1.5, None, 'unavailable', '?', True, 9007199254740993, '89012345678901234567890', nan]"
    )
    assert repr(values(found, "n")) == repr([7] * 8)
    assert "3 cells of 'v' had text, such as 'unavailable'" in notes[0]


def test_a_column_that_turns_to_text_late_keeps_its_numbers(save, small_blocks):
    found = read(save("time,v\n" + rows(60, "{time},{n}") + f"{B},error\n{B},0.5\n"))
    assert values(found) == [*range(60), "error", 0.5]


def test_an_accent_that_comes_late_settles_the_encoding(save, small_blocks):
    text = "time,v\n" + rows(60, "{time},a") + f"{B},Größe\n"
    assert values(read(save(text.encode("cp1252"))))[-1] == values(read(save(text)))[-1] == "Größe"


def test_another_encoding_can_be_named(save):
    assert values(read(save(f"time,v\n{A},Жар\n".encode("cp1251")), encoding="cp1251")) == ["Жар"]


def test_markers_are_noted_and_can_be_emptied(save):
    path, notes = save(f"time,v,w\n{A},-200,1\n{B},-200.0,-200\n{C},5,n/a\n"), []
    read(path, notes)
    assert "-200 is a repeated extreme of 'v'; if it means no value, give --missing=-200" in notes[0]
    notes = []
    assert [each for *_, each in read(path, notes, missing=[-200, "n/a"])] == [{"w": 1}, {"v": 5}]
    assert notes == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"time;v\n{A};1,234\n", [1.234]),
        (f"time;v\n{A};1.234\n", [1.234]),
        (f"time;v;w\n{A};1.234;0,5\n{B};999,5;1\n", [1234, 999.5]),
        (f"time;v;w\n{A};1.234;0,5\n{B};9.5;1\n", [1.234, 9.5]),
        (f'time,v,w\n{A},"1,234",0.5\n', [1234]),
        ("time,v\n" + rows(30, '{time},"1,234"') + f'{B},"0,5"\n', [1.234] * 30 + [0.5]),
        ("time\tv\n" + rows(30, "{time}\t1,234") + f"{B}\t1,234.5\n", [1234] * 30 + [1234.5]),
    ],
)
def test_the_file_settles_its_decimal_mark(save, small_blocks, text, expected):
    assert values(read(save(text))) == expected


@pytest.mark.parametrize(
    ("text", "first"),
    [(f'time,v\n{A},"1,234"\n', 1.234), ("time;v\n" + rows(30, "{time};1.234") + f"{B};1.234,5\n", 1234)],
)
def test_a_decimal_mark_in_doubt_is_asked_for(save, small_blocks, text, first):
    with pytest.raises(InvalidValueError, match="may be a fraction or thousands; give --decimal"):
        read(save(text))
    assert values(read(save(text), decimal="comma"))[0] == first


def test_a_first_row_with_a_bad_time_is_not_taken_for_units(save):
    for text in f"time,a,b\n0,1,\n{A},2,3\n", f"time,door\nearlier,open\n{A},shut\n":
        with pytest.raises(InvalidValueError, match="line 2"):
            read(save(text))


def test_things(save):
    path = save(f"time,site,id,v\n{A},x,007,1\n{A},x, 8 ,2\n{B},x,007,3\n{B},x,8,4\n", "long.csv.gz")
    assert [thing for thing, *_ in read(path, thing_column=["Site", "id"])] == ["x/007", "x/8"] * 2
    assert {thing for thing, *_ in read(path, thing="named")} == {"named"}
    path, notes = save(f"time,id,v\n{A},a,1\n{A},b,2\n{B},a,3\n{B},b,4\n", "long.csv.gz"), []
    assert {thing for thing, *_ in read(path, notes)} == {"long"}
    assert "give --thing-column 'id'" in notes[0]


def test_a_home_assistant_export(save):
    text = "entity_id,state,last_changed\nsensor.t,21.5,2024-03-14T10:00:00.000Z\n"
    text += "light.a,on,2024-03-14T10:30:00.000Z\n"
    assert read(save(text)) == [("sensor.t", ns(A), {"state": 21.5}), ("light.a", ns(B), {"state": "on"})]


def test_an_influxdb_export(save):
    text = (
        "#group,false,false,true,true,false,false,true\n"
        "#datatype,string,long,dateTime,dateTime,dateTime,double,string\n"
        f"#default,_result,,,,,,\n,result,table,_start,_stop,_time,_value,_field\n,,0,{A},{C},{B},1.5,temp\n"
    )
    assert read(save(text), thing_column="_field") == [("temp", ns(B), {"temp": 1.5})]


BAD_ROWS = {
    "unreadable time": ("soon,1,ok", "'soon' in 'time' is not a time"),
    "impossible date": ("2024-02-30 10:00:00,1,ok", "is not a time"),
    "year out of range": ("9999-12-31 10:00:00,1,ok", "is not a time"),
    "no time": (",1,ok", "it has no time in 'time'"),
    "too narrow a column": ("########,1,ok", "'########' in 'time' is not a time"),
    "a formula's error": ("#VALUE!,1,ok", "'#VALUE!' in 'time' is not a time"),
    "a failed reading": ("error,NAN,ok", "'error' in 'time' is not a time"),
    "totals": ("Total,1038.75,", "'Total' in 'time' is not a time"),
    "too many cells": (f"{B},20,5,ok", "it has 4 cells, and the header has 3"),
}


@pytest.mark.parametrize("line", [2, 3, 5])
@pytest.mark.parametrize("fault", BAD_ROWS)
def test_a_bad_row_fails_the_file_by_line_unless_skipped(save, fault, line):
    row, cause = BAD_ROWS[fault]
    lines = CLEAN.splitlines()
    path, notes = save("\n".join([*lines[: line - 1], row, *lines[line - 1 :]])), []
    with pytest.raises(InvalidValueError, match=f"log.csv: line {line}: .*{cause}.*--skip-bad-rows"):
        read(path)
    assert read(path, notes, skip_bad_rows=True) == EXPECTED
    assert f"left out 1 bad row, such as line {line}" in notes[-1]


def test_lines_are_counted_through_quoted_line_breaks(save, small_blocks):
    text = "Title\n\ntime,v\n" + rows(20, '{time},"a\n\nb"') + "\nnever,1\n"
    with pytest.raises(InvalidValueError, match="line 65: 'never'"):
        read(save(text))
    assert values(read(save(text), skip_bad_rows=True)) == ["a\n\nb"] * 20


def test_a_header_that_changes_in_mid_file_is_not_passed_over(save):
    with pytest.raises(InvalidValueError, match="line 5"):
        read(save(CLEAN + f"time,state,temp °C\n{C},ok,1\n"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("time,v\n", "no data rows"),
        ("a,b\n1,2\n3,4\n", "none of its columns .* holds times; name it with --time"),
        ("time,v\n0.0,2\n0.1,4\n", "column 'time' has cells such as '0.0'.*--time-format"),
        ("time,v\n10:00:00,2\n10:00:01,4\n", "no column has a date"),
        (f'time,v\n{A},"open\n{B},2\n{C},3\n', "line 2: a quote opens and is not closed"),
        (f'time,v\n{A},"cut\n{B},"2"\n{C},"3"\n', "line 2: a quote opens and is not closed"),
        (f"time,v\n{A},".encode() + b"\x81\x8d\n", "line 2: .*--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "gzip data is damaged"),
        (b"\xfd7zXZ\0\0", "compressed with xz"),
        ("time" + ",v" * 10_000 + f"\n{A}" + ",1" * 10_000, "10,001 columns, and the limit is 10,000"),
        (f"time,v\n{A}," + "x" * (5 << 20), "line 2: it is longer than the limit of 4 MiB"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_refusal_names_the_cause(save, content, cause):
    with pytest.raises(InvalidValueError, match=cause):
        read(save(content))


@settings(max_examples=100)
@given(
    st.lists(st.lists(st.text('ab ,;"\n', max_size=4), min_size=2, max_size=2), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_any_text_that_csv_writes_comes_back(tmp_path_factory, table, separator, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(
        [["time", "v", "w", "n"], *([A, *row, 1] for row in table)]
    )
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_text(text.getvalue())
    found = read(path)
    assert [[each.get(name, "") for name in "vw"] for *_, each in found] == [
        [cell.strip() for cell in row] for row in table
    ]


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from([A, "14/03/24", "time", "1.5", "1700000000", *',;"\n\n #{}[]:1é']), max_size=20)
)
def test_any_text_is_read_or_refused_with_a_message(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_text("".join(pieces))
    try:
        assert len(read(path)) <= len(pieces)
    except InvalidValueError as error:
        assert str(error).startswith(f"{path}: ")


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *[("7", 7.0), (" +2.5", 2.5), ("2.5 ", 2.5), ('"2.5"', 2.5), ('"2,5"', 2.5), ('"1,234"', 1234.0)],
        *[("1.234", 1.234), ("1e3", 1000.0), ("-inf", -float("inf")), ("9007199254740993", 2**53 + 1)],
        *[("off", "off"), ("2.5x", "2.5x"), ("2.5.1", "2.5.1"), ("0x10", "0x10"), ("true", True)],
        *[("", None), (" ", None), ('""', None), ("-200", None)],
    ],
)
def test_an_odd_cell_far_down_a_column_of_fractions(save, small_blocks, cell, value):
    path = save("time,v,n\n" + f"{A},1.5,1\n" * 40 + f"{A},{cell},1\n" + f"{A},1.5,1\n" * 20)
    found = [(repr(values.get("v")), repr(values["n"])) for *_, values in read(path, missing=-200)]
    assert found == [("1.5", "1")] * 40 + [(repr(value), "1")] + [("1.5", "1")] * 20


@pytest.mark.parametrize("separator", ";,")
@pytest.mark.parametrize(
    ("cell", "value"),
    [("7", 7.0), ("1,234", 1.234), ("1.234", 1234.0), ("1.234,5", 1234.5), ("2.5", 2.5), ("aus", "aus")],
)
def test_an_odd_cell_far_down_a_column_of_decimal_commas(save, small_blocks, separator, cell, value):
    text = io.StringIO()
    table = [["14.03.2024 10:00", each, "0,25"] for each in ["1,5"] * 40 + [cell] + ["1,5"] * 20]
    csv.writer(text, delimiter=separator).writerows([["time", "v", "w"], *table])
    found = read(save(text.getvalue()))
    assert repr(values(found)) == repr([1.5] * 40 + [value] + [1.5] * 20)
    assert values(found, "w") == [0.25] * 61


def test_rows_that_start_like_zlib_data(save):
    assert read(save(f"thing,time,v\nx^a,{A},1\n"))[0][::2] == ("x^a", {"v": 1})


@pytest.mark.parametrize("sign", ["#", "# "])
@pytest.mark.parametrize("form", ["2024-03-14 10:0{}", "171041040{}", "14.03.2024 10:0{}"])
@pytest.mark.parametrize("struck", [0, 2, 4])
def test_a_row_that_is_commented_out_does_not_count(save, sign, form, struck):
    text = "time,v\n" + "".join(f"{sign * (n == struck)}{form.format(n)},{n}\n" for n in range(5))
    assert [values["v"] for *_, values in read(save(text))] == [n for n in range(5) if n != struck]


def test_a_time_between_number_signs_is_no_comment(save):
    assert read(save("time,v\n#2024-03-14 10:00:00#,1\n")) == [("log", ns("2024-03-14T10"), {"v": 1})]


@pytest.mark.parametrize("things", [["#1", "#2"], ["#1 pump", "b"], ["#boiler", "b"], ["# 1", "b"]])
def test_a_thing_may_start_with_a_number_sign(save, things):
    text = "thing,time,v\n" + "".join(f"{thing},{A},1\n" for thing in things * 2)
    assert [thing for thing, *_ in read(save(text))] == things * 2


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12E345", "-1e999", "inf", "1e3"], ["12E345", "-1e999", float("inf"), 1000.0]),
        (["1.5"] * 30 + ["12E345"], [1.5] * 30 + ["12E345"]),
        ([str(2**64 - 1), "-1"], [2**64 - 1, -1]),
    ],
)
def test_cells_at_the_edge_of_being_numbers(save, small_blocks, cells, expected):
    found = read(save("time,v\n" + "".join(f"{A},{cell}\n" for cell in cells)))
    assert repr([values["v"] for *_, values in found]) == repr(expected)


def test_a_unit_that_first_shows_in_a_later_block(save, small_blocks):
    cells = ["unavailable"] * 30 + [f"{n} kW" for n in range(30)]
    found = read(save("time,v\n" + "".join(f"{A},{cell}\n" for cell in cells)))
    assert [values["v"] for *_, values in found[-20:]] == list(range(10, 30))


@pytest.mark.parametrize("header", ["time,b,a", "time,b", "a,time,b", "time,a,c"])
def test_a_later_header_with_other_columns_is_never_skipped(save, header):
    text = f"time,a,b\n{A},1,2\n{{}}\n{B},2,1\n"
    with pytest.raises(InvalidValueError, match="line 3: a header with other columns"):
        read(save(text.format(header)), skip_bad_rows=True)
    assert len(read(save(text.format("time,a")), skip_bad_rows=True)) == 2


def test_a_long_marker_takes_no_neighbour_with_it(save):
    path = save("time,v\n" + "".join(f"{A},{cell}\n" for cell in (2**63 - 1, 2**63 - 2, -1)))
    assert read(path, missing=[str(2**63 - 1), "-1.0"]) == [("log", ns(A), {"v": 2**63 - 2})]
