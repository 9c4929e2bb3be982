"""Handles late values: rebuilds the windows that they reopen, and corrects the carrying aggregates."""

from collections.abc import Iterator

import attrs
import numpy as np

from thinghistory.core.aggregates.cells import Cells
from thinghistory.core.columnar.arrays import Array, arrange, changes, distinct, find_pairs, matching
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.history.view import HistoryView, LateArrivals
from thinghistory.core.time.instants import EARLIEST
from thinghistory.core.time.spans import Spans, SpanSet
from thinghistory.core.windows.past import cells_in, clusters, influence_end
from thinghistory.core.windows.recipe import Recipe
from thinghistory.core.windows.reducer import merge
from thinghistory.core.windows.timers import PARTIAL, REOPENED, REVISED, Timers


def rebuilt(
    due: Timers, cells: Cells, foreign: SpanSet, recipe: Recipe, view: HistoryView
) -> tuple[Cells, Array]:
    """Returns the cells and the entry flags for closing the timers `due`, whose running totals are `cells`.

    A reopened window is rebuilt from the history. It is partial instead if that may lack samples, or if it
    overlaps the `foreign` windows, which had other bounds.
    """
    catalog, reopened = view.catalog, due.flags & REOPENED != 0

    def timers_of(cells: Cells) -> Array:
        return due.find(catalog.series.thing[cells.series], cells.start)

    def counts(cells: Cells) -> Array:
        return np.bincount(timers_of(cells), cells.count, len(due))

    found = []
    for things, start, end in clusters(due[reopened]):
        for each in cells_in(view, recipe, recipe.selected(catalog, things.tolist()), start, end):
            found.append(each[np.append(reopened, False)[timers_of(each)]])
    evicted = reopened & view.history.may_lack(due)
    lacking = evicted | reopened & foreign.overlap(due)
    fresh = Cells.concat(found)
    fresh = fresh[~lacking[timers_of(fresh)]]
    flags = np.where(lacking, PARTIAL, due.flags | REVISED * (counts(fresh) > counts(cells)))
    kept = cells[(lacking | ~reopened)[timers_of(cells)]]
    for aggregate in recipe.carrying if len(kept) else ():
        kept = aggregate.unknown_where(kept, (evicted if aggregate.additive else lacking)[timers_of(kept)])
    return merge([kept, fresh], recipe), flags


def corrections(late: LateArrivals, recipe: Recipe, view: HistoryView) -> Cells:
    """Returns cells with no sample, whose totals are what the late samples change in carrying aggregates."""
    series, without, found = distinct(late.samples.series), attrs.evolve(view, hidden=late), []
    for start, end in _affected_ranges(late.samples, series, recipe, view):
        after = Cells.concat(list(cells_in(view, recipe, series, start, end)))
        after = after[arrange(after.series, after.start)]
        change = attrs.evolve(after.blank_like(len(after)), series=after.series, start=after.start)
        for column, now in zip(_sums(change, recipe), _sums(after, recipe), strict=True):
            column[:] = now
        for before in cells_in(without, recipe, series, start, end):
            rows = find_pairs((after.series, after.start), (before.series, before.start))
            for column, was in zip(_sums(change, recipe), _sums(before, recipe), strict=True):
                column[rows] = np.where(np.isclose(column[rows], was, 1e-14, 0), 0, column[rows] - was)
        found.append(change[np.logical_or.reduce([column != 0 for column in _sums(change, recipe)])])
    return Cells.concat(found)


def _sums(cells: Cells, recipe: Recipe) -> list[Array]:
    return [column for each in recipe.carrying for column in cells.totals.get(each.totals).sums()]


def _affected_ranges(
    late: Samples, series: Array, recipe: Recipe, view: HistoryView
) -> Iterator[tuple[int, int]]:
    """Yields separate ranges of time, outside which the late samples change nothing."""
    reach = EARLIEST
    for _, start, end in clusters(Spans(late.series * 0, late.time, late.time + 1)):
        start, end = max(start, reach), influence_end(view, recipe, series, end)
        if start < end and len(view.history.extents(series, start, end)):
            yield start, (reach := end)


def uncorrectable(late: Cells, samples: Samples, timers: Timers, recipe: Recipe, view: HistoryView) -> Cells:
    """Returns cells that blank the carrying aggregates of open windows with evictions after a late sample.

    `samples` are the late ones, sorted by series, and `late` their cells.
    """
    first = samples[changes(samples.series)]
    first = first[view.history.losses.last_evicted_time(first.series) > first.time]
    rows, own = matching(timers.thing, view.catalog.series.thing[first.series])
    first, windows = first[own], timers[rows]
    cells = attrs.evolve(late.blank_like(len(rows)), series=first.series, start=windows.start)
    cells = cells[
        (windows.end > first.time) & (windows.start <= view.history.losses.last_evicted_time(first.series))
    ]
    for aggregate in recipe.carrying:
        cells = aggregate.unknown_where(cells, np.ones(len(cells), bool))
    return cells
