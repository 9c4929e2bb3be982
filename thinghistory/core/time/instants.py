"""Instants, durations and zones: from what callers give to int64 nanoseconds, and back."""

import math
import re
from collections import deque
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from fractions import Fraction
from typing import Any, overload

import numpy as np

from thinghistory.core.columnar.table import Array, ranks
from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import nearest

Instant = datetime | np.datetime64 | float
Duration = timedelta | np.timedelta64 | float | str

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR
LIMIT_SECONDS = 9e9  # the years 1684 to 2255, which leaves int64 room for a window's bounds
LIMIT = int(LIMIT_SECONDS) * SECOND
EARLIEST, LATEST = -(2**63) + 1, 2**63 - 1
LONGEST = 100 * 366 * DAY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": SECOND, "sec": SECOND, "m": 60 * SECOND}
_UNITS |= {"min": 60 * SECOND, "h": HOUR, "H": HOUR, "d": DAY, "D": DAY, "w": 7 * DAY, "W": 7 * DAY}
_NUMBER = r"\d{1,20}(?:\.\d{1,20})?"
_PART = rf"({_NUMBER}) ?({'|'.join(sorted(_UNITS, key=len, reverse=True))}) ?"
_NAIVE = (
    "has no time zone: give it one, as with replace(tzinfo=UTC), pandas' tz_localize('UTC') "
    "or Polars' dt.replace_time_zone('UTC')"
)


def instant_ns(at: Instant, field: str = "at") -> int:
    if isinstance(at, datetime):
        if at != at:
            raise InvalidValueError(f"{field} must be a time, not NaT")
        if at.utcoffset() is None:
            raise InvalidValueError(f"{field} {at} {_NAIVE}")
        return checked_ns((at - _EPOCH) // _MICROSECOND * 1000 + getattr(at, "nanosecond", 0), field)
    if isinstance(at, np.datetime64):
        return int(instants_ns(np.array([at]), field)[0])
    if isinstance(at, bool | np.timedelta64) or not isinstance(at, int | float | np.integer | np.floating):
        raise InvalidTypeError(
            f"{field} must be an aware datetime, a numpy.datetime64 or epoch seconds, not {at!r:.60}"
        )
    at = at.item() if isinstance(at, np.generic) else at
    if not -LIMIT_SECONDS < at < LIMIT_SECONDS:
        raise _not_seconds(field, at)
    whole = math.floor(at)
    return whole * SECOND + round((float(at) - whole) * 1e6) * 1000


def written_ns(text: str, field: str, tz: tzinfo | None, others: str = "") -> int:
    """An ISO 8601 time, to the nanosecond. One with no offset is in `tz`. `others` names other forms."""
    try:  # in a query, a plus that was not escaped arrives as a space
        instant = datetime.fromisoformat(
            re.sub(r"(:[0-9.,]+) (\d\d(?::?\d\d)?)$", r"\1+\2", text[:100].upper())
        )
    except ValueError:
        raise InvalidValueError(
            f"{field} must be a time such as 2024-05-01T10:00:00Z{others}, not {text!r:.60}"
        ) from None
    if not (instant.tzinfo or tz):
        raise InvalidValueError(f"{field} {text!r:.60} has no offset: end it with Z, or one such as +02:00")
    finest = re.search(r"[.,][0-9]{6}([0-9]{1,3})", text)
    return instant_ns(instant.replace(tzinfo=instant.tzinfo or tz), field) + int(
        finest[1].ljust(3, "0") if finest else 0
    )


def checked_ns(at_ns: int, field: str = "at_ns") -> int:
    if isinstance(at_ns, bool) or not isinstance(at_ns, int | np.integer):
        raise InvalidTypeError(f"{field} must be an int of epoch nanoseconds, not {at_ns!r:.60}")
    if not -LIMIT < at_ns < LIMIT:
        raise InvalidValueError(f"{field} must lie in the years 1685 to 2254")
    return int(at_ns)


def instants_ns(times: Any, field: str = "times") -> Array:
    """`instant_ns` for a whole column. The result is a new array."""
    times = _in_utc(times, field)
    if hasattr(times, "mask") and np.ma.is_masked(times):
        raise InvalidValueError(f"{field} has a masked cell: every row needs a time")
    array = np.fromiter(times, object) if _is_uneven(times) else np.asarray(times)
    if array.ndim != 1:
        raise InvalidValueError(f"{field} must be a one-dimensional array, not of shape {array.shape}")
    if array.dtype.kind not in "Miuf" or not len(array):
        return np.array([instant_ns(each, field) for each in array.tolist()], np.int64)
    if array.dtype.kind == "M":
        if np.datetime_data(array.dtype)[0] in ("ps", "fs", "as"):
            array = array.astype("datetime64[ns]")
        ticks = array.astype(array.dtype.newbyteorder("="), copy=False).view(np.int64)
        for extreme in np.array([ticks.min(), ticks.max()]).view(array.dtype.newbyteorder("=")):
            if np.isnat(extreme):
                raise InvalidValueError(f"{field} must be a time, not NaT")
            checked_ns(int(extreme.astype("datetime64[s]").astype(np.int64)) * SECOND, field)
        unit, step = np.datetime_data(array.dtype)
        if unit in ("s", "ms", "us", "ns"):  # numpy's own conversion takes ten times as long
            return np.asarray(ticks * (_UNITS[unit] * step))
        return array.astype("datetime64[ns]").view(np.int64)
    for extreme in array.min(), array.max():
        instant_ns(extreme, field)
    return seconds_to_ns(array.astype(np.float64, copy=False))


def _in_utc(times: Any, field: str) -> Any:
    """A column of pandas, Polars or Arrow knows whether it has a zone, but numpy would take it for UTC."""
    kind = getattr(times, "dtype", None) or getattr(times, "type", None)
    of_pandas = type(times).__module__.startswith("pandas") and getattr(kind, "kind", None) == "M"
    stamp: Any = getattr(kind, "pyarrow_dtype", kind)
    if getattr(stamp, "tz", getattr(stamp, "time_zone", None if of_pandas else UTC)) is None:
        raise InvalidValueError(f"{field} {_NAIVE}")
    return times.to_numpy(f"datetime64[{stamp.unit}]") if of_pandas else times


def _is_uneven(times: Any) -> bool:
    """Whether it is a list that numpy would refuse, or would convert wrongly."""
    return isinstance(times, list | tuple | deque) and not set(map(type, times)) <= {int, float}


def seconds_to_ns(seconds: Array) -> Array:
    """Rounds to the microsecond. The whole seconds are split off first, so that nothing is rounded twice."""
    whole = np.floor(seconds)
    return np.asarray(
        whole.astype(np.int64) * SECOND + np.rint((seconds - whole) * 1e6).astype(np.int64) * 1000
    )


def _not_seconds(field: str, number: object) -> InvalidValueError:
    return InvalidValueError(
        f"{field} must be epoch seconds, in the years 1685 to 2254, not {number}: "
        "divide milliseconds by 1000, and give nanoseconds as at_ns or datetime64[ns]"
    )


def duration_ns(value: Duration, field: str, *, signed: bool = False) -> int:
    if isinstance(value, str):
        nanoseconds = _parse_duration(value.strip(), field)
    elif isinstance(value, timedelta):
        nanoseconds = value // _MICROSECOND * 1000
    elif isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] not in ("Y", "M", "as"):
        return duration_ns(float(value / np.timedelta64(1, "s")), field, signed=signed)
    elif isinstance(value, bool | np.timedelta64) or not isinstance(
        value, int | float | np.integer | np.floating
    ):
        raise InvalidTypeError(
            f"{field} must be a timedelta, seconds or text such as '90s', not {value!r:.60}"
        )
    elif abs(value) <= LONGEST / SECOND:
        nanoseconds = round(float(value) * 1e6) * 1000 or round(float(value) * 1e9)
    else:
        nanoseconds = LATEST
    if abs(nanoseconds) > LONGEST:
        raise InvalidValueError(f"{field} must be a duration of 100 years at most, not {value!r}")
    if nanoseconds < 0 and not signed:
        raise InvalidValueError(f"{field} must not be negative: {value!r}")
    return nanoseconds


def _parse_duration(text: str, field: str) -> int:
    sign, size = (-1, text[1:]) if text.startswith("-") else (1, text)
    if re.fullmatch(_NUMBER, size):
        size += "s"
    if not re.fullmatch(f"(?:{_PART}){{1,8}}", size):
        raise InvalidValueError(
            f"{field} must be a duration such as 500ms, 90s, 1h30m or 7d, not {text!r:.60}"
        )
    return sign * round(sum(Fraction(number) * _UNITS[unit] for number, unit in re.findall(_PART, size)))


def span_ns(duration: timedelta | None) -> int:
    """A checked duration in nanoseconds; 0 for none."""
    return duration // _MICROSECOND * 1000 if duration else 0


def zone(name: str) -> tzinfo:
    """The zone with an IANA name, or a fixed offset such as `+05:30`."""
    if name.upper() in ("UTC", "Z"):
        return UTC
    if fixed := re.fullmatch(r"(?:UTC)?([+-])([01]\d|2[0-3]):?([0-5]\d)", name):
        offset = timedelta(hours=int(fixed[2]), minutes=int(fixed[3]))
        return timezone(-offset if fixed[1] == "-" else offset)
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
        known = nearest(name, sorted(zoneinfo.available_timezones()))
        raise InvalidValueError(f"unknown timezone {name!r:.60}: did you mean {known!r}?") from None


@overload
def to_datetime(time_ns: int, tz: tzinfo = UTC) -> datetime: ...
@overload
def to_datetime(time_ns: None, tz: tzinfo = UTC) -> None: ...
def to_datetime(time_ns: int | None, tz: tzinfo = UTC) -> datetime | None:
    """The instant at the fixed offset that `tz` has then. Two times in one `ZoneInfo` would subtract and
    compare by the clock's face, which is wrong across a clock change."""
    if time_ns is None:
        return None
    instant = _EPOCH + timedelta(microseconds=time_ns // 1000)
    return (
        instant
        if tz is UTC
        else instant.astimezone(timezone(instant.astimezone(tz).utcoffset() or timedelta()))
    )


def to_text(time_ns: int, tz: tzinfo = UTC) -> str:
    """RFC 3339, with as many decimals (0, 3, 6 or 9) as the time needs."""
    fraction = time_ns % SECOND
    text = to_datetime(time_ns - fraction, tz).isoformat()
    if len(text) > 25:  # an offset with seconds, from before standard time, has no such form
        return to_text(time_ns)
    decimals = re.sub("(000)+$", "", f".{fraction:09}") if fraction else ""
    return text[:19] + decimals + ("Z" if text[19:] == "+00:00" else text[19:])


def to_texts(times: Array, tz: tzinfo) -> Array:
    """`to_text` for a whole column, as an object array."""
    instants, inverse = ranks(times)
    if tz is not UTC:
        return np.asarray(np.array([to_text(time, tz) for time in instants.tolist()], object)[inverse])
    texts, left = np.empty(len(instants), object), np.ones(len(instants), bool)
    for unit in ("s", "ms", "us", "ns"):
        rows = left & (instants % _UNITS[unit] == 0)
        texts[rows] = np.datetime_as_string(instants[rows].view("datetime64[ns]"), unit, "UTC")
        left &= ~rows
    return np.asarray(texts[inverse])
