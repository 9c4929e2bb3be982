"""`first`: a window's earliest number."""

from typing import Annotated, ClassVar

import attrs
import numpy as np

from thinghistory.core.aggregates.aggregate import Aggregate, Context, Reduction, Totals
from thinghistory.core.aggregates.basic import Statistics, if_numbers
from thinghistory.core.aggregates.cells import Cells, Repeats
from thinghistory.core.columnar.arrays import Array
from thinghistory.core.columnar.table import Bundle
from thinghistory.core.time.instants import LATEST


@attrs.define(eq=False, slots=False)
class Earliest(Totals):
    STORED_AS: ClassVar = {"number": "first", "time": "first_time", "order": "first_order"}

    number: Annotated[Array, np.nan]
    time: Annotated[Array, LATEST]
    order: Array


class First(Aggregate[Earliest]):
    name, suffix, totals = "first", ".First", Earliest

    def reduce(self, reduction: Reduction) -> Earliest:
        groups, block, numbers = reduction.groups, reduction.groups.block, reduction.numbers
        rows = np.broadcast_to(groups.edges[:-1], reduction.low.shape)
        if not reduction.ordinary:
            rows = groups.total(
                np.minimum, np.where(np.isnan(numbers), len(block.time) - 1, np.arange(len(block.time)))
            )
        time = np.where(reduction.totals.get(Statistics).n > 0, block.time[rows], LATEST)
        return Earliest(np.take_along_axis(numbers, rows, axis=1), time, block.order[rows])

    def merge(self, parts: Bundle, repeats: Repeats, merged: Bundle) -> Earliest:
        own = parts.get(Earliest)
        return own[repeats.latest(~own.time, ~own.order)]  # the complement reverses the order

    def finish(self, cells: Cells, context: Context) -> Array:
        return if_numbers(cells, cells.totals.get(Earliest).number)
