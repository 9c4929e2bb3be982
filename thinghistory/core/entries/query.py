"""Computes entries from the history, for `read` and for a new registration's backfill."""

from collections.abc import Callable, Iterator

import attrs
import numpy as np

from thinghistory.core.aggregates.cells import Cells
from thinghistory.core.columnar.arrays import Array, arrange, changes, distinct
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.entries.entries import Entries, from_cells, from_samples
from thinghistory.core.entries.unchanged import changed, with_unchanged
from thinghistory.core.history.current import Current
from thinghistory.core.history.view import HistoryView
from thinghistory.core.time.grids import Single
from thinghistory.core.time.instants import EARLIEST, LATEST, LIMIT
from thinghistory.core.windows.held import with_held
from thinghistory.core.windows.past import cells_in
from thinghistory.core.windows.recipe import Recipe
from thinghistory.core.windows.timers import PARTIAL


def update_entries(
    samples: Samples,
    selected: Callable[[Array], Array],
    recipe: Recipe,
    view: HistoryView,
    current: Current | None = None,
) -> Entries:
    """Returns an entry for each update. `selected` gives the series that entries of some things may show."""
    result = from_samples(samples, recipe, view.catalog)
    if not recipe.parameters.report_unchanged_properties:
        return result
    series, orders = selected(distinct(result.rows.thing)), samples.order[changes(samples.order)]
    return with_unchanged(result, series, recipe, view, orders=orders, current=current)


def window_entries(cells: Cells, series: Array, recipe: Recipe, view: HistoryView) -> Entries:
    result = from_cells(cells, recipe, view)
    result = result.flagged(PARTIAL * view.history.may_lack(result.rows))
    if recipe.parameters.report_unchanged_properties:
        return with_unchanged(result, series, recipe, attrs.evolve(view, min_orders=None))
    return result


def read(view: HistoryView, recipe: Recipe, series: Array, start: int, end: int) -> Iterator[Entries]:
    """Does `Recorder.read` for the selected `series`. An open side of the range is `EARLIEST` or `LATEST`."""
    if start >= end or not len(series):
        return
    open_ended = end == LATEST
    if recipe.parameters.sampling_window:
        if start > EARLIEST:
            start = int(recipe.grid.start_of(np.array([start]))[0])
        if end < LATEST:
            end = int(recipe.grid.end_of(recipe.grid.start_of(np.array([end - 1])))[0])
    elif recipe.aggregates:
        extents = view.history.extents(series, start, end)
        start = int(extents.start.min(initial=end)) if start == EARLIEST else start
        if open_ended and recipe.holds:
            end = int(view.present.newest[view.catalog.series.thing[series]].max()) + 1
        elif open_ended:
            end = int(extents.end.max(initial=start))
        if start >= end:
            return
        recipe = Recipe(recipe.parameters, Single(start, end))
    else:
        yield from _updates(view, recipe, series, start, end)
        return
    tables = cells_in(view, recipe, series, start, end)
    if recipe.holds:
        newest = np.maximum(view.present.newest, -LIMIT)
        ends = np.where(newest < start, start, recipe.grid.end_of(recipe.grid.start_of(newest)))
        tables = with_held(
            tables, series, start, ends if open_ended else np.full(len(ends), end), recipe, view
        )
    for cells in tables:
        yield window_entries(cells, series, recipe, view)


def _updates(view: HistoryView, recipe: Recipe, series: Array, start: int, end: int) -> Iterator[Entries]:
    last = Samples.blank(int(series[-1]) + 1 if recipe.parameters.changes_only else 0)
    for low, high in view.history.slices(series, start, end):
        samples = view.samples(series, low, high, by_arrival=True)
        samples = samples[arrange(samples.time)]
        if recipe.parameters.changes_only:
            samples = changed(samples, last)
        if len(samples):
            yield update_entries(samples, lambda _: series, recipe, view)
