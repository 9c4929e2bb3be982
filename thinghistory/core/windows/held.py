"""Finds the windows that a value holds through, and gives each a cell with that value and no totals."""

from collections.abc import Iterable, Iterator
from itertools import chain

import attrs
import numpy as np

from thinghistory.core.aggregates.aggregate import Context
from thinghistory.core.aggregates.cells import Cells
from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import Array, endings, find, find_pairs, matching, spread
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.history.view import HistoryView, improve
from thinghistory.core.time.grids import Grid, Single, starts_between
from thinghistory.core.time.instants import EARLIEST, LATEST
from thinghistory.core.time.spans import Spans
from thinghistory.core.windows.recipe import Recipe
from thinghistory.core.windows.reducer import blank_cells, merge

AT_ONCE = 50_000  # cells of held values


def can_hold(samples: Samples) -> Array:
    """Marks the values that hold: all but None, and floats that are not finite."""
    missing = (samples.kind == values.FLOAT) & ~np.isfinite(samples.bits.view(np.float64))
    return np.asarray(~missing & (samples.kind != values.NONE) & (samples.kind != values.ABSENT))


def spans_after(samples: Samples, recipe: Recipe, things: Array) -> Spans:
    """Returns for each of the sorted samples the later windows in which it is still the last.

    A span ends where the sample stops holding, which may be within a window.
    """
    if isinstance(grid := recipe.grid, Single):
        start = np.where(samples.time < grid.start, EARLIEST, grid.start)
        first = np.where(samples.time < grid.start, grid.start, grid.end)
    else:
        first = grid.end_of(start := grid.start_of(samples.time))
    following = np.where(endings(samples.series), LATEST, np.roll(start, -1))
    return Spans(things[samples.series], first, np.minimum(following, recipe.rules.hold_end(samples.time)))


def first_windows(spans: Spans, grid: Grid, weights: Array | int = 1) -> tuple[Array, Array, int]:
    """Lists the spans' earliest windows, until they weigh `AT_ONCE`. Each span starts with a window.

    Returns each window's span and start, and the time before which none is left.
    """
    starts = starts_between(grid, int(spans.start.min()), int(spans.end.max()), AT_ONCE)
    first, stop = np.searchsorted(starts, spans.start), np.searchsorted(starts, spans.end)
    load = np.zeros(len(starts) + 1, np.int64)
    np.add.at(load, first, weights)
    np.subtract.at(load, stop, weights)
    count = max(int(np.searchsorted(load[:-1].cumsum().cumsum(), AT_ONCE, "right")), 1)
    sizes = np.minimum(stop, count) - np.minimum(first, count)
    rows = np.arange(len(spans)).repeat(sizes)
    return rows, starts[spread(first, sizes)], int(grid.end_of(starts[count - 1 : count])[0])


def _cells(samples: Samples, start: Array, recipe: Recipe, view: HistoryView) -> Cells:
    """Returns a cell for each sample and window, unless a later sample may have been lost."""
    cells = attrs.evolve(blank_cells(samples.series, start, recipe), **vars(Samples.of(samples)))
    return cells[~view.may_lack(samples.series, samples.time, recipe.grid.end_of(start))]


def with_held(
    tables: Iterable[Cells], series: Array, start: int, ends: Array, recipe: Recipe, view: HistoryView
) -> Iterator[Cells]:
    """Adds held values to what `cells_in` yields. They go from `start` to each thing's time in `ends`."""
    things, context = view.catalog.series.thing, Context(recipe.rules, view)
    done, end = start, int(ends.max())
    holding = Samples.concat([view.before(series, done).latest(), view.last_evicted(series, end)])
    for cells in chain(tables, [Cells.blank()]):
        until = int(recipe.grid.end_of(cells.start[-1:])[0]) if len(cells) else LATEST
        holding = Samples.concat([holding, cells]).by_series()
        spans = spans_after(holding, recipe, things)
        spans.start = np.maximum(spans.start, done)
        spans.end = np.minimum(np.minimum(spans.end, context.held_until(holding)), ends[spans.thing])
        holds = can_hold(holding)
        while len(rows := np.flatnonzero(holds & (spans.start < np.minimum(spans.end, until)))):
            left = Spans(spans.thing[rows], spans.start[rows], np.minimum(spans.end[rows], until))
            own, starts, done = first_windows(left, recipe.grid)
            cut = int(np.searchsorted(cells.start, done))
            if len(found := merge([cells[:cut], _cells(holding[rows[own]], starts, recipe, view)], recipe)):
                yield found
            cells, spans.start = cells[cut:], np.maximum(spans.start, done)
        if len(cells):
            yield cells
        holding, done = holding[(spans.end > until) | (holding.time >= until)], until


def held_in(
    windows: Spans,
    cells: Cells,
    series: Array,
    closed: Samples,
    opened: Cells,
    recipe: Recipe,
    view: HistoryView,
) -> Cells:
    """Returns the held values that a feed's windows have beside their `cells`, for the windows' `series`.

    `closed` has each series' latest sample among the closed windows, and `opened` the cells of the open ones.
    The history is asked only for a window before that sample, or if its value is not known.
    """
    things = view.catalog.series.thing
    rows, own = matching(windows.thing, things[series])
    series, start, cells = series[own], windows.start[rows], cells[np.lexsort((cells.start, cells.series))]
    lacking = find_pairs((cells.series, cells.start), (series, start)) < 0
    series, start = series[lacking], start[lacking]
    if not len(series):
        return Cells.blank()
    best, order = closed[series], np.full(len(series), -1)
    improve(best, Samples.of(opened)[find(series, opened.series) >= 0], series, start, order)
    unknown = (best.time >= start) | (best.kind == values.ABSENT) & (best.time > EARLIEST)
    if len(rows := np.flatnonzero(unknown)):
        best.put(rows, view.as_of(series[rows], start[rows], order[rows]))
    best.series = series
    holds = can_hold(best) & (Context(recipe.rules, view).held_until(best) > start)
    return _cells(best[holds], start[holds], recipe, view.only_damage())
