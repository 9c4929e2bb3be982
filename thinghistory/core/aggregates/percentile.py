"""`median` and percentiles such as `p95`. They have no running totals: they are read from the raw values."""

import re
from collections.abc import Iterator
from decimal import Decimal

import numpy as np

from thinghistory.core.aggregates.aggregate import Context
from thinghistory.core.aggregates.basic import FromStatistics, Statistics
from thinghistory.core.aggregates.cells import Cells, Groups
from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import (
    Array,
    arrange,
    changes,
    distinct,
    edges_from,
    edges_of,
    sizes_of,
    spread,
)
from thinghistory.core.columnar.selection import at_ranks
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.time.spans import Spans, clusters

_AT_ONCE = 2_000_000  # numbers in memory
_WORTH_PARTITIONING = 8  # ranks; for more, sorting is quicker
_PERCENT = r"(-?[0-9]{1,9}(?:\.[0-9]{1,9})?)"


class Percentile(FromStatistics):
    def __init__(self, percent: str, name: str = "") -> None:
        self.percent, self.name = float(percent), name or f"p{percent}"
        self.suffix = f".{self.name.capitalize()}"

    def named(self, name: str) -> Percentile | None:
        if not (found := re.fullmatch(f"p{_PERCENT}", name)):
            return super().named(name)
        if not 0 <= float(found[1]) <= 100:
            raise InvalidValueError(f"has no {name!r}: a percentile is from p0 to p100", "compute")
        return Percentile(f"{abs(Decimal(found[1])).normalize():f}")

    def of_key(self, key: str) -> tuple[str, Percentile] | None:
        found = re.search(rf"\.P{_PERCENT}$", key)
        own = self.named(f"p{found[1]}") if found and 0 <= float(found[1]) <= 100 else None
        return super(Percentile, own or self).of_key(key)

    def finish(self, cells: Cells, context: Context) -> Array:
        return np.asarray(context.shared(_percentiles, cells)[:, context.rules.percents.index(self.percent)])


def _percentiles(cells: Cells, context: Context) -> Array:
    """Returns [cell, percent], interpolated as `numpy.percentile` does, or NaN if a number may be gone."""
    totals = cells.totals.get(Statistics)
    n, end = totals.n, context.rules.grid.end_of(cells.start)
    position = (n[:, None] - 1) * (np.array(context.rules.percents) / 100)
    ranks = np.hstack([np.floor(position), np.ceil(position)]).astype(np.int64)
    windows, found = Spans(cells.series, cells.start, end), np.full(ranks.shape, np.nan)
    for rows in _lots(n):
        rows = rows[arrange(cells.series[rows], cells.start[rows])]
        find = _select if n[rows[0]] > _AT_ONCE else _sort
        found[rows] = find(windows[rows], totals[rows], ranks[rows], context)
    found[context.view.may_lack(cells.series, cells.start - 1, end)] = np.nan  # reading may have found damage
    (low, high), share = np.hsplit(found, 2), position % 1
    between = np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
    return np.asarray(np.where(np.isfinite(between), between, low * (1 - share) + high * share))


def _lots(n: Array) -> Iterator[Array]:
    """Yields the cells that have numbers: each large one alone, and the others as many as fit in memory."""
    yield from np.flatnonzero(n > _AT_ONCE)[:, None]
    if len(rows := np.flatnonzero((n > 0) & (n <= _AT_ONCE))):
        yield from np.split(rows, edges_of(changes(np.cumsum(n[rows]) // _AT_ONCE))[1:-1])


def _numbers(windows: Spans, context: Context) -> Iterator[tuple[Array, Array, Array]]:
    """Yields numbers of the windows, which are by series: the rows of some, their counts, and the numbers."""
    for series, start, end in clusters(windows):
        for low, high in context.view.history.slices(series, start, end):
            for block in context.view.blocks(series, low, high):
                groups = Groups.of(block, context.rules.grid)
                for ids, kinds, numbers in zip(block.series, block.kinds, block.numbers(), strict=True):
                    rows = windows.find(ids[groups.run], groups.start)
                    wanted = (rows >= 0) & (kinds[groups.run] != values.ABSENT)
                    wanted = wanted.repeat(sizes_of(groups.edges)) & np.isfinite(numbers)
                    counts = groups.total(np.add, wanted.astype(np.int64))
                    yield rows[counts > 0], counts[counts > 0], numbers[wanted]


def _sort(windows: Spans, totals: Statistics, ranks: Array, context: Context) -> Array:
    """Returns the numbers at those ranks. Windows of like size are sorted as the rows of one matrix."""
    n = totals.n
    width = 1 << np.ceil(np.log2(n)).astype(np.int64)
    by_width, first = np.argsort(width, kind="stable"), np.empty_like(n)
    first[by_width] = edges_from(width[by_width])[:-1]
    found, filled = np.full(width.sum(), np.inf), np.zeros_like(n)
    for rows, counts, numbers in _numbers(windows, context):
        order = np.argsort(rows, kind="stable")  # a window's numbers may be in several runs of one block
        sums, before = edges_from(counts[order]), np.empty_like(counts)
        before[order] = sums[:-1] - sums[np.searchsorted(rows[order], rows[order])]
        at = filled[rows] + before
        fits = (at + counts <= n[rows]).repeat(counts)
        found[spread(first[rows] + at, counts)[fits]] = numbers[fits]
        np.add.at(filled, rows, counts)
    for each in distinct(width).tolist():
        own, places = first[width == each], distinct(ranks[width == each].ravel())
        matrix = found[own.min() : own.max() + each].reshape(-1, each)
        if len(places) <= _WORTH_PARTITIONING:
            matrix.partition(places)
        else:
            matrix.sort()
    return np.asarray(np.where((filled == n)[:, None], found[first[:, None] + ranks], np.nan))


def _select(window: Spans, totals: Statistics, ranks: Array, context: Context) -> Array:
    """Does `_sort` for one window whose numbers do not fit in memory."""

    def read() -> Iterator[Array]:
        return (numbers for _, _, numbers in _numbers(window, context))

    return at_ranks(read, int(totals.n[0]), np.append(totals.min, totals.max), ranks[0], _AT_ONCE)
