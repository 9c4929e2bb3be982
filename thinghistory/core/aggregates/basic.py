"""`avg`, `min`, `max`, `n` and `sum`. They share the statistics that every recipe with aggregates keeps."""

from typing import Annotated, ClassVar

import attrs
import numpy as np

from thinghistory.core.aggregates.aggregate import HUGE, Aggregate, Context, Reduction, Totals
from thinghistory.core.aggregates.cells import Cells, Repeats
from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import Array, sizes_of
from thinghistory.core.columnar.table import Bundle

_SCALE = 2.0**128


@attrs.define(eq=False, slots=False)
class Statistics(Totals):
    STORED_AS: ClassVar = {
        "n": "n",
        "texts": "others",
        "min": "min",
        "max": "max",
        "sum": "sum",
        "huge_sum": "huge",
    }

    n: Array  # of numbers
    texts: Array  # the count of texts, bytes, lists and dicts
    min: Annotated[Array, np.nan]
    max: Annotated[Array, np.nan]
    sum: Annotated[Array, 0.0]
    huge_sum: Annotated[Array, 0.0]  # of the numbers past `HUGE`, scaled down

    def mean(self) -> Array:
        """Returns the mean, clamped to the extremes so that equal numbers give exactly that number."""
        mean = self.sum / self.n
        if self.huge_sum.any():
            mean = mean + self.huge_sum / self.n * _SCALE
        return np.asarray(np.minimum(np.maximum(mean, self.min), self.max))


def if_numbers(cells: Cells, result: Array, otherwise: Array | float = np.nan) -> Array:
    """Returns `result` for the cells that have a number, and `otherwise` for the rest."""
    n = cells.totals.get(Statistics).n
    return result if n.all() else np.where(n > 0, result, otherwise)


class FromStatistics(Aggregate[Statistics]):
    totals = Statistics

    def reduce(self, reduction: Reduction) -> Statistics:
        groups, numbers = reduction.groups, reduction.numbers
        count = sizes_of(groups.edges)
        texts = count * (groups.block.kinds.take(groups.run, axis=1) == values.PACKED)
        if reduction.ordinary:
            return Statistics(
                count, texts, reduction.low, reduction.high, groups.total(np.add, numbers), np.zeros(1)
            )
        return Statistics(
            n=groups.total(np.add, np.isfinite(numbers).astype(np.int64)),
            texts=texts,
            min=groups.total(np.fmin, numbers),
            max=groups.total(np.fmax, numbers),
            sum=groups.total(np.add, np.where(abs(numbers) < HUGE, numbers, 0)),
            huge_sum=groups.total(np.add, np.where(abs(numbers) >= HUGE, numbers / _SCALE, 0)),
        )

    def merge(self, parts: Bundle, repeats: Repeats, merged: Bundle) -> Statistics:
        own = parts.get(Statistics)
        return own.map(
            lambda c: repeats.total(np.fmin if c is own.min else np.fmax if c is own.max else np.add, c)
        )


class Avg(FromStatistics):
    name, suffix = "avg", ".Avg"

    def finish(self, cells: Cells, context: Context) -> Array:
        return cells.totals.get(Statistics).mean()


class Min(FromStatistics):
    name, suffix = "min", ".Min"

    def finish(self, cells: Cells, context: Context) -> Array:
        return cells.totals.get(Statistics).min


class Max(FromStatistics):
    name, suffix = "max", ".Max"

    def finish(self, cells: Cells, context: Context) -> Array:
        return cells.totals.get(Statistics).max


class N(FromStatistics):
    name, suffix = "n", ".N"

    def finish(self, cells: Cells, context: Context) -> Array:
        own = cells.totals.get(Statistics)
        return if_numbers(cells, own.n, own.texts)


class Sum(FromStatistics):
    name, suffix = "sum", ".Sum"

    def finish(self, cells: Cells, context: Context) -> Array:
        own = cells.totals.get(Statistics)
        return if_numbers(cells, own.sum + own.huge_sum * _SCALE)
