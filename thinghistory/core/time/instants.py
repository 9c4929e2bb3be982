"""Converts instants from what callers give to epoch nanoseconds, and back to datetimes and text."""

import math
import re
from collections import deque
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any, overload

import numpy as np

from thinghistory.core.columnar.arrays import Array, ranks
from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import brief

Instant = datetime | np.datetime64 | float

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR
LIMIT_SECONDS = 9e9  # the years 1684 to 2255, which leaves int64 room for a window's bounds
LIMIT = int(LIMIT_SECONDS) * SECOND
EARLIEST, LATEST = -(2**63) + 1, 2**63 - 1
LONGEST = 100 * 366 * DAY
STRAY = 5 * 365 * DAY  # a value this far from the others was stamped by a wrong clock

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
UNIT_NS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_NAIVE = (
    "has no time zone: give it one, as with replace(tzinfo=UTC), pandas' tz_localize('UTC') "
    "or Polars' dt.replace_time_zone('UTC')"
)


def instant_ns(at: Instant, field: str = "at") -> int:
    if isinstance(at, datetime):
        if at != at:
            raise InvalidValueError("must be a time, not NaT", field)
        if at.utcoffset() is None:
            raise InvalidValueError(f"{at} {_NAIVE}", field)
        return checked_ns((at - _EPOCH) // _MICROSECOND * 1000 + getattr(at, "nanosecond", 0), field)
    if isinstance(at, np.datetime64):
        return int(instants_ns(np.array([at]), field)[0])
    if isinstance(at, bool | np.timedelta64) or not isinstance(at, int | float | np.integer | np.floating):
        raise InvalidTypeError(
            "must be an aware datetime, a numpy.datetime64 or epoch seconds", field, brief(at)
        )
    at = at.item() if isinstance(at, np.generic) else at
    if not -LIMIT_SECONDS < at < LIMIT_SECONDS:
        raise InvalidValueError(
            f"must be epoch seconds, in the years 1685 to 2254, not {brief(at)}: divide milliseconds by 1000",
            field,
        )
    whole = math.floor(at)
    return whole * SECOND + round((float(at) - whole) * 1e6) * 1000


def checked_ns(at_ns: int, field: str = "at_ns") -> int:
    if isinstance(at_ns, bool) or not isinstance(at_ns, int | np.integer):
        raise InvalidTypeError("must be an int of epoch nanoseconds", field, brief(at_ns))
    if not -LIMIT < at_ns < LIMIT:
        raise InvalidValueError("must lie in the years 1685 to 2254", field)
    return int(at_ns)


def instants_ns(times: Any, field: str = "times") -> Array:
    """Does `instant_ns` for a whole column, and returns a new array."""
    times = _in_utc(times, field)
    if hasattr(times, "mask") and np.ma.is_masked(times):
        raise InvalidValueError("has a masked cell: every row needs a time", field)
    array = np.fromiter(times, object) if _is_uneven(times) else np.asarray(times)
    if array.ndim != 1:
        raise InvalidValueError(f"must be a one-dimensional array, not of shape {array.shape}", field)
    if array.dtype.kind not in "Miuf" or not len(array):
        return np.array([instant_ns(each, field) for each in array.tolist()], np.int64)
    if array.dtype.kind == "M":
        if np.datetime_data(array.dtype)[0] in ("ps", "fs", "as"):
            array = array.astype("datetime64[ns]")
        ticks = array.astype(array.dtype.newbyteorder("="), copy=False).view(np.int64)
        for extreme in np.array([ticks.min(), ticks.max()]).view(array.dtype.newbyteorder("=")):
            if np.isnat(extreme):
                raise InvalidValueError("must be a time, not NaT", field)
            checked_ns(int(extreme.astype("datetime64[s]").astype(np.int64)) * SECOND, field)
        unit, step = np.datetime_data(array.dtype)
        if unit in UNIT_NS:  # numpy's own conversion takes ten times as long
            return np.asarray(ticks * (UNIT_NS[unit] * step))
        return array.astype("datetime64[ns]").view(np.int64)
    for extreme in array.min(), array.max():
        instant_ns(extreme, field)
    return seconds_to_ns(array.astype(np.float64, copy=False))


def _in_utc(times: Any, field: str) -> Any:
    """Refuses a pandas, Polars or Arrow column that has no zone, since numpy would take it for UTC."""
    kind = getattr(times, "dtype", None) or getattr(times, "type", None)
    of_pandas = type(times).__module__.startswith("pandas") and getattr(kind, "kind", None) == "M"
    stamp: Any = getattr(kind, "pyarrow_dtype", kind)
    if getattr(stamp, "tz", getattr(stamp, "time_zone", None if of_pandas else UTC)) is None:
        raise InvalidValueError(_NAIVE, field)
    return times.to_numpy(f"datetime64[{stamp.unit}]") if of_pandas else times


def _is_uneven(times: Any) -> bool:
    """Returns whether it is a list that numpy would refuse, or would convert wrongly."""
    return isinstance(times, list | tuple | deque) and not set(map(type, times)) <= {int, float}


def seconds_to_ns(seconds: Array) -> Array:
    """Converts float seconds to nanoseconds, rounding once, to the microsecond."""
    whole = np.floor(seconds)
    return np.asarray(
        whole.astype(np.int64) * SECOND + np.rint((seconds - whole) * 1e6).astype(np.int64) * 1000
    )


@overload
def to_datetime(time_ns: int, tz: tzinfo = UTC) -> datetime: ...
@overload
def to_datetime(time_ns: None, tz: tzinfo = UTC) -> None: ...
def to_datetime(time_ns: int | None, tz: tzinfo = UTC) -> datetime | None:
    """Returns the instant at the fixed offset that `tz` has then.

    Two datetimes in one `ZoneInfo` would subtract and compare as local times, which is wrong across a clock
    change.
    """
    if time_ns is None:
        return None
    instant = _EPOCH + timedelta(microseconds=time_ns // 1000)
    return (
        instant
        if tz is UTC
        else instant.astimezone(timezone(instant.astimezone(tz).utcoffset() or timedelta()))
    )


def to_text(time_ns: int, tz: tzinfo = UTC) -> str:
    """Returns RFC 3339 text, with as many decimals (0, 3, 6 or 9) as the time needs."""
    fraction = time_ns % SECOND
    text = to_datetime(time_ns - fraction, tz).isoformat()
    if len(text) > 25:  # an offset with seconds, from before standard time, has no such form
        return to_text(time_ns)
    decimals = re.sub("(000)+$", "", f".{fraction:09}") if fraction else ""
    return text[:19] + decimals + ("Z" if text[19:] == "+00:00" else text[19:])


def to_texts(times: Array, tz: tzinfo) -> Array:
    """Does `to_text` for a whole column, and returns an object array."""
    instants, inverse = ranks(times)
    if tz is not UTC:
        return np.asarray(np.array([to_text(time, tz) for time in instants.tolist()], object)[inverse])
    texts, left = np.empty(len(instants), object), np.ones(len(instants), bool)
    for unit in ("s", "ms", "us", "ns"):
        rows = left & (instants % UNIT_NS[unit] == 0)
        texts[rows] = np.datetime_as_string(instants[rows].view("datetime64[ns]"), unit, "UTC")
        left &= ~rows
    return np.asarray(texts[inverse])
