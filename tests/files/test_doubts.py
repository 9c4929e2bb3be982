"""A file that may mean something else gets a note, and one that is plain gets none."""

import os

import pytest

from tests.files.helpers import ns, read
from thinghistory import Recorder
from thinghistory.core.errors import InvalidValueError
from thinghistory.files.importing import import_files
from thinghistory.formats import source

T0 = 1710410400


def notes_of(path, **options):
    notes = []
    read(path, notes, **options)
    return " ".join(notes)


def log(header, rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [["time", *header], *rows])


LONG = {
    "sensor": [(T0 + n, "ab"[n % 2], 20.5) for n in range(40)],
    "node_id": [(T0 + n, n % 3, 20.5) for n in range(40)],
    "wo": [(T0 + n, "ab"[n % 2], 20 + n % 2 * 40 + n / 100) for n in range(40)],
    "was": [(T0 + n % 20 * 2 + n // 20, "ab"[n // 20], 20.5) for n in range(40)],
}
WIDE = {
    "state": [(T0 + n, ["on", "off"][n // 5 % 2], n // 5 % 2 * 900) for n in range(40)],
    "wind": [(T0 + n, "NESW"[n * n % 7 % 4], n % 11) for n in range(40)],
    "sensor": [(T0 + n, 500 + n % 3, 20.5) for n in range(40)],
    "device": [(T0 + n, "a", n) for n in range(40)],
}


@pytest.mark.parametrize("name", LONG)
def test_things_whose_times_are_staggered(save, name):
    path = save(log([name, "value"], LONG[name]))
    assert f"--thing-column {name!r}" in notes_of(path)
    assert notes_of(path, thing_column=name) == ""


@pytest.mark.parametrize("name", WIDE)
def test_a_column_of_few_values_is_not_always_one_of_things(save, name):
    assert notes_of(save(log([name, "value"], WIDE[name]))) == ""


@pytest.mark.parametrize(
    ("separator", "cells", "noted"),
    [
        (";", ["1.234", "987"], True),
        (";", ["1.234", "1.250"], True),
        (";", ["1.234 Wh", "987 Wh"], True),
        ("\t", ["1.234", "987"], True),
        ("\t", ["3.301", "3.298"], False),
        (";", ["1.234", "0.5"], False),
        (",", ["1.234", "987"], False),
    ],
)
def test_a_point_that_may_mark_thousands(save, separator, cells, noted):
    path = save(log(["Wh"], enumerate(cells, T0), separator))
    assert ("--decimal comma" in notes_of(path)) == noted
    assert notes_of(path, decimal="point") == ""
    if noted:
        assert read(path, decimal="comma")[0][2] == {"Wh": 1234}


@pytest.mark.parametrize("heading", ["Date.Time..GMT.04.00", "Date Time Gmt 04:00"])
def test_an_offset_that_has_lost_its_sign_is_not_taken_for_utc(save, heading):
    path = save(f"{heading},T\n2024-03-14 10:00,1\n")
    assert "00, and its times were read as UTC; if they are local, give --tz" in notes_of(path)
    assert read(path, tz="-04:00")[0][1] == ns("2024-03-14T14:00")


def test_mixed_units(save):
    path = save(log(["p"], enumerate(["950 W", "1.2 kW"], T0)))
    assert "column 'p' mixes units, such as 'W' and 'kW'" in notes_of(path)


GROWING = {
    "csv": ("time,T,H\n" + "".join(f"{T0 + n},21.5,60\n" for n in range(30)), f"{T0 + 30},21.5,60\n"),
    "lines": ("".join(f"m1 T=21.5,H=60 {T0 + n}\n" for n in range(30)), f"m1 T=21.5,H=60 {T0 + 30}\n"),
}


@pytest.mark.parametrize("block_bytes", [420, 1 << 20])
@pytest.mark.parametrize("form", GROWING)
def test_a_file_imported_while_its_last_line_is_written(save, form, block_bytes, monkeypatch, caplog):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    start, last = GROWING[form]
    with Recorder() as recorder:
        for written in range(2, len(last) + 1):
            with save(start + last[:written]).open("ab") as logger:
                import_files(recorder, logger.name)
        found = [(name, value) for entry in recorder.read("*") for name, value in entry.values.items()]
    assert sorted(found) == [("H", 60)] * 31 + [("T", 21.5)] * 31
    assert "line 3" in caplog.text and "half written, and was left out" in caplog.text


def test_a_whole_last_line_needs_no_line_end(save, caplog):
    with Recorder() as recorder:
        [result] = import_files(recorder, save("".join(GROWING["csv"]).rstrip()))
    assert (result.added, caplog.text) == (62, "")


def test_a_summary_keeps_a_short_last_line_and_says_so(save):
    path = save(f"time,T,H\n{T0},21.5,60\n{T0 + 1},2")
    assert read(path)[-1][2] == {"T": 2}
    assert "line 3, the last, looks half written" in notes_of(path)


UNEVEN = "time,T\n" + "".join(f"{T0 + n},{n / 4}\n" for n in range(30))


def imported_twice(path, finish):
    """The last values, after an import before `finish` and one after."""
    with Recorder() as recorder:
        import_files(recorder, path)
        finish()
        import_files(recorder, path)
        return [entry.values["T"] for entry in recorder.read("*")][-2:]


def test_a_line_that_looks_whole_waits_while_its_logger_has_the_file_open(save, caplog):
    with save(UNEVEN).open("ab", buffering=0) as logger:
        logger.write(f"{T0 + 30},23.4".encode())
        assert imported_twice(logger.name, lambda: logger.write(b"5\n")) == [7.25, 23.45]
    assert "line 32, the last, is still being written, and was left out" in caplog.text


def rows_of(header, row):
    return header + "".join(row.format(T0 + n) + "\n" for n in range(30))


EVEN, LAST = rows_of("time,T\n", "{},21.25"), T0 + 30
FINISHED = {
    "fewer decimals": f"{EVEN}{LAST},21.5",
    "a shorter number": f"{EVEN}{LAST},9.25",
    "the size of a buffer": f"{EVEN}{LAST},21.75".rjust(4096),
    "a last tab trimmed": rows_of("time\tT\tnote\n", "{}\t21.25\t") + f"{LAST}\t21.75",
    "an empty last cell": rows_of("time,T,H\n", "{},21.25,60") + f"{LAST},21.75,",
    "quoted commas above": rows_of("time,T,note\n", '{},21.25,"a, b"') + f"{LAST},21.75,ok",
    "decimal commas above": rows_of("time,T\n", '{},"21,25"') + f"{LAST},21",
    "quoted spaces above": rows_of("time T note\n", '{} 21.25 "a b"') + f"{LAST} 21.75 ok",
    "a quoted line break": rows_of("time,T,note\n", "{},21.25,ok") + f'{LAST},21.75,"valve\n2 open"',
    "spaces in strings above": rows_of("", 'm s="door open" {}') + f'm s="shut" {LAST}',
}


@pytest.mark.parametrize("shape", FINISHED)
def test_a_finished_file_imports_the_same_without_its_last_line_end(save, shape):
    found = []
    for end in ("", "\n"):
        with Recorder() as recorder:
            import_files(recorder, save(FINISHED[shape] + end))
            found.append([(entry.time_ns, entry.values) for entry in recorder.read("*")])
    assert found[0] == found[1] and len(found[0]) == 31


CUT = {
    "a short number at a buffer's end": (f"{EVEN}{LAST},23.4".rjust(4096), "5"),
    "a missing cell": (rows_of("time,T,H\n", "{},21.25,60") + f"{LAST},23.4", "5,60"),
    "an open quote": (rows_of("time,T\n", '{},"21,25"') + f'{LAST},"23,4', '5"'),
    "no timestamp": (rows_of("", "m T=21.25 {}") + "m T=23.4", f"5 {LAST}"),
    "part of a timestamp": (rows_of("", "m T=21.25 {}500") + f"m T=23.45 {LAST}", "500"),
}


@pytest.mark.parametrize("shape", CUT)
def test_a_copy_of_a_growing_file_shows_its_cut(save, shape, caplog):
    start, rest = CUT[shape]
    assert imported_twice(save(start), lambda: save(f"{start}{rest}\n")) == [21.25, 23.45]
    assert "and was left out" in caplog.text


def test_a_short_last_number_is_noted(save):
    assert "line 32, the last, has no line end and ends in a short" in notes_of(save(f"{EVEN}{LAST},21.5"))


def test_another_users_file_waits_only_at_a_buffers_end_and_until_it_has_rested(save, monkeypatch):
    path = save(text := f"{UNEVEN}{LAST},23.4")
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert imported_twice(path, lambda: None) == [7.25, 23.4]
    assert imported_twice(save(text.rjust(4096)), lambda: None) == [7.0, 7.25]
    assert imported_twice(path, lambda: os.utime(path, (T0, T0))) == [7.25, 23.4]


def test_a_faulty_document_on_one_line_is_not_taken_for_a_cut(save, tmp_path):
    with pytest.raises(InvalidValueError, match="line 1: it is not valid JSON"):
        import_files(tmp_path / "data", save(f'{{"time": [{T0}], "T": [1],}}'))


def test_half_a_line_of_json_waits_too(save):
    text = "".join(f'{{"time": {T0 + n}, "T": {n}.25}}\n' for n in range(3))
    assert imported_twice(save(text[:-3]), lambda: save(text)) == [1.25, 2.25]


def test_one_stray_point_among_decimal_commas(save):
    path = save(log(["a", "b"], [(T0, "1,234", "1,5"), (T0 + 1, "-99.9", "2,5")], ";"))
    with pytest.raises(ValueError, match="1,234 in column 'a' may be a fraction or thousands"):
        read(path)
    assert notes_of(path, decimal="comma") == ""
    assert [values["a"] for *_, values in read(path, decimal="comma")] == [1.234, -99.9]
