"""Aggregates that depend on the samples before a window, such as `time_avg` and `increase`.

Each sample gets a *contribution*, computed from the samples before it, so reducing and merging only add up.
The *carry* is what a series' next sample needs to know of the earlier ones.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Self

import attrs
import numpy as np

from thinghistory.core.aggregates.aggregate import Aggregate, Reduction, Rules, Totals
from thinghistory.core.aggregates.cells import Cells, Groups, Repeats
from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import Array
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.columnar.table import Bundle
from thinghistory.core.history.view import any_sample
from thinghistory.core.time.instants import LATEST


@attrs.define(eq=False, slots=False)
class Readings(Samples):
    """Samples that are sorted by series, time and order, each with its number or NaN."""

    number: Annotated[Array, np.nan]

    @staticmethod
    def from_samples(samples: Samples) -> Readings:
        return Readings(**vars(samples), number=values.numbers(samples.kind, samples.bits))


@attrs.define(eq=False, slots=False)
class Contributions(Totals):
    """What samples add to their windows. Any column that a subclass adds is summed, like `amount`."""

    amount: Annotated[Array, 0.0]  # NaN if it would need samples that are gone
    basis: Annotated[Array, LATEST]  # the time of the earliest sample that it depends on

    def sums(self) -> list[Array]:
        return [column for column in vars(self).values() if column is not self.basis]

    def summed(self, groups: Groups | Repeats) -> Self:
        return self.map(lambda column: groups.total(np.minimum if column is self.basis else np.add, column))


class Carrying[T: Contributions, C: Totals](Aggregate[T]):
    """The methods after `contribute` suit a carry that follows from a series' last sample alone."""

    carry: type[C]  # indexed by series
    additive: bool  # whether the results for parts of a window add up to that for all of it

    def reduce(self, reduction: Reduction) -> T:
        return reduction.contributions.get(self.totals).summed(reduction.groups)

    def merge(self, parts: Bundle, repeats: Repeats, merged: Bundle) -> T:
        return parts.get(self.totals).summed(repeats)

    def unknown_where(self, cells: Cells, marks: Array) -> Cells:
        """Returns the cells with no amount in the marked rows, so that those give no result."""
        own = cells.totals.get(self.totals)
        own = attrs.evolve(own, amount=np.where(marks, np.nan, own.amount))
        return attrs.evolve(cells, totals=Bundle(*cells.totals.tables(), own))

    @abstractmethod
    def contribute(self, readings: Readings, carry: C, rules: Rules) -> T:
        """Returns each reading's contribution, and advances `carry` past the readings."""

    def judge(self, samples: Samples, rules: Rules) -> tuple[Array, Array]:
        """Marks the samples that the carry depends on, and those from which on it needs no earlier ones."""
        return any_sample(samples)

    def recall(self, carry: C, live: C, series: Array, time: int, hidden: Samples, rules: Rules) -> Array:
        """Fills in `carry` as of `time`, without the `hidden` samples, where a feed's `live` carry can.

        Returns the other series, for which the history must be searched.
        """
        return series

    def outdated(self, carry: C, late: Samples) -> Array:
        """Returns the series whose carry these late samples may have changed."""
        return late.series[:0]

    def mark_unknown(self, carry: C, series: Array, lost_since: Callable[[Array], Array]) -> None:
        """Marks the carries that need lost samples. `lost_since` tells which series lost any after a time."""


def previous(column: Array, firsts: Array, carried: Array) -> Array:
    """Returns the column shifted down one row, with the `carried` values in each series' first row."""
    shifted = np.roll(column, 1)
    shifted[firsts] = carried
    return shifted
