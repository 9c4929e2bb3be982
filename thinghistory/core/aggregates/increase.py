"""`time_avg` and `increase`, which depend on the samples before a window.

Each sample gets its share, worked out from the samples before it; the reducer then only has to add up. The
*carry* is what a series' next sample needs to know of the earlier ones. A *basis* is the time of the
earliest sample that a share depends on.
"""

import numpy as np

from thinghistory.core.aggregates.cells import AREA_UNIT
from thinghistory.core.columnar import values
from thinghistory.core.columnar.table import Array, Table, changes, edges_of
from thinghistory.core.time.instants import EARLIEST, LATEST, span_ns
from thinghistory.core.windows.recipe import Recipe

_UNKNOWN = EARLIEST - 1  # the basis of a meter's state that would need samples which are gone
METER_STATE = "reading", "reading_time", "accepted", "passed", "basis", "changed"


def no_carry(count: int) -> Table:
    """By series: its last sample's time and number; and for a meter its last reading with its time, its last
    accepted one, whether the last was passed over, the basis of that state, and when it last changed."""
    return Table(
        **{name: np.full(count, EARLIEST) for name in ("time", "reading_time", "basis", "changed")},
        **{name: np.full(count, np.nan) for name in ("number", "reading", "accepted")},
        passed=np.zeros(count, bool),
    )


def doubt(carry: Table, series: Array) -> None:
    """Those meters give no consumption until their readings have settled their state again."""
    carry.basis[series] = carry.reading_time[series] = _UNKNOWN
    carry.changed[series] = LATEST


def no_flows(count: int, recipe: Recipe) -> Table:
    """Shares of nothing."""
    flows: dict[str, Array] = {}
    if "time_avg" in recipe.aggregates:
        flows |= {
            "held": np.zeros(count, np.int64),
            "area": np.zeros(count),
            "hold_basis": np.full(count, LATEST),
        }
    if "increase" in recipe.aggregates:
        flows |= {"rise": np.zeros(count), "meter_basis": np.full(count, LATEST)}
    return Table(**flows)


def _previous(column: Array, firsts: Array, carried: Array) -> Array:
    previous = np.roll(column, 1)
    previous[firsts] = carried
    return previous


@np.errstate(all="ignore")
def flows_of(samples: Table, carry: Table, recipe: Recipe) -> Table:
    """The shares of samples that are sorted by series, time and order. Moves `carry` on past them."""
    numbers = values.numbers(samples.kind, samples.bits)
    edges = edges_of(changes(samples.series))
    firsts, lasts, series = edges[:-1], edges[1:] - 1, samples.series[edges[:-1]]
    flows = vars(no_flows(len(samples), recipe))
    if "time_avg" in recipe.aggregates:
        since = _previous(samples.time, firsts, carry.time[series])
        number = _previous(numbers, firsts, carry.number[series])
        start, until = recipe.windows.start_of(samples.time), samples.time
        basis = since
        if hold := span_ns(recipe.parameters.max_hold):
            until = np.minimum(until, np.minimum(since, LATEST - hold) + hold)
            basis = np.maximum(since, np.maximum(start, EARLIEST + hold) - hold)
        begun = np.maximum(since, start)
        held = np.where(np.isnan(number) | (until < begun), 0, until - begun)
        area = np.where(held, number * (held.view(np.uint64) / AREA_UNIT), 0)
        flows |= {"held": held, "area": area, "hold_basis": basis}
    if "increase" in recipe.aggregates and len(rows := np.flatnonzero(~np.isnan(numbers))):
        readings = Table(series=samples.series, time=samples.time, number=numbers)[rows]
        flows["rise"][rows], flows["meter_basis"][rows] = _meter(readings, carry, recipe)
    carry.time[series], carry.number[series] = samples.time[lasts], numbers[lasts]
    return Table(**flows)


def settles(previous: Array, number: Array, recipe: Recipe) -> Array:
    """Marks the readings after which a meter's state is known from these two alone. Whether a reading was
    accepted or passed over, a higher one after it is accepted."""
    return number > previous if recipe.parameters.meter == "total" else ~np.isnan(number)


def _meter(readings: Table, carry: Table, recipe: Recipe) -> tuple[Array, Array]:
    edges = edges_of(changes(readings.series))
    firsts, lasts, series = edges[:-1], edges[1:] - 1, readings.series[edges[:-1]]
    number, state = readings.number, carry[series]
    previous = _previous(number, firsts, state.reading)
    since = _previous(readings.time, firsts, state.reading_time)
    if recipe.parameters.meter == "resetting":
        rise, basis, after = np.where(number < previous, number, number - previous), since, readings.time
    else:
        accepted = _accepted(number, previous, edges, state)
        after = _fill(accepted, number, firsts, state.accepted)
        before = _previous(after, firsts, state.accepted)
        rise = np.where(accepted, np.where(number < _floor(before), number, number - before), 0)
        carry.accepted[series], carry.passed[series] = after[lasts], ~accepted[lasts]
        after = _fill(settles(previous, number, recipe), since, firsts, state.basis)
        basis = _previous(after, firsts, state.basis)
    carry.reading[series], carry.reading_time[series] = number[lasts], readings.time[lasts]
    carry.basis[series] = after[lasts]
    moved = np.maximum.reduceat(np.where(number != previous, readings.time, EARLIEST), firsts)
    carry.changed[series] = np.where(moved > EARLIEST, moved, state.changed)
    carry.changed[series[after[lasts] == _UNKNOWN]] = LATEST
    rise = np.where(np.isnan(previous), 0, rise)
    return np.where((basis == _UNKNOWN) & (number != previous), np.nan, rise), basis


def _fill(marked: Array, column: Array, firsts: Array, carried: Array) -> Array:
    """For each row, the column's value at the latest marked row of its series, or else the carried one."""
    column, marked = column.copy(), marked.copy()
    column[firsts] = np.where(marked[firsts], column[firsts], carried)
    marked[firsts] = True
    return np.asarray(column[np.maximum.accumulate(np.where(marked, np.arange(len(marked)), 0))])


def _floor(accepted: Array) -> Array:
    """A reading under this is a false low or a reset: 10% down, also for a meter that stands below zero."""
    return np.where(accepted < 0, 1.1 * accepted, 0.9 * accepted)


def _accepted(number: Array, previous: Array, edges: Array, state: Table) -> Array:
    """A reading that is not higher than the one before it, and is under the floor, is passed over. Each
    stretch of such readings starts with a fall under the floor, and lasts until the next rise: within it,
    the readings only get lower."""
    firsts = edges[:-1]
    falls = number < _floor(previous)
    falls[firsts] |= state.passed & (number[firsts] <= state.reading)
    return ~_fill(falls | (number > previous), falls, firsts, np.zeros(len(firsts), bool))
