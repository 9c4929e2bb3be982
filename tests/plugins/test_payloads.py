from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from thinghistory import InvalidValueError
from thinghistory.plugins.mqtt.payloads import meaning, stamp_ns

T0 = 1_714_557_600
BERLIN = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize(
    ("payload", "value"),
    [
        (b"21.50", 21.5),
        (b" -3\r\n", -3),
        (b"+.5", 0.5),
        (b"1e3", 1000.0),
        (b"42\0", 42),
        (b"nan", float("nan")),
        (b"True", True),
        (b"null", None),
        (b"ON", "ON"),
        (b'"12"', "12"),
        (b"007", "007"),
        (b"12e45678", "12e45678"),
        (b"-inf", float("-inf")),
        (b"1.2.3", "1.2.3"),
        (b"[INFO] up", "[INFO] up"),
        (b"89490200001234567890", "89490200001234567890"),
        ("\ufeff21 °C".encode(), "21 °C"),
    ],
)
def test_a_bare_payload_is_a_property_of_the_topic_above(payload, value):
    assert repr(meaning("home/room/x", payload)) == repr(("home/room", {"x": value}))


def test_shapes():
    assert meaning("a/b", b'{"x": {"y": [1, {"z": NaN}], "e": {}}, "n": null}')[1].keys() == {
        "x/y/0",
        "x/y/1/z",
        "n",
    }
    assert meaning("a/b", b"[1, 2]") == ("a", {"b/0": 1, "b/1": 2})
    assert meaning("a", b'{"x/y": 1.5, "x": {"y": 1.5}}') == ("a", {"x/y": 1.5})
    assert meaning("alone", b"1") == ("alone", {"value": 1})
    assert meaning("a/b", b"")[1] == {}


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b'{"x": 1', "not valid JSON"),
        (b"\xff\xd8", "not UTF-8"),
        (b"[" * 100 + b"]" * 100, "nested too deeply"),
        (b'{"a":' * 100_000, "not valid JSON"),
        (b'{"a/b": 1, "a": {"b": 2}}', "both be named 'a/b'"),
        (b'{"a": [1], "a/0": true}', "both be named 'a/0'"),
        (b"1" * (2 << 20), "larger than 1 MiB"),
        (str([0] * 1001).encode(), "more than 1,000 fields"),
    ],
    ids=lambda each: each[:12],
)
def test_bad_payloads(payload, cause):
    with pytest.raises(InvalidValueError, match=cause):
        meaning("a/b", payload)


@pytest.mark.parametrize(
    "stamp",
    [
        T0,
        float(T0),
        str(T0),
        T0 * 10**3,
        T0 * 10**6,
        T0 * 10**9,
        "2024-05-01T12:00:00",
        "2024-05-01T10:00:00.000Z",
        "2024-05-01t10:00:00z",
    ],
)
def test_times(stamp):
    assert stamp_ns(stamp, BERLIN, 0) == T0 * 10**9


@pytest.mark.parametrize(
    "stamp", ["1970-01-01T00:00:09Z", 86_400, "2024-05-01T12:00:00", "noon", True, None, float("nan")]
)
def test_times_that_cannot_be_trusted(stamp):
    with pytest.raises(InvalidValueError):
        stamp_ns(stamp, None, 0)


@pytest.mark.parametrize("offset", ["+02:00", "+01:00"])
def test_the_hour_that_comes_twice_is_the_one_that_is_now(offset):
    now = int(datetime.fromisoformat(f"2024-10-27T02:30:00{offset}").timestamp()) * 10**9
    assert stamp_ns("2024-10-27T02:30:00", BERLIN, now + 10**9) == now


@pytest.mark.parametrize("stamp", ["2024-05-01T10:00:00.123456789Z", "2024-05-01T12:00:00.123456789"])
def test_a_written_time_keeps_its_nanoseconds(stamp):
    assert stamp_ns(stamp, BERLIN, 0) == T0 * 10**9 + 123_456_789
