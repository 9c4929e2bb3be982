"""Errors' fields, typed times and back-off, which all interfaces share."""

import pickle
import sys
from zoneinfo import ZoneInfo

import pytest

from thinghistory import HistoryParameters, InvalidValueError, Recorder, ThingHistoryError
from thinghistory.core.backoff import Backoff
from thinghistory.core.time.parsing import parse_time

NOW = 1_714_557_600  # 2024-05-01T10:00:00Z


@pytest.mark.parametrize(
    ("field", "value", "given"),
    [
        ("max_count", "many", "'many'"),
        ("max_hold", "soon", "'soon'"),
        ("meter", 3, "3"),
        ("compute", "x", ""),
    ],
)
def test_an_error_carries_its_field(field, value, given):
    with pytest.raises(ThingHistoryError) as caught:
        HistoryParameters(**{field: value})
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert (error.field, error.given, str(error)) == (field, given, str(caught.value))
        assert str(error.renamed("--option")).startswith(f"--option {error.problem}")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2024-05-01T10:00Z", NOW),
        ("2024-05-01 12:00", NOW),
        ("2024-05-01T12:00:00 02:00", NOW),
        ("20240501", NOW - 12 * 3600),
        (f"{NOW}.5", NOW + 0.5),
        ("2h", NOW - 7200),
        ("-1h30m", NOW - 5400),
        ("-1D", NOW - 86_400),
    ],
)
@pytest.mark.parametrize("small_epochs", [False, True])
def test_typed_times(text, seconds, small_epochs):
    parsed = parse_time(text, "start", ZoneInfo("Europe/Berlin"), NOW * 10**9, small_epochs=small_epochs)
    assert divmod(parsed, 10**9) == (int(seconds), seconds % 1 * 10**9)


@pytest.mark.parametrize(
    "text", ["2024", "30", "-30", f"{NOW}000", "yesterday", "2 parsecs", "", "1h" * 100_000], ids=range(8)
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(InvalidValueError) as caught:
        parse_time(text, "start", ZoneInfo("UTC"), NOW * 10**9)
    assert caught.value.field == "start"


def test_back_off_doubles_up_to_its_limit_and_starts_again():
    backoff = Backoff(0.5, 3)
    assert [backoff.next() for _ in range(5)] == [0.5, 1, 2, 3, 3]
    backoff.reset()
    assert backoff.next() == 0.5


def test_recording_without_the_gil_is_refused_but_reading_works(tmp_path, monkeypatch):
    Recorder(tmp_path).close()
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: False)
    for directory in None, tmp_path / "new":
        with pytest.raises(ThingHistoryError, match="PYTHON_GIL=1"):
            Recorder(directory)
    assert not (tmp_path / "new").exists()
    Recorder(tmp_path, read_only=True).close()
