"""`time_avg`: the mean over time, in which each number holds until the next value or `max_hold`."""

from typing import Annotated, ClassVar

import attrs
import numpy as np

from thinghistory.core.aggregates.aggregate import Rules, Totals
from thinghistory.core.aggregates.basic import if_numbers
from thinghistory.core.aggregates.carrying import Carrying, Contributions, Readings, previous
from thinghistory.core.aggregates.cells import Cells
from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import Array, changes, edges_of
from thinghistory.core.time.instants import EARLIEST, LATEST

_AREA_UNIT = 2.0**63  # nanoseconds; no window is longer, so an area is never larger than its numbers


@attrs.define(eq=False, slots=False)
class Area(Contributions):
    """The numbers times how long they held, and those nanoseconds, up to the window's last sample."""

    STORED_AS: ClassVar = {"amount": "area", "basis": "hold_basis", "held": "held"}

    held: Array


@attrs.define(eq=False, slots=False)
class HeldNumber(Totals):
    STORED_AS: ClassVar = {"since": "time", "number": "number"}

    since: Annotated[Array, EARLIEST]
    number: Annotated[Array, np.nan]


class TimeAvg(Carrying[Area, HeldNumber]):
    name, suffix, totals, carry, additive = "time_avg", ".TimeAvg", Area, HeldNumber, False

    def contribute(self, readings: Readings, carry: HeldNumber, rules: Rules) -> Area:
        """Gives each reading the area from the one before it, or from its window's start."""
        edges = edges_of(changes(readings.series))
        firsts, lasts, series = edges[:-1], edges[1:] - 1, readings.series[edges[:-1]]
        since = previous(readings.time, firsts, carry.since[series])
        number = previous(readings.number, firsts, carry.number[series])
        carry.since[series], carry.number[series] = readings.time[lasts], readings.number[lasts]
        start, until, basis = rules.grid.start_of(readings.time), readings.time, since
        if hold := rules.max_hold:
            until = np.minimum(until, np.minimum(since, LATEST - hold) + hold)
            basis = np.maximum(since, np.maximum(start, EARLIEST + hold) - hold)
        begun = np.maximum(since, start)
        held = np.where(np.isnan(number) | (until < begun), 0, until - begun)
        return Area(np.where(held, number * (held.view(np.uint64) / _AREA_UNIT), 0), basis, held)

    def finish(self, cells: Cells, rules: Rules) -> Array:
        """Adds the rest of each window. Durations are unsigned, since a `read` may span over 292 years."""
        area, last = cells.totals.get(Area), values.numbers(cells.kind, cells.bits)
        rest = np.where(np.isnan(last), 0, rules.grid.end_of(cells.start) - cells.time).view(np.uint64)
        if rules.max_hold:
            rest = np.minimum(rest, rules.max_hold)
        whole = area.held.astype(np.uint64) + rest
        return if_numbers(cells, area.amount / whole * _AREA_UNIT + np.nan_to_num(last) * (rest / whole))
