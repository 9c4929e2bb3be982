import json
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thinghistory import HistoryParameters, Recorder
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.history import history
from thinghistory.files.importing import import_files


def log(*rows):
    return "time,a,b\n" + "".join(f"{1710410400 + at},{a},{b}\n" for at, a, b in rows)


def recorded(recorder):
    return sorted(
        (entry.time_ns // 10**9 - 1710410400, name, str(value))
        for entry in recorder.read("*")
        for name, value in entry.values.items()
    )


def counts(into, path, **options):
    [result] = import_files(into, path, **options)
    return result.added, result.known


def test_again_adds_nothing_and_a_grown_file_its_new_rows(save, tmp_path):
    rows = [(0, 1, "on"), (0, 1, "on"), (1, "NAN", "")]
    assert counts(tmp_path / "data", save(log(*rows))) == (5, 0)
    assert counts(tmp_path / "data", save(log(*rows))) == (0, 5)
    assert counts(tmp_path / "data", save(log(*rows, (0, 1, "off"), (2, 0.5, "on")))) == (4, 5)
    with Recorder(tmp_path / "data", read_only=True) as recorder:
        [entry] = recorder.read("log", HistoryParameters(compute=["n", "sum"]))
    assert (entry.values["a.N"], entry.values["a.Sum"], entry.values["b.N"]) == (4, 3.5, 4)


def test_repeats_survive_being_compared_in_pieces(save, small_blocks, monkeypatch):
    monkeypatch.setattr(history, "SLICE_SAMPLES", 10)
    rows = [(n // 40, 1, 1) for n in range(120)]
    with Recorder() as recorder:
        assert counts(recorder, save(log(*rows[:50]))) == (100, 0)
        assert counts(recorder, save(log(*rows))) == (140, 100)


cells = st.sampled_from(["", "1", "2", "x", "true", str(2**60), str(2**60 + 1)])
tables = st.lists(st.tuples(st.integers(0, 2), cells, st.sampled_from("12")), min_size=1, max_size=5)


@settings(max_examples=40)
@given(tables, tables)
def test_two_imports_leave_the_union(tmp_path_factory, first, second):
    path, alone = tmp_path_factory.getbasetemp() / "log.csv", []
    with Recorder() as both:
        for rows in first, second:
            path.write_text(log(*rows))
            import_files(both, path)
            alone.append(
                Counter(
                    (at, name, cell.title() if cell == "true" else cell)
                    for at, *own in rows
                    for name, cell in zip("ab", own, strict=True)
                    if cell
                )
            )
        assert recorded(both) == sorted((alone[0] | alone[1]).elements())


def test_values_and_names_arrive_exactly(save):
    values = {"time": 1, "[time]": "x", "thing": True, "n": 2**64 - 1, "v.Avg": 0.1}
    line = 'm time=1i,[time]="x",thing=t,n=18446744073709551615u,v.Avg=0.1 1710410400123456789'
    with Recorder() as recorder:
        import_files(recorder, save(line))
        [entry] = recorder.read("m")
    assert (entry.time_ns, json.dumps(entry.values, sort_keys=True)) == (
        1710410400123456789,
        json.dumps(values, sort_keys=True),
    )


def test_a_refused_file_adds_nothing(save, small_blocks):
    with Recorder() as recorder:
        with pytest.raises(InvalidValueError, match="line 102"):
            import_files(recorder, save(log(*[(n, 1, 2) for n in range(100)]) + "never,1,2\n"))
        assert recorder.things() == []


def test_an_import_past_the_limit_is_refused(save):
    with Recorder(history_limit=200_000) as recorder:
        small = save(log(*[(n, n, n) for n in range(4000)]))
        assert [counts(recorder, small), counts(recorder, small)] == [(8000, 0), (0, 8000)]
        with pytest.raises(InvalidValueError, match="limit of 200,000"):
            import_files(recorder, save(log(*[(n, n, n) for n in range(20_000)])))
        assert len(recorded(recorder)) == 8000


def test_a_directory_takes_a_file_that_fits_once_compressed(save, tmp_path):
    path = save(log(*[(n, n % 7, 1) for n in range(20_000)]))
    with Recorder(tmp_path / "data", history_limit=200_000) as recorder:
        assert counts(recorder, path) == (40_000, 0)
    with Recorder(tmp_path / "data") as recorder:
        assert counts(recorder, path) == (0, 40_000)
        noise = random.Random(1).random
        with pytest.raises(InvalidValueError, match="limit of 200,000"):
            import_files(recorder, save(log(*[(n, noise(), noise()) for n in range(20_000)])))


def test_consumers_get_the_windows(save):
    with Recorder() as recorder:
        consumer = recorder.register("*", HistoryParameters(sampling_window="1m", compute=["n"]))
        import_files(recorder, save(log((70, 1, 1), (0, 1, 1), (1, 1, 1))))
        assert [entry.values["a.N"] for entry in consumer.get_thing_history()] == [2, 1]
