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
PADDING = LONGEST + AROUND + 1  # blank rows that must surround each series
AHEAD = 2 * (LONGEST + AROUND) + 1  # changes that a verdict can depend on: the steps around may be false too
BEHIND = AHEAD + LONGEST + 1

_SILENCE = 100 * DAY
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
    rows = np.flatnonzero(gap > _SILENCE)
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


class _Steps:
    """The steps from each change to the next, before any reading is known to be false."""

    def __init__(self, changes: Changes, level: Array, step: Array, meter: str) -> None:
        self._changes, self._meter, self._size = changes, meter, abs(step)
        self._steep = _is_under(changes.number, level, _STEEP) & (meter != "net")
        self._suspect = self._steep.copy()  # the steps that say nothing of the pace
        self._jumps = self._find_jumps()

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
        known = gaps <= _SILENCE
        least = np.fmax(np.expm1(np.log1p(gaps).sum(axis=0, where=known) / known.sum(axis=0)), 1)
        rates = np.where(self._suspect[rows], 0, self._size[rows] / np.maximum(gaps, least))
        return np.asarray(np.fmax.reduce(rates, initial=0) * np.maximum(gap, least))

    def false_readings(self) -> Array:
        number, false = self._changes.number, np.zeros(len(self._size), bool)
        out, back, distance = self._round_trips()
        lone = self._lone_readings()
        self._suspect[lone] = self._suspect[lone + 1] = True
        if len(out):
            # What a resetting meter does each day, from near zero and back, is no fault of its neighbours.
            daily = (self._meter == "resetting") & (number[out] > number[out - 1])
            daily &= distance < _ABSURD * np.fmax.reduce(self._size[_around(out, back, 1)], initial=0)
            daily &= number[back] <= np.fmax(self._size[out - 1], self._size[back + 1])
            self._suspect[spread(out[~daily], (back + 1 - out)[~daily])] = True
            found = ~daily & self._is_too_fast(out, back, distance)
            false[spread(out[found], (back - out)[found])] = True
        false[lone[~false[lone - 1] & ~false[lone + 1]]] = True
        return false

    def _round_trips(self) -> tuple[Array, Array, Array]:
        """Returns the jumps that leave the level, those that return, and how far off each trip stays."""
        number, out = self._changes.number, np.flatnonzero(self._jumps)
        length, pair = np.nonzero(self._jumps[out + np.arange(1, LONGEST + 1)[:, None]])
        out, back = out[pair], out[pair] + length + 1
        returns = _NEAR * abs(number[back] - number[out - 1]) <= np.minimum(self._size[out], self._size[back])
        if self._meter == "resetting":
            returns &= ~_is_under(number[back], number[out - 1], _JITTER)
        out, back = out[returns], back[returns]
        left, right, inner = number[out - 1], number[back], number[_inner(out, back - 1)]
        distance = np.minimum(abs(inner - left), abs(inner - right)).min(axis=0)
        # Between two false readings, a true one looks like a trip too. The level is where most others are.
        others = number[_around(out, back - 1, AROUND + 1)]
        votes = np.nansum(np.sign(abs(others - number[out]) - abs(others - left)), axis=0)
        found = (distance > 0) & (distance >= _NEAR * abs(right - left)) & (votes >= 0)
        return out[found], back[found], distance[found]

    def _is_too_fast(self, out: Array, back: Array, distance: Array) -> Array:
        """Marks the round trips that the meter cannot have run."""
        own = self._changes
        gap = np.minimum(own.gap[out], own.gap[back])
        if self._meter == "resetting":  # it may fall at any speed
            gap = np.where(own.number[back] > own.number[back - 1], own.gap[back], own.gap[out])
        span = own.gap[out] + (own.time[back] - own.time[out]).view(np.uint64)
        meanwhile = abs(own.number[back] - own.number[out - 1]) * np.fmin(gap / span, 1)
        usual = np.maximum(self._usual(out, back, gap), meanwhile)
        fast = (usual > 0) & (distance >= _FAST * usual)
        if self._meter == "total":
            return np.asarray(fast)
        # A battery that charges and discharges in like steps has not jumped.
        within = np.where(back > out + 1, self._size[_inner(out + 1, back - 1)].max(axis=0), 0)
        return np.asarray(fast & ((within <= distance / 4) | (within >= _ABSURD * usual)))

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
        rows = np.flatnonzero(_is_under(own.number, level, _JITTER if resetting else _STEEP) | self._jumps)
        if not len(rows := rows[step[rows] < 0]):
            return
        number, level, usual = own.number[rows], level[rows], self._usual(rows, rows, gap[rows])
        steep, expected = _is_under(number, level, _STEEP), own.via_zero[rows] | resetting
        if resetting:
            broken = steep | _is_under(number, level, _JITTER) & (number <= _NEAR * usual)
        else:
            broken = steep | (usual > 0) & (-step[rows] >= _VERY_FAST * usual)
        from_zero = np.where(expected, (usual == 0) | (number <= _ABSURD * usual), number <= _FAST * usual)
        step[rows[broken]] = np.where(from_zero & (number > 0), number, 0)[broken]


def _inner(first: Array, last: Array) -> Array:
    """Returns the rows from `first` to `last`, as [offset, pair]. The last is repeated to fill the matrix."""
    return np.asarray(np.minimum(first + np.arange(LONGEST)[:, None], last))
