"""`std`: the sample standard deviation."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, ClassVar

import attrs
import numpy as np

from thinghistory.core.aggregates.aggregate import HUGE, Aggregate, Context, Reduction, Totals
from thinghistory.core.aggregates.basic import Statistics
from thinghistory.core.aggregates.cells import Cells, Repeats
from thinghistory.core.columnar.arrays import Array, sizes_of
from thinghistory.core.columnar.table import Bundle

_SCALE = 2.0**600


@attrs.define(eq=False, slots=False)
class Squares(Totals):
    """The sums of squared distances from the mean. Those past `HUGE` are apart, scaled down."""

    STORED_AS: ClassVar = {"usual": "squares", "huge": "huge_squares"}

    usual: Annotated[Array, 0.0]
    huge: Annotated[Array, 0.0]


def _summed(numbers: Array, mean: Array, total: Callable[[Array], Array]) -> Squares:
    """Returns the `total` of the squared distances. A NaN adds nothing."""
    squares = np.square(numbers - mean)
    if squares.max() < HUGE:
        return Squares(total(squares), np.zeros(1))
    scaled = np.square(numbers / _SCALE - mean / _SCALE)
    return Squares(total(np.where(squares < HUGE, squares, 0)), total(np.where(squares >= HUGE, scaled, 0)))


class Std(Aggregate[Squares]):
    name, suffix, totals = "std", ".Std", Squares

    def reduce(self, reduction: Reduction) -> Squares:
        mean = np.repeat(reduction.totals.get(Statistics).mean(), sizes_of(reduction.groups.edges), axis=1)
        return _summed(reduction.numbers, mean, partial(reduction.groups.total, np.add))

    def merge(self, parts: Bundle, repeats: Repeats, merged: Bundle) -> Squares:
        """Adds the squares within the parts to those of the parts' means from the whole's."""
        own, mean = parts.get(Statistics), repeats.per_row(merged.get(Statistics).mean())
        within = parts.get(Squares).map(partial(repeats.total, np.add))
        between = _summed(own.mean(), mean, lambda squares: repeats.total(np.add, own.n * squares))
        return Squares(within.usual + between.usual, within.huge + between.huge)

    def finish(self, cells: Cells, context: Context) -> Array:
        n = cells.totals.get(Statistics).n
        roots = cells.totals.get(Squares).map(lambda squares: np.sqrt(squares / (n - 1)))
        return np.asarray(np.where(n > 1, np.hypot(roots.usual, roots.huge * _SCALE), np.nan))
