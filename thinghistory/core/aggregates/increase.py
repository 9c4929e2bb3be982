"""`increase`: a meter's consumption, with false lows skipped and resets recognised."""

from collections.abc import Callable
from typing import Annotated, ClassVar

import attrs
import numpy as np

from thinghistory.core.aggregates.aggregate import Rules, Totals
from thinghistory.core.aggregates.basic import if_numbers
from thinghistory.core.aggregates.carrying import Carrying, Contributions, Readings, previous
from thinghistory.core.aggregates.cells import Cells
from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import Array, changes, distinct, edges_of
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.time.instants import EARLIEST, LATEST

_UNKNOWN = EARLIEST - 1  # the basis of a meter's state that depends on lost samples


@attrs.define(eq=False, slots=False)
class Rise(Contributions):
    STORED_AS: ClassVar = {"amount": "rise", "basis": "meter_basis"}


@attrs.define(eq=False, slots=False)
class Meter(Totals):
    STORED_AS: ClassVar = {"reading": "reading", "time": "reading_time", "accepted": "accepted"}
    STORED_AS |= {"passed_over": "passed", "basis": "basis", "changed": "changed"}

    reading: Annotated[Array, np.nan]  # the last one
    time: Annotated[Array, EARLIEST]  # of that reading
    accepted: Annotated[Array, np.nan]  # the last reading that was not passed over
    passed_over: Annotated[Array, False]  # whether the last reading was
    basis: Annotated[Array, EARLIEST]  # the time of the earliest reading that this state depends on
    changed: Annotated[Array, EARLIEST]  # when the reading last changed


class Increase(Carrying[Rise, Meter]):
    name, suffix, totals, carry, additive = "increase", ".Increase", Rise, Meter, True

    def contribute(self, readings: Readings, carry: Meter, rules: Rules) -> Rise:
        rises, numeric = Rise.blank(len(readings)), ~np.isnan(readings.number)
        if numeric.any():
            rises.put(numeric, _rises(readings[numeric], carry, rules))
        return rises

    def finish(self, cells: Cells, rules: Rules) -> Array:
        return if_numbers(cells, cells.totals.get(Rise).amount)

    def judge(self, samples: Samples, rules: Rules) -> tuple[Array, Array]:
        numbers = values.numbers(samples.kind, samples.bits)
        rows = np.flatnonzero(~np.isnan(numbers))
        before = np.where(changes(samples.series[rows]), np.nan, np.roll(numbers[rows], 1))
        changed, settled = np.zeros((2, len(samples)), bool)
        changed[rows], settled[rows] = numbers[rows] != before, _settles(before, numbers[rows], rules)
        return changed, settled

    def recall(
        self, carry: Meter, live: Meter, series: Array, time: int, hidden: Samples, rules: Rules
    ) -> Array:
        """Takes the state of the meters that have stood still since before `time`, which may be for years."""
        if rules.meter != "total":  # its last reading settles it, so the live carry ignores earlier late ones
            return series
        still = series[series < len(live)]
        still = still[(live.changed[still] < time) & ~np.isnan(live.reading[still])]
        # A hidden sample may be why a meter stands still.
        still = np.setdiff1d(still, hidden.series[hidden.time <= live.changed[hidden.series]])
        carry.put(still, live[still])
        carry.basis[still] = carry.time[still] = time - 1
        return np.setdiff1d(series, still)

    def outdated(self, carry: Meter, late: Samples) -> Array:
        number, state = values.numbers(late.kind, late.bits), carry[late.series]
        idle = np.isnan(number) | (number == state.reading) & (late.time >= state.changed)
        return distinct(late.series[~idle & (late.time >= state.basis)])

    def mark_unknown(self, carry: Meter, series: Array, lost_since: Callable[[Array], Array]) -> None:
        """Marks the meters whose state depends on lost readings.

        Such a meter gives no increase until its readings have settled its state again.
        """
        unknown = series[lost_since(carry.basis[series])]
        carry.basis[unknown] = carry.time[unknown] = _UNKNOWN
        carry.changed[unknown] = LATEST


def _settles(before: Array, number: Array, rules: Rules) -> Array:
    """Marks the readings that, with the one before them, determine the meter's state.

    A higher reading is accepted, whether the one before it was accepted or passed over.
    """
    return number > before if rules.meter == "total" else ~np.isnan(number)


def _rises(readings: Readings, carry: Meter, rules: Rules) -> Rise:
    """Does `contribute` for readings that are all numbers."""
    edges = edges_of(changes(readings.series))
    firsts, lasts, series = edges[:-1], edges[1:] - 1, readings.series[edges[:-1]]
    number, state = readings.number, carry[series]
    before, since = previous(number, firsts, state.reading), previous(readings.time, firsts, state.time)
    if rules.meter == "resetting":
        rise, basis, next_basis = np.where(number < before, number, number - before), since, readings.time
    else:
        accepted = _accepted(number, before, firsts, state)
        next_level = _forward_fill(accepted, number, firsts, state.accepted)
        level = previous(next_level, firsts, state.accepted)
        rise = np.where(accepted, np.where(number < _threshold(level), number, number - level), 0)
        carry.accepted[series], carry.passed_over[series] = next_level[lasts], ~accepted[lasts]
        next_basis = _forward_fill(_settles(before, number, rules), since, firsts, state.basis)
        basis = previous(next_basis, firsts, state.basis)
    carry.reading[series], carry.time[series] = number[lasts], readings.time[lasts]
    carry.basis[series] = next_basis[lasts]
    moved = np.maximum.reduceat(np.where(number != before, readings.time, EARLIEST), firsts)
    carry.changed[series] = np.where(moved > EARLIEST, moved, state.changed)
    carry.changed[series[next_basis[lasts] == _UNKNOWN]] = LATEST
    rise = np.where(np.isnan(before), 0, rise)
    return Rise(np.where((basis == _UNKNOWN) & (number != before), np.nan, rise), basis)


def _forward_fill(marked: Array, column: Array, firsts: Array, carried: Array) -> Array:
    """Returns for each row the value at its series' latest marked row, or else the carried one."""
    column, marked = column.copy(), marked.copy()
    column[firsts] = np.where(marked[firsts], column[firsts], carried)
    marked[firsts] = True
    return np.asarray(column[np.maximum.accumulate(np.where(marked, np.arange(len(marked)), 0))])


def _threshold(level: Array) -> Array:
    """Returns 10% under `level`, also below zero. A reading under that is a false low or a reset."""
    return np.where(level < 0, 1.1 * level, 0.9 * level)


def _accepted(number: Array, before: Array, firsts: Array, state: Meter) -> Array:
    """Marks the readings that count: all but those from a fall under the threshold until the next rise."""
    falls = number < _threshold(before)
    falls[firsts] |= state.passed_over & (number[firsts] <= state.reading)
    return ~_forward_fill(falls | (number > before), falls, firsts, np.zeros(len(firsts), bool))
