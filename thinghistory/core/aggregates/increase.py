"""`increase`: what a meter ran. It picks the readings that change, for each meter's carry to judge."""

from collections.abc import Callable
from typing import Annotated, ClassVar

import attrs
import numpy as np

from thinghistory.core.aggregates.aggregate import Amendments, Context, Rules
from thinghistory.core.aggregates.basic import if_numbers
from thinghistory.core.aggregates.carrying import Contributions, Stateful
from thinghistory.core.aggregates.cells import Cells, Groups
from thinghistory.core.aggregates.meter_carry import KEPT, Meter
from thinghistory.core.aggregates.meter_rules import Changes
from thinghistory.core.aggregates.readings import Readings, previous
from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import Array, changes, edges_from, edges_of, sizes_of
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.time.instants import EARLIEST

METERS = "total", "resetting", "net"

_LARGEST = 2.0**63  # no meter counts so far
_BULK = 1024


@attrs.define(eq=False, slots=False)
class Rise(Contributions):
    """Whole multiples of 1,024 are summed apart, and exactly, so that a spike can be taken back out."""

    STORED_AS: ClassVar = {"amount": "rise", "basis": "meter_basis", "bulk": "bulk_rise"}

    bulk: Annotated[Array, 0.0]

    @staticmethod
    def split(amount: Array, basis: Array) -> Rise:
        bulk = np.zeros(len(amount))
        large = np.flatnonzero(abs(amount) >= _BULK)
        bulk[large] = np.trunc(amount[large] / _BULK) * _BULK
        return Rise(amount - bulk if len(large) else amount, basis, bulk)


class Increase(Stateful[Rise, Meter]):
    name, suffix, totals, carry = "increase", ".Increase", Rise, Meter
    additive = looks_ahead = True

    def advance(self, readings: Readings, carry: Meter, rules: Rules) -> tuple[Rise, Amendments | None]:
        rows, zeros = _counted(readings, carry, rules)
        series, time, number = readings.samples.series, readings.samples.time, readings.number
        if isinstance(rows, slice):
            return _advance(series, time, number, None, carry, rules)
        own, amendments = Rise.blank(len(number)), None
        if len(rows):
            so_far = edges_from(zeros)
            passed = so_far[rows] - so_far[np.searchsorted(series, series[rows])]
            found, amendments = _advance(series[rows], time[rows], number[rows], passed, carry, rules)
            own.put(rows, found)
        zeros = np.flatnonzero(zeros)
        carry.at_zero[series[zeros[time[zeros] >= carry.latest(carry.time, series[zeros])]]] = True
        return own, amendments

    def contribute(self, readings: Readings, groups: Groups, rules: Rules) -> Rise:
        own: Rise = readings.contributions[Rise]
        return own.summed(groups)

    def finish(self, cells: Cells, context: Context) -> Array:
        own = cells.totals.get(Rise)
        return if_numbers(cells, own.amount + own.bulk)

    def needs_past(self, readings: Readings) -> Array:
        """A meter that stands still adds nothing, and may have stood for years."""
        moves = (readings.number != readings.previous_numbers()) & ~np.isnan(readings.number)
        moves[readings.edges[:-1]] &= readings.before.kind != values.ABSENT
        return np.asarray(np.logical_or.reduceat(moves, readings.edges[:-1]))

    def judge(self, samples: Samples, rules: Rules, backward: bool) -> tuple[Array, Array]:
        """Keeps the readings on both sides of each change, until there are enough changes."""
        number = values.numbers(samples.kind, samples.bits)
        keep, enough = np.zeros((2, len(samples)), bool)
        rows = np.flatnonzero(abs(number) < _LARGEST)
        moves = changes(samples.series[rows], number[rows])
        keep[rows] = moves | np.roll(moves, -1)
        rows = rows[(number[rows] != 0) | (rules.meter != "total")][:: -1 if backward else 1]
        count, edges = np.cumsum(changes(number[rows])), edges_of(changes(samples.series[rows]))
        enough[rows] = count - count[edges[:-1]].repeat(sizes_of(edges)) > KEPT
        return keep, enough

    def matters(self, carry: Meter, late: Samples) -> Array:
        number, own = values.numbers(late.kind, late.bits), late.series
        still = (late.time >= carry.latest(carry.time, own)) & (late.time <= carry.last_read[own])
        return np.asarray(~np.isnan(number) & ~(still & (number == carry.latest(carry.number, own))))

    def mark_unknown(self, carry: Meter, series: Array, lost_since: Callable[[Array], Array]) -> None:
        for since in np.full(len(series), EARLIEST), carry.last_read[series]:
            lost = lost_since(since)
            carry.known_from[series[lost]] = since[lost] + 1


def _counted(readings: Readings, carry: Meter, rules: Rules) -> tuple[Array | slice, Array]:
    """Returns the rows that are readings, and marks the zeros that a running `total` meter has instead."""
    number = readings.number
    counts = abs(number) < _LARGEST
    zeros = (number == 0) & (rules.meter == "total")
    if zeros.any():
        last = np.maximum.accumulate(np.where(counts & ~zeros, np.arange(len(number)), -1))
        first, sizes = readings.edges[:-1], sizes_of(readings.edges)
        carried = carry.latest(carry.number, readings.series).repeat(sizes)
        zeros &= np.where(last >= first.repeat(sizes), number[last], carried) > 0
        counts &= ~zeros
    return slice(None) if counts.all() else np.flatnonzero(counts), zeros


def _advance(
    series: Array, time: Array, number: Array, zeros: Array | None, carry: Meter, rules: Rules
) -> tuple[Rise, Amendments | None]:
    """Does `advance` for readings that count. `zeros` has how many its series has passed over by each."""
    edges = edges_of(changes(series))
    firsts, series = edges[:-1], series[edges[:-1]]
    basis = previous(time, firsts, carry.last_read[series])
    rows = np.flatnonzero(number != previous(number, firsts, carry.latest(carry.number, series)))
    carry.last_read[series], amount, amendments = time[edges[1:] - 1], np.zeros(len(time)), None
    if len(rows):
        own = np.searchsorted(rows, edges)
        moved, own = series[sizes_of(own) > 0], own[changes(own)]
        via_zero, gap = np.zeros(len(rows), bool), (time - basis).view(np.uint64).astype(np.float32)
        if zeros is not None:
            via_zero = zeros[rows] > previous(zeros[rows], own[:-1], np.zeros(1, np.int64))
        via_zero[own[:-1]] |= carry.at_zero[moved]
        new = Changes(number[rows], time[rows], gap[rows], via_zero)
        judged = carry.judge(new, own, moved, rules.meter)
        amount[rows], basis[rows[judged.doubtful]], carry.at_zero[moved] = judged.rise, EARLIEST, False
        if len(old := judged.amended):
            unused = Rise.blank(len(old)).basis
            change = Rise.split(old.now, unused).minus(Rise.split(old.before, unused))
            amendments = Amendments(old.series, old.time, change)
    if (known_from := carry.known_from[series]).max() > EARLIEST:
        amount[basis < known_from.repeat(sizes_of(edges))] = np.nan
    return Rise.split(amount, basis), amendments
