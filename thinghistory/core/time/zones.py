"""Finds zones by name, their clock changes, and the instants that a local time stands for."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

import numpy as np

from thinghistory.core.columnar.arrays import Array
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.messages import suggestion
from thinghistory.core.time.durations import timedelta_ns
from thinghistory.core.time.instants import DAY, SECOND, to_datetime

_YEAR = 365 * DAY


def zone(name: str) -> tzinfo:
    """Returns the zone with an IANA name, or a fixed offset such as `+05:30`."""
    if name.upper() in ("UTC", "Z"):
        return UTC
    if fixed := re.fullmatch(r"(?:UTC)?([+-])([01]\d|2[0-3]):?([0-5]\d)", name):
        offset = timedelta(hours=int(fixed[2]), minutes=int(fixed[3]))
        return timezone(-offset if fixed[1] == "-" else offset)
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
        hint = suggestion(name, sorted(zoneinfo.available_timezones()))
        raise InvalidValueError(f"unknown timezone {name!r:.60}{hint}") from None


def offset_at(tz: tzinfo, time: int) -> int:
    return timedelta_ns(to_datetime(time).astimezone(tz).utcoffset())


@lru_cache(maxsize=1024)
def instants_of(tz: tzinfo, reading: int) -> tuple[int, ...]:
    """Returns the instants at which the local clock shows `reading`, or else the change that skips it."""
    face = datetime(1970, 1, 1, tzinfo=tz) + timedelta(microseconds=reading // 1000)
    first, second = (reading - timedelta_ns(face.replace(fold=fold).utcoffset()) for fold in (0, 1))
    return (first, second) if first <= second else (_change_between(tz, second, first),)


def _change_between(tz: tzinfo, before: int, after: int) -> int:
    low, high, old = before // SECOND, after // SECOND, offset_at(tz, before)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if offset_at(tz, middle * SECOND) == old else (low, middle)
    return high * SECOND


@lru_cache(maxsize=2048)
def _changes_in(tz: tzinfo, year: int) -> list[int]:
    """Returns a year's clock changes. `zoneinfo` does not list them, so each day is probed."""
    days = range(year * _YEAR, (year + 1) * _YEAR + 1, DAY)
    offsets = [offset_at(tz, day) for day in days]
    return [_change_between(tz, days[i], days[i + 1]) for i in range(365) if offsets[i] != offsets[i + 1]]


def changes_between(tz: tzinfo, first: int, last: int) -> tuple[Array, Array]:
    """Returns the clock changes in the years of that range, and the offsets on either side of each."""
    return _changes(tz, first // _YEAR, last // _YEAR)


@lru_cache(maxsize=64)
def _changes(tz: tzinfo, first_year: int, last_year: int) -> tuple[Array, Array]:
    instants = [at for year in range(first_year, last_year + 1) for at in _changes_in(tz, year)]
    return np.array(instants, np.int64), np.array(
        [offset_at(tz, at) for at in [first_year * _YEAR, *instants]]
    )
