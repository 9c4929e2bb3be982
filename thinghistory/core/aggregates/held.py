"""`time_avg`, `integral` and `coverage`, in which each number holds until the next value."""

from typing import ClassVar

import attrs
import numpy as np

from thinghistory.core.aggregates.aggregate import Context, Rules
from thinghistory.core.aggregates.carrying import Carrying, Contributions
from thinghistory.core.aggregates.cells import Cells, Groups
from thinghistory.core.aggregates.readings import Readings
from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import Array
from thinghistory.core.time.instants import EARLIEST, HOUR

_AREA_UNIT = 2.0**63  # nanoseconds; no window is longer, so an area is never larger than its numbers


def length(start: Array, end: Array) -> Array:
    """Returns the nanoseconds in each range. They are unsigned, since a `read` may span over 292 years."""
    return np.asarray((np.maximum(end, start) - start).view(np.uint64))


def held_before(readings: Readings, groups: Groups, rules: Rules) -> tuple[Array, Array]:
    """Returns how long the sample before each reading held in its window, and each group's basis."""
    time, heads = readings.samples.time, groups.edges[:-1]
    since = readings.previous(time, readings.before.time)
    held, since = (time - since).view(np.uint64), since[heads]
    if rules.max_hold:
        held = np.minimum(held, rules.max_hold)
    held[heads] = length(np.maximum(since, groups.start), np.minimum(time[heads], rules.hold_end(since)))
    if hold := rules.max_hold:
        since = np.maximum(since, np.maximum(groups.start, EARLIEST + hold) - hold)
    return held, since


def held_after(cells: Cells, context: Context) -> Array:
    """Returns how long each cell's last sample holds in its window."""
    end = np.minimum(context.rules.grid.end_of(cells.start), context.held_until(cells))
    return length(np.maximum(cells.time, cells.start), end)


@attrs.define(eq=False, slots=False)
class Area(Contributions):
    """The numbers times how long they held, and those nanoseconds, up to the window's last sample."""

    STORED_AS: ClassVar = {"amount": "area", "basis": "hold_basis", "held": "held"}

    held: Array


@attrs.frozen(eq=False)
class _Whole:
    """By window: the area up to its last sample, that number, how long it holds, and how long any does."""

    area: Array
    last: Array
    rest: Array
    held: Array


def _whole(cells: Cells, context: Context) -> _Whole:
    area, last = cells.totals.get(Area), values.numbers(cells.kind, cells.bits)
    rest = np.where(np.isnan(last), 0, context.shared(held_after, cells))
    return _Whole(area.amount, last, rest, area.held.astype(np.uint64) + rest)


class _OverTime(Carrying[Area]):
    totals, holds = Area, True

    def contribute(self, readings: Readings, groups: Groups, rules: Rules) -> Area:
        held, basis = held_before(readings, groups, rules)
        number = readings.previous_numbers()
        none = np.flatnonzero(np.isnan(number))
        held[none] = number[none] = 0
        number *= held / _AREA_UNIT
        return Area(groups.total(np.add, number), basis, groups.total(np.add, held.view(np.int64)))


class TimeAvg(_OverTime):
    name, suffix = "time_avg", ".TimeAvg"

    def finish(self, cells: Cells, context: Context) -> Array:
        """A number that has come this instant, and has not held yet, is the mean itself."""
        own = context.shared(_whole, cells)
        mean = own.area / own.held * _AREA_UNIT + np.nan_to_num(own.last) * (own.rest / own.held)
        return np.asarray(np.where(own.held > 0, mean, own.last + 0 * own.area))


class Integral(_OverTime):
    name, suffix = "integral", ".Integral"

    def finish(self, cells: Cells, context: Context) -> Array:
        own = context.shared(_whole, cells)
        hours = own.area / (HOUR / _AREA_UNIT) + np.nan_to_num(own.last) * (own.rest / HOUR)
        return np.asarray(np.where((own.held > 0) | ~np.isnan(own.last), hours, np.nan))


class Coverage(_OverTime):
    name, suffix = "coverage", ".Coverage"

    def finish(self, cells: Cells, context: Context) -> Array:
        own, end = context.shared(_whole, cells), context.rules.grid.end_of(cells.start)
        return np.where(np.isnan(own.area), np.nan, own.held / length(cells.start, end))
