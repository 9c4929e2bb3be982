"""Aggregates that depend on the samples before a window, such as `time_avg` and `increase`.

Each sample gets a *contribution*, computed from the samples around it, so reducing and merging only add up.
Most need just the sample before it. The others are *stateful*: their *carry* is what a series' next sample
needs to know of the earlier ones.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, Self

import attrs
import numpy as np

from thinghistory.core.aggregates.aggregate import Aggregate, Amendments, Reduction, Rules, Totals
from thinghistory.core.aggregates.cells import Cells, Groups, Repeats
from thinghistory.core.aggregates.readings import Readings
from thinghistory.core.columnar.arrays import Array
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.columnar.table import Bundle
from thinghistory.core.time.instants import LATEST


@attrs.define(eq=False, slots=False)
class Contributions(Totals):
    """What samples add to their windows. Any column that a subclass adds is summed, like `amount`."""

    amount: Annotated[Array, 0.0]  # NaN if it would need samples that are gone
    basis: Annotated[Array, LATEST]  # the time of the earliest sample that it depends on

    def summed(self, groups: Groups | Repeats) -> Self:
        return self.map(lambda column: groups.total(np.minimum if column is self.basis else np.add, column))

    def minus(self, other: Self) -> Self:
        """Returns the change from `other` to these, row by row. One that is only rounding is zero."""
        change = self.blank(len(self))
        for name, now in vars(self).items():
            if now is not self.basis and now.dtype != object:
                was = vars(other)[name]
                vars(change)[name] = np.where(np.isclose(now, was, 1e-14, 0), 0, now - was)
        return change

    def is_nonzero(self) -> Array:
        sums = (column.astype(bool) for column in vars(self).values() if column is not self.basis)
        return np.asarray(np.logical_or.reduce([*sums]))


class Carrying[T: Contributions](Aggregate[T]):
    additive = False  # whether the results for parts of a window add up to that for all of it

    def reduce(self, reduction: Reduction) -> T:
        if reduction.readings is None:
            return self.totals.blank(len(reduction.groups.start))
        return self.contribute(reduction.readings, reduction.groups, reduction.rules)

    @abstractmethod
    def contribute(self, readings: Readings, groups: Groups, rules: Rules) -> T:
        """Returns the sum of the contributions in each group of the readings."""

    def merge(self, parts: Bundle, repeats: Repeats, merged: Bundle) -> T:
        return parts.get(self.totals).summed(repeats)

    def unknown_where(self, cells: Cells, marks: Array) -> Cells:
        """Returns the cells with no amount in the marked rows, so that those give no result."""
        own = cells.totals.get(self.totals)
        own = attrs.evolve(own, amount=np.where(marks, np.nan, own.amount))
        return attrs.evolve(cells, totals=Bundle(*cells.totals.tables(), own))


class Stateful[T: Contributions, C: Totals](Carrying[T]):
    carry: type[C]  # indexed by series
    looks_ahead = False  # whether later readings can amend a contribution

    @abstractmethod
    def advance(self, readings: Readings, carry: C, rules: Rules) -> tuple[Any, Amendments | None]:
        """Moves `carry` past the readings.

        Returns their contributions, which `contribute` finds in `readings`, and any amendments.
        """

    @abstractmethod
    def needs_past(self, readings: Readings) -> Array:
        """Marks those of the readings' series whose carry needs more than the sample before them."""

    @abstractmethod
    def judge(self, samples: Samples, rules: Rules, backward: bool) -> tuple[Array, Array]:
        """Judges a search of the history, in either direction, for all that bears on a contribution."""

    @abstractmethod
    def matters(self, carry: C, late: Samples) -> Array:
        """Marks the late samples that may change a contribution or the carry."""

    @abstractmethod
    def mark_unknown(self, carry: C, series: Array, lost_since: Callable[[Array], Array]) -> None:
        """Marks the carries that need lost samples. `lost_since` tells which series lost any after a time."""
