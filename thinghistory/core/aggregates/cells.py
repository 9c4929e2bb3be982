"""Cells: the running totals of one series in one window, and the two ways of grouping rows into them."""

import attrs
import numpy as np

from thinghistory.core.columnar.arrays import Array, changes, edges_of, sizes_of
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.columnar.table import Bundle
from thinghistory.core.history.block import Block
from thinghistory.core.time.grids import Grid, Regular

LARGE = 300_000  # samples in a block that is worth reducing on a helper thread; a fold has fewer


@attrs.define(eq=False, slots=False)
class Cells(Samples):
    """A row is a window's last sample, with its start, its count of samples and the aggregates' totals."""

    start: Array
    count: Array
    totals: Bundle


@attrs.frozen(eq=False)
class Groups:
    """A block's rows, grouped by run and window."""

    block: Block
    edges: Array
    run: Array
    start: Array

    @classmethod
    def of(cls, block: Block, grid: Grid) -> Groups:
        if len(block.things) == 1 and isinstance(grid, Regular) and len(block.time) > 4096:
            first, last = grid.start_of(block.time[[0, -1]]).tolist()
            if (count := (last - first) // grid.size + 1) < len(block.time) // 16:  # search, not divide
                starts = first + grid.size * np.arange(count)
                edges = np.append(np.searchsorted(block.time, starts), len(block.time))
                used = np.flatnonzero(sizes_of(edges))
                return cls(block, np.append(edges[used], edges[-1]), np.zeros_like(used), starts[used])
        starts = grid.start_of(block.time)
        marks = changes(starts)
        marks[block.edges[:-1]] = True
        edges = edges_of(marks)
        return cls(block, edges, np.searchsorted(block.edges, edges[:-1], "right") - 1, starts[edges[:-1]])

    def total(self, how: np.ufunc, column: Array) -> Array:
        if column.ndim == 1 or column.size < LARGE:
            return np.asarray(how.reduceat(column, self.edges[:-1], axis=-1))
        starts = self.edges[:-1] + column.shape[1] * np.arange(len(column))[:, None]
        return np.asarray(how.reduceat(column.ravel(), starts.ravel()).reshape(starts.shape))  # frees the GIL


class Repeats:
    """Cells, grouped by series and window. On such small groups, `ufunc.at` beats `reduceat` threefold."""

    def __init__(self, index: Array, firsts: Array) -> None:
        """`index` sorts the rows into their groups, and `firsts` marks where each group starts in it."""
        self._index, self._numbers = index, np.cumsum(firsts) - 1
        self._heads, self._others, self._into = index[firsts], index[~firsts], self._numbers[~firsts]

    def per_row(self, of_groups: Array) -> Array:
        """Returns each row's element of an array that has one for each group."""
        column = np.empty(len(self._index), of_groups.dtype)
        column[self._index] = of_groups[self._numbers]
        return column

    def total(self, how: np.ufunc, column: Array) -> Array:
        totals = column[self._heads]
        how.at(totals, self._into, column[self._others])
        return np.asarray(totals)

    def latest(self, time: Array, order: Array) -> Array:
        """Returns each group's row with the greatest time, and among those the greatest order."""
        top = self.total(np.maximum, time)
        orders = np.where(time[self._heads] == top, order[self._heads], np.iinfo(np.int64).min)
        tied = time[self._others] == top[self._into]
        others, into, rows = self._others[tied], self._into[tied], self._heads.copy()
        np.maximum.at(orders, into, order[others])
        won = order[others] == orders[into]
        rows[into[won]] = others[won]
        return rows
