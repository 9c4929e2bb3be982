"""Window bounds: which `[start, end)` a time falls in, on the UTC clock or on a zone's."""

from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Protocol

import attrs
import numpy as np

from thinghistory.core.parameters import HistoryParameters, Months
from thinghistory.core.table import Array, distinct
from thinghistory.core.times import DAY, HOUR, LATEST, LIMIT, SECOND, span_ns, to_datetime, zone

_FIRST_MONDAY = 4 * DAY
_YEAR = 365 * DAY
_LONG = 2 * _YEAR  # arithmetic looks up to three windows beyond a time, and int64 has seven years to spare
_EDGE = (LATEST // DAY - 1) * DAY


class Windows(Protocol):
    def start_of(self, times: Array) -> Array: ...

    def end_of(self, starts: Array) -> Array: ...


def windows_for(parameters: HistoryParameters) -> Windows:
    window, tz = parameters.sampling_window, zone(parameters.timezone)
    shift = span_ns(parameters.window_offset)
    if isinstance(tz, timezone):
        shift -= span_ns(tz.utcoffset(None))
    face: Regular | Monthly
    if isinstance(window, Months):
        face = Monthly(window.count, shift)
    else:
        size = span_ns(window)
        face = Regular(size, (shift + (0 if size % (7 * DAY) else _FIRST_MONDAY)) % size)
    if face.size + abs(face.shift) > _LONG:
        return Listed.of(face, tz)
    return face if isinstance(tz, timezone) else Zoned(face, tz)


@attrs.frozen
class Single:
    """One window that holds everything."""

    start: int
    end: int

    def start_of(self, times: Array) -> Array:
        return np.full(len(times), self.start)

    def end_of(self, starts: Array) -> Array:
        return np.full(len(starts), self.end)


@attrs.frozen
class Regular:
    size: int
    shift: int

    def start_of(self, times: Array) -> Array:
        starts: Array = (times - self.shift if self.shift else times) // self.size
        starts *= self.size
        return starts + self.shift if self.shift else starts

    def end_of(self, starts: Array) -> Array:
        return starts + self.size

    def readings(self) -> list[int]:
        """Every boundary in int64."""
        return list(range((self.shift + LATEST) % self.size - LATEST, LATEST, self.size))


@attrs.frozen
class Monthly:
    count: int
    shift: int

    @property
    def size(self) -> int:
        return self.count * 31 * DAY

    def start_of(self, times: Array) -> Array:
        return self._instants(self._months(times) // self.count * self.count)

    def end_of(self, starts: Array) -> Array:
        return self._instants(self._months(starts) + self.count)

    def readings(self) -> list[int]:
        """Every boundary in int64, whatever the shift, and some beyond."""
        reach = 400 * 12 // self.count + 1
        months = (self.count * np.arange(-reach, reach + 1)).view("datetime64[M]")
        return [day * DAY + self.shift for day in months.astype("datetime64[D]").view(np.int64).tolist()]

    def _months(self, times: Array) -> Array:
        return (times - self.shift).view("datetime64[ns]").astype("datetime64[M]").view(np.int64)

    def _instants(self, months: Array) -> Array:
        return np.asarray(months.view("datetime64[M]").astype("datetime64[ns]").view(np.int64) + self.shift)


@attrs.frozen(eq=False)
class Listed:
    """Windows of years are few enough to list. The first and last are cut off where int64 ends."""

    bounds: Array

    @classmethod
    def of(cls, face: Regular | Monthly, tz: tzinfo) -> "Listed":
        instants = [at for at in face.readings() if abs(at) < _EDGE - DAY]
        if not isinstance(tz, timezone):
            instants = [_reads(tz, reading)[0] for reading in instants]
        return cls(np.array([-_EDGE, *instants, _EDGE]))

    def start_of(self, times: Array) -> Array:
        return np.asarray(self.bounds[np.searchsorted(self.bounds, times, "right") - 1])

    def end_of(self, starts: Array) -> Array:
        return np.asarray(self.bounds[np.searchsorted(self.bounds, starts, "right")])


@attrs.frozen
class Zoned:
    """Windows on the face of a zone's clock. Those far from a clock change are arithmetic on whole arrays;
    the few near one are worked out one by one, from the definition."""

    face: Regular | Monthly
    tz: tzinfo

    def start_of(self, times: Array) -> Array:
        offsets, near = self._offsets(times)
        starts = self.face.start_of(times + offsets) - offsets
        return self._settle(starts, times, near, 0)

    def end_of(self, starts: Array) -> Array:
        offsets, near = self._offsets(starts)
        return self._settle(self.face.end_of(starts + offsets) - offsets, starts, near, 1)

    def _offsets(self, times: Array) -> tuple[Array, Array]:
        """The zone's offset at each time, and the rows whose windows a clock change may touch."""
        if not len(times):
            return times, times
        reach = self.face.size + (DAY if self.face.size > HOUR else 0)
        first, last = max(int(times.min()) - reach, -LIMIT), min(int(times.max()) + reach, LIMIT)
        instants, offsets = _changes(self.tz, first // _YEAR, last // _YEAR)
        passed = np.searchsorted(instants, times, "right")
        before, after = (np.searchsorted(instants + side, times, "right") for side in (reach, -reach))
        return offsets[passed], np.flatnonzero(before != after)

    def _settle(self, bounds: Array, times: Array, rows: Array, side: int) -> Array:
        rows = rows[np.argsort(times[rows])]
        pending, done = times[rows], 0
        while done < len(rows):
            window = self._window_at(int(pending[done]))
            inside = max(int(np.searchsorted(pending, window[1])), done + 1)
            bounds[rows[done:inside]] = window[side]
            done = inside
        return bounds

    def _window_at(self, time: int) -> tuple[int, int]:
        reach = min(self.face.size, DAY)
        offsets = np.array([_offset(self.tz, time + step) for step in (-reach, 0, reach)])
        readings = [self.face.start_of(self.face.start_of(time + offsets) - 1)]
        for _ in range(3):
            readings.append(self.face.end_of(readings[-1]))
        twice = self.face.size <= HOUR
        bounds = [
            at
            for reading in distinct(np.concatenate(readings)).tolist()
            for at in _reads(self.tz, reading)[: 1 + twice]
        ]
        return max(at for at in bounds if at <= time), min(at for at in bounds if at > time)


def _offset(tz: tzinfo, time: int) -> int:
    return span_ns(to_datetime(time).astimezone(tz).utcoffset())


@lru_cache(maxsize=1024)
def _reads(tz: tzinfo, reading: int) -> tuple[int, ...]:
    """The instants at which the clock shows `reading`; for a skipped one, the clock change."""
    face = datetime(1970, 1, 1, tzinfo=tz) + timedelta(microseconds=reading // 1000)
    first, second = (reading - span_ns(face.replace(fold=fold).utcoffset()) for fold in (0, 1))
    return (first, second) if first <= second else (_change_between(tz, second, first),)


def _change_between(tz: tzinfo, before: int, after: int) -> int:
    low, high, old = before // SECOND, after // SECOND, _offset(tz, before)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if _offset(tz, middle * SECOND) == old else (low, middle)
    return high * SECOND


@lru_cache(maxsize=2048)
def _changes_in(tz: tzinfo, year: int) -> list[int]:
    """`zoneinfo` does not list a zone's changes, so each day is probed."""
    days = range(year * _YEAR, (year + 1) * _YEAR + 1, DAY)
    offsets = [_offset(tz, day) for day in days]
    return [_change_between(tz, days[i], days[i + 1]) for i in range(365) if offsets[i] != offsets[i + 1]]


@lru_cache(maxsize=64)
def _changes(tz: tzinfo, first_year: int, last_year: int) -> tuple[Array, Array]:
    """The clock changes in those years since 1970, and the offsets before, between and after them."""
    instants = [at for year in range(first_year, last_year + 1) for at in _changes_in(tz, year)]
    return np.array(instants, np.int64), np.array([_offset(tz, at) for at in [first_year * _YEAR, *instants]])
