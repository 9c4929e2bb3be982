"""JSON, workbooks, Parquet and files of line protocol."""

import gzip
import io
import json
import zipfile
from datetime import date, datetime, time
from decimal import Decimal

import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.files.helpers import ns, read, typed
from thinghistory import Recorder
from thinghistory.core.errors import InvalidValueError
from thinghistory.formats.output.writing import write_parquet
from thinghistory.formats.tabular import workbook

A, B = "2024-03-14T10:00:00", "2024-03-14T10:30:00"
RECORDS = [{"time": A, "v": 1.234, "s": "é"}, {"time": B, "v": 2000, "s": "b"}]
EXPECTED = [("log", ns(A), {"v": 1.234, "s": "é"}), ("log", ns(B), {"v": 2000, "s": "b"})]
COLUMNS = {name: [record[name] for record in RECORDS] for name in RECORDS[0]}
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)

JSON = {
    "array": json.dumps(RECORDS),
    "indented": json.dumps(RECORDS, indent=2),
    "lines": LINES,
    "lines from windows": LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "gzip": gzip.compress(LINES.encode()),
    "commented": "// export\n" + LINES.replace("\n", ",\n"),
    "arrays in an array": json.dumps([RECORDS[:1], RECORDS[1:]]),
    "wrapped": json.dumps({"channel": {"created": A}, "tags": [{"k": 1}], "feeds": RECORDS}),
    "columns": json.dumps({"latitude": 52.5, "units": {"v": "°C"}, "hourly": COLUMNS}),
    "pandas columns": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "pandas time index": json.dumps(
        {name: {str(ns(r["time"]) // 10**6): r[name] for r in RECORDS} for name in "vs"}
    ),
    "pandas split": json.dumps({"columns": ["v", "s"], "index": [A, B], "data": [[1.234, "é"], [2000, "b"]]}),
    "by time": json.dumps({r["time"]: {"v": r["v"], "s": r["s"]} for r in RECORDS}),
    "numbers as text": json.dumps([{name: str(cell) for name, cell in r.items()} for r in RECORDS]),
    "entries": json.dumps(
        [
            {"sequence": 1, "thing": "log", "time": r["time"], "end": B, "values": {"v": r["v"], "s": r["s"]}}
            for r in RECORDS
        ]
    ),
}


@pytest.mark.parametrize("form", JSON)
def test_json_shapes(save, form):
    assert read(save(JSON[form], "log.json")) == EXPECTED


def test_json_nesting_nulls_and_exact_numbers(save):
    record = {"ts": 1710410400, "energy": {"power": [1, 2.5]}, "on": True, "gone": None, "id": 2**63 + 1}
    values = {"energy/power/0": 1, "energy/power/1": 2.5, "on": True, "id": 2**63 + 1}
    assert typed(read(save(json.dumps(record)))) == typed([("log", ns(A), values)])


@pytest.mark.parametrize("indent", [None, 1])
def test_a_long_array_is_read_in_pieces(save, small_blocks, indent):
    records = [{"time": 1710410400 + n, "v": n} for n in range(1000)] + [
        {"time": 1710419999, "late": "x" * 9000}
    ]
    found = read(save(json.dumps(records, indent=indent)))
    assert [values for *_, values in found] == [{"v": n} for n in range(1000)] + [{"late": "x" * 9000}]


@pytest.mark.parametrize(
    "line", ['{"time": "2024-03', "garbage", "12", '{"v": 1}', '{"time": "soon", "v": 1}']
)
def test_a_bad_json_line(save, line):
    path = save(LINES.replace("\n", f"\n{line}\n", 1))
    with pytest.raises(InvalidValueError, match="line 2: "):
        read(path)
    assert read(path, skip_bad_rows=True) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(RECORDS, indent=1).replace("2000", "2 000"), "line 9: it is not valid JSON"),
        (json.dumps(RECORDS)[:-1], "ends before its array does"),
        (
            json.dumps({"hourly": COLUMNS, "daily": COLUMNS}),
            "'hourly', 'daily' all hold times; pick one with --sheet",
        ),
        ('{"a":' * 100 + "1" + "}" * 100, "limit of 64 levels"),
        (
            '{"a":' * 10_000 + "1" + "}" * 10_000,
            "limit of 64 levels|nested too deeply",
        ),  # by the stack's size
        ('{"a":' * 1_000_000, "nested too deeply"),
        ("[]", "no data rows"),
        (json.dumps([{"time": A, "a/b": 1, "a": {"b": 2}}]), "both be named 'a/b'"),
        (json.dumps([{"time": A, "a": [2], "a/0": 1}]), "both be named 'a/0'"),
    ],
    ids=range(9),
)
def test_json_refusals(save, text, cause):
    with pytest.raises(InvalidValueError, match=cause):
        read(save(text))


def test_one_value_under_two_spellings_of_a_name_counts_once(save):
    twice, once = ([{"time": A, "a/b": 1} | more] for more in ({"a": {"b": 1}}, {}))
    assert read(save(json.dumps(twice))) == read(save(json.dumps(once)))


scalars = st.sampled_from([A, "x", 1, 1.5, 1710410400, None, True, "\ud800"])
keys = st.sampled_from(
    ["time", "v", "", " v", "thing", "values", "columns", "data", "index", "0", A, "\ud800"]
)


@settings(max_examples=200)
@given(
    st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3)
    )
)
def test_any_json_is_read_or_refused_with_a_message(tmp_path_factory, document):
    path = tmp_path_factory.getbasetemp() / "fuzz.json"
    path.write_text(json.dumps(document))
    try:
        assert all(values for *_, values in read(path))
    except InvalidValueError as error:
        assert str(error).startswith(f"{path}: ")


def xlsx(**sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(saved)
    return saved.getvalue()


SHEET = [["time", "v", "s"], [datetime.fromisoformat(A), 1.234, "é"], [datetime.fromisoformat(B), 2000, "b"]]
WORKBOOKS = {
    "plain": {"data": SHEET},
    "titled and offset": {"data": [[], [None, "Title"], [], *([None, *row] for row in SHEET)]},
    "among notes": {"notes": [["Exported", datetime(2024, 5, 1)]], "data": SHEET, "empty": []},
    "typed as text": {"data": [SHEET[0], [A, 1.234, "é"], [B, "2.000,0", "b"]]},
    "date and time apart": {
        "data": [
            ["Date", "Time", "v", "s"],
            *([date(2024, 3, 14), time(10, 30 * n), *SHEET[n + 1][1:]] for n in (0, 1)),
        ]
    },
}


@pytest.mark.parametrize("form", WORKBOOKS)
def test_workbook_shapes(save, form):
    content = xlsx(**WORKBOOKS[form])
    assert read(save(content, "log.xlsx")) == read(save(gzip.compress(content), "log.xlsx.gz")) == EXPECTED


def test_a_workbook_keeps_every_digit(save):
    found = read(save(xlsx(data=[SHEET[0], [SHEET[1][0], 1.23456789012345e-7, True]])))
    assert typed(found) == typed([("log", ns(A), {"v": 1.23456789012345e-7, "s": True})])


def test_workbook_refusals(save, monkeypatch):
    two = save(xlsx(a=SHEET, b=SHEET))
    with pytest.raises(InvalidValueError, match="'a', 'b' all hold times; pick one with --sheet"):
        read(two)
    assert read(two, sheet="b") == EXPECTED
    with pytest.raises(InvalidValueError, match="row 6: 'Total'"):
        read(save(xlsx(a=[["Title"], [], *SHEET, ["Total", 5]])))
    whole = xlsx(a=SHEET)
    for damaged in whole[:-100], whole[:500] + whole[520:]:
        with pytest.raises(InvalidValueError, match="cannot be read as a workbook"):
            read(save(damaged))
    with pytest.raises(InvalidValueError, match="reaches to cell XFD10004"):
        read(save(xlsx(a=[*SHEET, *[[]] * 10_000, {"XFD": 1}])))
    with zipfile.ZipFile(path := save(b""), "w") as archive:
        archive.writestr("log.csv", "time,v")
    with pytest.raises(InvalidValueError, match="zip archive"):
        read(path)
    monkeypatch.setattr(workbook, "MAX_UNZIPPED_BYTES", 1000)
    with pytest.raises(InvalidValueError, match="limit for a workbook"):
        read(save(xlsx(a=SHEET)))


def test_parquet_keeps_its_types(tmp_path):
    path = tmp_path / "log[1].parquet"
    columns = {
        "u": pl.Series([2**64 - 1, None], dtype=pl.UInt64),
        "d": [Decimal("1.5"), None],
        "on": [True, None],
    }
    columns |= {"pos": [{"x": 1.0}, {"x": 2.0}], "tags": [["a"], None], "raw": [b"\0", None]}
    moments = pl.Series([datetime(2024, 3, 14, 11), datetime(2024, 3, 14, 11, 30)])
    pl.DataFrame({"at": moments.dt.replace_time_zone("Europe/Berlin"), **columns}).write_parquet(path)
    first = {"u": 2**64 - 1, "d": 1.5, "on": True, "pos/x": 1.0, "tags": ["a"], "raw": b"\0"}
    assert typed(read(path, tz="Asia/Tokyo")) == typed(
        [("log[1]", ns(A), first), ("log[1]", ns(B), {"pos/x": 2.0})]
    )
    pl.DataFrame({"at": moments, "v": [1, 2]}).write_parquet(path)
    assert [each for _, each, _ in read(path, tz="Europe/Berlin")] == [ns(A), ns(B)]
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InvalidValueError, match="cannot be read as Parquet"):
        read(path)


def test_line_protocol_is_known_by_its_content(save, small_blocks):
    text = "# DDL\nCREATE DATABASE home WITH NAME autogen\n" + "m,b=2,a=1 v=1i 1710410400\n" * 30
    text += f'm s="{"é" * 30 + chr(10) * 300}" 1710410400000\n' * 2
    found = read(save(text, "export.txt"))
    assert found == [("m,a=1,b=2", ns(A), {"v": 1})] * 30 + [("m", ns(A), {"s": "é" * 30 + "\n" * 300})] * 2
    with pytest.raises(InvalidValueError, match="line 635: it has no timestamp"):
        read(save(text + "m v=1\n"))
    with pytest.raises(InvalidValueError, match=r"line 635: .*double quotes"):
        read(save(text + 'm v="open 1\n'))


@pytest.mark.parametrize("form", ["json", "xlsx"])
@pytest.mark.parametrize(
    ("other", "beside", "options"),
    [(2, "1,5", {}), ("2,5", "x", {}), ("1.234.567", "x", {}), (2, "x", {"decimal": "comma"})],
)
def test_a_stored_fraction_is_never_taken_for_thousands(save, form, other, beside, options):
    rows = [["time", "v", "w"], [A, 1.234, beside], [B, other, beside]]
    records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    assert read(save(json.dumps(records) if form == "json" else xlsx(a=rows)), **options)[0][2]["v"] == 1.234


def test_a_thing_in_json_keeps_its_three_decimals(save):
    path = save(json.dumps([{"time": A, "thing": thing, "v": 1} for thing in (1.234, 2)]))
    assert [thing for thing, *_ in read(path)] == ["1.234", "2"]


def test_a_property_called_entity_id_does_not_displace_the_thing(save):
    assert read(save(f"thing,time,entity_id\na,{A},x\n")) == [("a", ns(A), {"entity_id": "x"})]


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        ([1500, None], pl.Duration("ns"), [1.5e-6]),
        ([300, -90_000], pl.Duration("ms"), [0.3, -90.0]),
        ([Decimal(2**53 + 1), Decimal(5)], pl.Decimal(20, 0), [2**53 + 1, 5]),
        ([2**64 - 1, -1], pl.Int128, [2**64 - 1, -1]),
    ],
)
def test_parquets_durations_and_long_numbers(tmp_path, cells, kind, expected):
    pl.DataFrame({"time": [A, B], "v": pl.Series(cells, dtype=kind)}).write_parquet(tmp_path / "log")
    assert [values["v"] for *_, values in read(tmp_path / "log")] == expected


@pytest.mark.parametrize("count", [1, 500])
@pytest.mark.parametrize(
    ("early", "late"), [(2**60 + 1, 0.5), (2**64 - 1, -1), (True, 7), (0.5, False), (1, 0.5)]
)
def test_a_key_whose_type_changes_keeps_its_values_in_parquet(tmp_path, early, late, count):
    path, cells = tmp_path / "out.parquet", [early] * count + [late] * count
    with Recorder() as recorder, path.open("wb") as file:
        for second, cell in enumerate(cells):
            recorder.thing("a").set("v", cell, at=second)
        write_parquet([recorder.read("*")], file)
    found = [values["v"] for *_, values in read(path)]
    assert [(each, type(each) is bool) for each in found] == [(each, type(each) is bool) for each in cells]
    assert pl.read_parquet(path)["v"].dtype == (pl.Float64 if repr(early) == "1" else pl.String)


def test_json_names_that_differ_only_in_spaces_both_stay(save):
    assert read(save(json.dumps({"time": A, "v ": 1, " v": 2}))) == [("log", ns(A), {"v": 1, " v": 2})]
