"""Window bounds: finds the `[start, end)` that a time falls in, in UTC or in a zone's local time."""

from datetime import timedelta, timezone, tzinfo
from typing import Protocol

import attrs
import numpy as np

from thinghistory.core.columnar.arrays import Array, distinct
from thinghistory.core.time.durations import timedelta_ns
from thinghistory.core.time.instants import DAY, HOUR, LATEST, LIMIT
from thinghistory.core.time.zones import changes_between, instants_of, offset_at

_FIRST_MONDAY = 4 * DAY
_LONG = 730 * DAY  # arithmetic looks up to three windows beyond a time, and int64 has seven years to spare
_EDGE = (LATEST // DAY - 1) * DAY


@attrs.frozen
class Months:
    """A window of calendar months, written `1mo` or `1y`."""

    count: int

    def __str__(self) -> str:
        return f"{self.count}mo" if self.count % 12 else f"{self.count // 12}y"


class Grid(Protocol):
    """Divides all time into windows."""

    def start_of(self, times: Array) -> Array: ...

    def end_of(self, starts: Array) -> Array: ...


def grid_for(window: timedelta | Months, offset: timedelta, tz: tzinfo) -> Grid:
    shift = timedelta_ns(offset)
    if isinstance(tz, timezone):
        shift -= timedelta_ns(tz.utcoffset(None))
    local: Regular | Monthly
    if isinstance(window, Months):
        local = Monthly(window.count, shift)
    else:
        size = timedelta_ns(window)
        local = Regular(size, (shift + (0 if size % (7 * DAY) else _FIRST_MONDAY)) % size)
    if local.size + abs(local.shift) > _LONG:
        return Listed.of(local, tz)
    return local if isinstance(tz, timezone) else Zoned(local, tz)


def starts_between(grid: Grid, first: int, end: int, most: int) -> Array:
    """Returns the starts of the windows from the one at `first` up to `end`, or about the first `most`."""
    size = int(grid.end_of(np.array([first]))[0]) - first
    count = min(most, -((first - end) // size))
    starts = distinct(grid.start_of(first + size * np.arange(count))) if count > 1 else np.array([first])
    while len(skipped := (ends := grid.end_of(starts[:-1]))[ends != starts[1:]]):  # windows differ in length
        starts = np.union1d(starts, skipped)
    return starts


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
        """Returns every boundary that int64 holds."""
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
        """Returns every boundary that int64 holds, whatever the shift, and some beyond."""
        reach = 400 * 12 // self.count + 1
        months = (self.count * np.arange(-reach, reach + 1)).view("datetime64[M]")
        return [day * DAY + self.shift for day in months.astype("datetime64[D]").view(np.int64).tolist()]

    def _months(self, times: Array) -> Array:
        return (times - self.shift).view("datetime64[ns]").astype("datetime64[M]").view(np.int64)

    def _instants(self, months: Array) -> Array:
        return np.asarray(months.view("datetime64[M]").astype("datetime64[ns]").view(np.int64) + self.shift)


@attrs.frozen(eq=False)
class Listed:
    """Windows of years, which are few enough to list. The first and last are cut off where int64 ends."""

    bounds: Array

    @classmethod
    def of(cls, local: Regular | Monthly, tz: tzinfo) -> Listed:
        instants = [at for at in local.readings() if abs(at) < _EDGE - DAY]
        if not isinstance(tz, timezone):
            instants = [instants_of(tz, reading)[0] for reading in instants]
        return cls(np.array([-_EDGE, *instants, _EDGE]))

    def start_of(self, times: Array) -> Array:
        return np.asarray(self.bounds[np.searchsorted(self.bounds, times, "right") - 1])

    def end_of(self, starts: Array) -> Array:
        return np.asarray(self.bounds[np.searchsorted(self.bounds, starts, "right")])


@attrs.frozen
class Zoned:
    """Windows in a zone's local time.

    Those far from a clock change are computed on whole arrays. The few near one are computed one by one.
    """

    local: Regular | Monthly
    tz: tzinfo

    def start_of(self, times: Array) -> Array:
        offsets, near = self._offsets(times)
        starts = self.local.start_of(times + offsets) - offsets
        return self._settle(starts, times, near, 0)

    def end_of(self, starts: Array) -> Array:
        offsets, near = self._offsets(starts)
        return self._settle(self.local.end_of(starts + offsets) - offsets, starts, near, 1)

    def _offsets(self, times: Array) -> tuple[Array, Array]:
        """Returns the zone's offset at each time, and the rows whose windows a clock change may touch."""
        if not len(times):
            return times, times
        reach = self.local.size + (DAY if self.local.size > HOUR else 0)
        first, last = max(int(times.min()) - reach, -LIMIT), min(int(times.max()) + reach, LIMIT)
        instants, offsets = changes_between(self.tz, first, last)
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
        reach = min(self.local.size, DAY)
        offsets = np.array([offset_at(self.tz, time + step) for step in (-reach, 0, reach)])
        readings = [self.local.start_of(self.local.start_of(time + offsets) - 1)]
        for _ in range(3):
            readings.append(self.local.end_of(readings[-1]))
        twice = self.local.size <= HOUR
        bounds = [
            at
            for reading in distinct(np.concatenate(readings)).tolist()
            for at in instants_of(self.tz, reading)[: 1 + twice]
        ]
        return max(at for at in bounds if at <= time), min(at for at in bounds if at > time)
