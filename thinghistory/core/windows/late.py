"""Handles late values: rebuilds the windows that they reopen, and corrects the carrying aggregates."""

from collections.abc import Iterator, Sequence
from functools import partial

import attrs
import numpy as np

from thinghistory.core.aggregates.cells import Cells
from thinghistory.core.columnar.arrays import Array, arrange, changes, distinct, endings, find_pairs, matching
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.history.view import HistoryView, Judge, LateArrivals, any_sample
from thinghistory.core.time.spans import Spans, SpanSet, clusters
from thinghistory.core.windows.past import cells_in
from thinghistory.core.windows.recipe import Recipe
from thinghistory.core.windows.reducer import blank_cells, merge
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
    delivered = (counts(fresh) > counts(cells)) | reopened & recipe.holds
    flags = np.where(lacking, PARTIAL, due.flags | REVISED * delivered)
    kept = cells[(lacking | ~reopened)[timers_of(cells)]]
    for aggregate in recipe.carrying if len(kept) else ():
        kept = aggregate.unknown_where(kept, (evicted if aggregate.additive else lacking)[timers_of(kept)])
    return merge([kept, fresh], recipe), flags


def corrections(
    late: LateArrivals, moved: Sequence[Array], recipe: Recipe, view: HistoryView
) -> Iterator[tuple[Cells, Cells]]:
    """Yields the cells around the late samples, by series, and cells with what those change in them.

    `moved` has for each stateful aggregate the series whose late samples matter to it.
    """
    series, without = distinct(late.samples.series), attrs.evolve(view, hidden=late)
    ranges = _affected_ranges(late.samples, moved, recipe, view)
    for start, end in zip(ranges.start.tolist(), ranges.end.tolist(), strict=True):
        after = Cells.concat(list(cells_in(view, recipe, series, start, end)))
        after = after[arrange(after.series, after.start)]
        change, differs = blank_cells(after.series, after.start, recipe), np.zeros(len(after), bool)
        for cells in cells_in(without, recipe, series, start, end) if recipe.carrying else ():
            rows = find_pairs((after.series, after.start), (cells.series, cells.start))
            for each in recipe.carrying:
                change.totals.get(each.totals).put(rows, cells.totals.get(each.totals))
        for each in recipe.carrying:
            change.totals.set(own := after.totals.get(each.totals).minus(change.totals.get(each.totals)))
            differs |= own.is_nonzero()
        yield after, change[differs]


def _affected_ranges(late: Samples, moved: Sequence[Array], recipe: Recipe, view: HistoryView) -> Spans:
    """Returns separate ranges of time, outside which the late samples change nothing."""
    ranges = []
    for series, start, end in clusters(Spans(late.series, late.time, late.time + 1)):
        first, last = start, _reach(view, series, end, any_sample, backward=False)
        for each, own in zip(recipe.stateful, moved, strict=True):
            if len(own := np.intersect1d(own, series)):
                judge = partial(each.judge, rules=recipe.rules)
                last = max(last, _reach(view, own, end, partial(judge, backward=False), backward=False))
                if each.looks_ahead:
                    first = min(first, _reach(view, own, start, partial(judge, backward=True), backward=True))
        ranges.append((0, first, last))
    return Spans(*np.array(ranges).T).merged()


def _reach(view: HistoryView, series: Array, time: int, judge: Judge, *, backward: bool) -> int:
    """Returns how far a range must reach from `time`, to take in enough samples of each series."""
    found = view.search(series, time, judge, backward=backward)
    enough = judge(found)[1]
    if backward:
        found = found[enough | changes(found.series)]
        return int(found.time[endings(found.series)].min(initial=time))
    found = found[enough | endings(found.series)]
    return int(found.time[changes(found.series)].max(initial=time - 1)) + 1


def uncorrectable(samples: Samples, timers: Timers, recipe: Recipe, view: HistoryView) -> Cells:
    """Returns cells that blank the carrying aggregates of open windows with evictions after a late sample.

    `samples` are the late ones, sorted by series.
    """
    first = samples[changes(samples.series)]
    first = first[view.history.losses.last_evicted_time(first.series) > first.time]
    rows, own = matching(timers.thing, view.catalog.series.thing[first.series])
    first, windows = first[own], timers[rows]
    cells = blank_cells(first.series, windows.start, recipe)
    cells = cells[
        (windows.end > first.time) & (windows.start <= view.history.losses.last_evicted_time(first.series))
    ]
    for aggregate in recipe.carrying:
        cells = aggregate.unknown_where(cells, np.ones(len(cells), bool))
    return cells
