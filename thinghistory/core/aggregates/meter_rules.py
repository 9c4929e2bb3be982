"""Decides what a meter really ran at each change of its reading.

A verdict depends only on a fixed number of changes before and after it. So it is the same live, after late
readings and in a `read` of any range. The *pace* at a change is the fastest of the steps around it.
"""

from typing import Annotated

import attrs
import numpy as np

from thinghistory.core.columnar.arrays import Array, spread
from thinghistory.core.columnar.table import Table
from thinghistory.core.time.instants import DAY, STRAY

LONGEST = 8  # changes in an excursion
AROUND = 4  # steps on each side that set the pace
PADDING = LONGEST + AROUND + 2  # blank rows that must surround each series
AHEAD = 2 * (LONGEST + AROUND) + 2  # changes that a verdict can depend on: the steps around may be false too
BEHIND = AHEAD + 2 * LONGEST + 1

SILENCE = 100 * DAY
_STEEP, _JITTER = 0.1, 0.01  # shares of the reading
# Multiples of the pace:
_NEAR, _FAST, _VERY_FAST, _ABSURD = 3, 10, 100, 1000


@attrs.define(eq=False, slots=False)
class Changes(Table):
    """The readings that differ from the one before them, series by series."""

    number: Annotated[Array, np.nan]
    time: Array
    gap: Annotated[Array, np.float32(np.nan)]  # nanoseconds since the reading before, changed or not
    via_zero: Annotated[Array, False]  # whether a zero has been passed over since the change before


@np.errstate(all="ignore")
def rises(changes: Changes, meter: str) -> Array:
    """Returns what the meter ran up to each change, from the true reading before it."""
    level, gap = np.roll(changes.number, 1), changes.gap
    step = changes.number - level
    if meter == "net" or (step < 0).any():
        steps = _Steps(changes, level, step, meter)
        level, gap = _bridged(changes, level, steps.false_readings())
        step = changes.number - level
        if meter != "net":
            steps.judge_falls(step, level, gap)
    rows = np.flatnonzero(gap > SILENCE)
    own = step[rows]
    stray = (gap[rows] > STRAY) & ~((meter == "total") & (own < level[rows]))
    step[rows[stray | (meter != "net") & (changes.number[rows] < level[rows])]] = 0
    step[np.isnan(step)] = 0
    return np.asarray(step)


def _bridged(changes: Changes, level: Array, false: Array) -> tuple[Array, Array]:
    """Returns for each change the true reading before it, or NaN if it has none, and the time since that."""
    if not len(bounds := np.flatnonzero(false[1:] != false[:-1])):
        return level, changes.gap
    level, gap, left, back = np.where(false, np.nan, level), changes.gap.copy(), bounds[::2], bounds[1::2] + 1
    level[back] = np.where(back - left <= LONGEST + 1, changes.number[left], np.nan)
    gap[back] = gap[left + 1] + (changes.time[back] - changes.time[left + 1]).view(np.uint64)
    return level, gap


def _is_under(number: Array, level: Array, share: float) -> Array:
    return np.asarray(number < level - share * abs(level))


def _around(first: Array, last: Array, count: int = AROUND) -> Array:
    """Returns the rows just before `first` and just after `last`, as [offset, pair]."""
    offsets = np.arange(1, count + 1)[:, None]
    return np.vstack([first - offsets, last + offsets])


@attrs.define(eq=False, slots=False)
class _Trips(Table):
    """Round trips: the change that leaves a level, the one that returns to it, and how far off it stays."""

    out: Array
    back: Array
    distance: Array
    from_rest: Array  # whether it went far from a level at which the meter had stood for longer


class _Steps:
    """The steps from each change to the next, before any reading is known to be false."""

    def __init__(self, changes: Changes, level: Array, step: Array, meter: str) -> None:
        self._changes, self._meter, self._step, self._size = changes, meter, step, abs(step)
        share = step / abs(level)
        self._steep = share < (-np.inf if meter == "net" else -_STEEP)
        self._suspect = self._steep.copy()  # the steps that say nothing of the pace
        self._jumps = self._find_jumps()
        self._far = abs(share) >= (_JITTER if meter == "total" else 0.5)

    def _stay(self, rows: Array) -> Array:
        """Returns about how many readings each change stood for."""
        own = self._changes
        return np.asarray(np.fmax((own.time[rows + 1] - own.time[rows]) / own.gap[rows + 1], 1))

    def _find_jumps(self) -> Array:
        """Marks the steps that are far larger than two of those around them, or where those are missing."""
        size = self._size.astype(np.float32)
        limit, larger = size / np.float32(_FAST), np.zeros(len(size), np.uint8)
        for offset in range(1, AROUND + 1):
            larger[offset:] += size[:-offset] > limit[offset:]
            larger[:-offset] += size[offset:] > limit[:-offset]
        return np.asarray((larger <= 2 * AROUND - 2) & (size > 0))

    def _usual(self, first: Array, last: Array, gap: Array) -> Array:
        """Returns what the meter runs in `gap` at its pace around those steps, or 0 if nothing tells."""
        rows = _around(first, last)
        gaps = self._changes.gap[rows]
        # Readings that come in a cluster are no sign of speed, so no gap counts as shorter than is typical.
        known = gaps <= SILENCE
        least = np.fmax(np.expm1(np.log1p(gaps).sum(axis=0, where=known) / known.sum(axis=0)), 1)
        rates = np.where(self._suspect[rows], 0, self._size[rows] / np.maximum(gaps, least))
        return np.asarray(np.fmax.reduce(rates, initial=0) * np.maximum(gap, least))

    def false_readings(self) -> Array:
        """Marks the changes that are false. A glaring trip is left out of its neighbours' pace."""
        false, lone, trips = np.zeros(len(self._size), bool), self._lone_readings(), self._round_trips()
        self._suspect[lone] = self._suspect[lone + 1] = True
        if len(trips):
            slow = np.sort(self._size[_around(trips.out, trips.back)], axis=0)[:2]
            slow = np.nan_to_num(np.fmax(*slow))  # the pace, if nearly all steps around should be false
            possible = ~self._is_usual_life(trips, slow)
            glaring = trips[possible & (trips.from_rest | (trips.distance >= _VERY_FAST * slow))]
            self._suspect[spread(glaring.out, glaring.back + 1 - glaring.out)] = True
            found = trips[possible & self._is_too_fast(trips)]
            false[spread(found.out, found.back - found.out)] = True
        number = self._changes.number
        repeated = (number[lone - 1] == number[lone + 1]) & (self._step[lone] > 0)
        false[lone[repeated | ~false[lone - 1] & ~false[lone + 1]]] = True
        return false

    def _round_trips(self) -> _Trips:
        """Returns the excursions that have the shape of a false one, whatever the pace."""
        number, far = self._changes.number, np.flatnonzero(self._far)
        leaves = self._jumps.copy()
        leaves[far[self._stay(far - 1) > 1.5]] = True  # a meter at rest has no small steps to compare with
        out = np.flatnonzero(leaves)
        later = out + np.arange(1, LONGEST + 1)[:, None]
        length, pair = np.nonzero(_NEAR * abs(number[later] - number[out - 1]) <= self._size[out])
        out, back = out[pair], out[pair] + length + 1
        moved = number[back] - number[out - 1]
        returns = _NEAR * abs(moved) <= self._size[back]
        if self._meter == "resetting":
            returns &= ~_is_under(number[back], number[out - 1], _JITTER)
        out, back = out[returns], back[returns]
        left, right, inner = number[out - 1], number[back], number[_inner(out, back - 1)]
        distance, time = np.minimum(abs(inner - left), abs(inner - right)).min(axis=0), self._changes.time
        short = time[back] - time[out] < time[out] - time[out - 1]
        steep = self._steep[out] | self._steep[back]
        from_rest = self._far[out] & (self._stay(out - 1) > 1.5) & (left != 0) & (short | steep)
        trips = _Trips(out, back, distance, from_rest)
        jumps = from_rest | self._jumps[out] & self._jumps[back]
        trips = trips[jumps & (distance > 0) & (distance >= _NEAR * abs(right - left))]
        trips = trips[self._leaves_the_level(trips)]
        # The step that ends one trip starts none that returns less well.
        miss = abs(number[trips.back] - number[trips.out - 1]) / trips.distance
        np.minimum.at(least := np.full(len(number), np.inf), trips.back, miss)
        return trips[miss <= least[trips.out]]

    def _leaves_the_level(self, trips: _Trips) -> Array:
        """Between two false readings, true ones look like a trip too. The level is where most are."""
        number, rows = self._changes.number, _around(trips.out, trips.back - 1, AROUND + 1)
        side = np.sign(abs(number[rows] - number[trips.out]) - abs(number[rows] - number[trips.out - 1]))
        votes = np.nansum(side * np.minimum(self._stay(rows), AROUND), axis=0)
        return np.asarray(votes >= (trips.back - trips.out) / 4)

    def _is_usual_life(self, trips: _Trips, slow: Array) -> Array:
        """Marks the round trips that this kind of meter makes by itself, unless they are absurdly large."""
        number, (out, back), absurd = self._changes.number, (trips.out, trips.back), _ABSURD * slow
        if self._meter == "total":
            return np.zeros(len(trips), bool)
        # It ran there and back in like steps, as a battery does.
        within = np.where(back > out + 1, self._size[_inner(out + 1, back - 1)].max(axis=0), 0)
        usual = (within > trips.distance / 4) & (within < absurd)
        if self._meter == "resetting":
            # It rose and was reset, or was reset and rose, and came to about the old level by chance.
            rose = self._step[out] > 0
            ran_on = (back > out + 1) & (trips.distance < _NEAR * _VERY_FAST * slow)
            fallen = number[np.where(rose, back, out)]
            beside = np.fmax(self._size[out - 1], self._size[back + 1])
            usual |= rose & (fallen >= 0) & (fallen <= beside) & (trips.distance < absurd)
            usual |= ran_on & (fallen >= 0) & (fallen <= np.where(rose, _VERY_FAST, _NEAR) * slow)
            usual |= trips.from_rest & (_FAST * abs(number[back] - number[out - 1]) > trips.distance)
        return np.asarray(usual)

    def _is_too_fast(self, trips: _Trips) -> Array:
        """Marks the round trips that the meter cannot have run."""
        own, out, back = self._changes, trips.out, trips.back
        gap = np.minimum(own.gap[out], own.gap[back])
        if self._meter == "resetting":  # it may fall at any speed
            gap = np.where(self._step[back] > 0, own.gap[back], own.gap[out])
        span = own.gap[out] + (own.time[back] - own.time[out]).view(np.uint64)
        meanwhile = abs(own.number[back] - own.number[out - 1]) * np.fmin(gap / span, 1)
        usual, rows = np.maximum(self._usual(out, back, gap), meanwhile), _around(out, back)
        both_ways = ((self._step[rows] < 0) & ~self._suspect[rows]).any(axis=0) | (self._meter == "net")
        fast = trips.distance >= np.where(both_ways, _NEAR * _FAST, _FAST) * usual
        # With no pace to go by, a counter that is reset and gets the same amount again has done just that.
        reset = (own.number[out] == 0) & (own.number[out - 2] == 0) & (self._meter == "resetting")
        return np.asarray(fast & ((usual > 0) | trips.from_rest & ~reset))

    def _lone_readings(self) -> Array:
        """Returns the single readings that break the order of a rising meter, whatever its pace."""
        number = self._changes.number
        repeated = np.flatnonzero(number[2:] == number[:-2]) + 1
        if self._meter != "total":
            spike = (number[repeated + 1] > 0) & (number[repeated] > _VERY_FAST * number[repeated + 1])
            return np.asarray(repeated[spike & (self._meter == "resetting")])
        repeated = repeated[_is_under(number[repeated + 1], number[repeated], _JITTER)]
        lows = np.flatnonzero(self._steep)
        highs = np.concatenate([lows - 1, repeated])
        rows = np.concatenate([lows, highs[~self._changes.via_zero[highs + 1]]])
        return np.asarray(rows[number[rows + 1] >= number[rows - 1]])

    def judge_falls(self, step: Array, level: Array, gap: Array) -> None:
        """Changes the steps that are resets to the new reading, and those to another meter to 0."""
        own, resetting = self._changes, self._meter == "resetting"
        rows = np.flatnonzero((step < 0) & (self._far | self._jumps | (step != self._step) | resetting))
        under = _is_under(own.number[rows], level[rows], _JITTER if resetting else _STEEP)
        if not len(rows := rows[under | self._jumps[rows]]):
            return
        number, level, usual = own.number[rows], level[rows], self._usual(rows, rows, gap[rows])
        steep, expected = _is_under(number, level, _STEEP), own.via_zero[rows] | resetting
        if resetting:
            broken = steep | _is_under(number, level, _JITTER) & (number <= _NEAR * usual)
        else:
            broken = steep | (usual > 0) & (-step[rows] >= _VERY_FAST * usual)
        from_zero = (number <= np.where(expected, _ABSURD, _NEAR * _FAST) * usual) | expected & (usual == 0)
        step[rows[broken]] = np.where(from_zero & (number > 0), number, 0)[broken]


def _inner(first: Array, last: Array) -> Array:
    """Returns the rows from `first` to `last`, as [offset, pair]. The last is repeated to fill the matrix."""
    return np.asarray(np.minimum(first + np.arange(LONGEST)[:, None], last))
