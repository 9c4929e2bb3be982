"""Computes cells and carries from the history, a bounded range of time at once."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from thinghistory.core.aggregates.aggregate import Totals
from thinghistory.core.aggregates.carrying import Carrying, Readings
from thinghistory.core.aggregates.cells import Cells
from thinghistory.core.columnar.arrays import Array, changes, distinct, endings
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.columnar.table import Bundle
from thinghistory.core.history.view import HistoryView
from thinghistory.core.time.instants import LATEST, SECOND
from thinghistory.core.time.spans import Spans
from thinghistory.core.windows.recipe import Recipe
from thinghistory.core.windows.reducer import merge, reduce_blocks, reduce_in_order


def cells_in(view: HistoryView, recipe: Recipe, series: Array, start: int, end: int) -> Iterator[Cells]:
    """Yields the merged cells of the samples in `[start, end)`, in time order. No window spans two tables."""
    if not (slices := view.history.slices(series, start, end)):
        return
    carries = Bundle(*(_carry_at(view, each, recipe, series, slices[0][0]) for each in recipe.carrying))
    unfinished: list[Cells] = []
    for low, high in slices:
        if not recipe.carrying:
            unfinished += reduce_blocks(view.blocks(series, low, high), recipe)
        elif len(samples := view.samples(series, low, high).by_series()):
            unfinished.append(reduce_in_order(samples, carries, recipe, view.catalog))
        if len(cells := merge(unfinished, recipe)):
            cut = len(cells)
            if high < end:
                cut = int(np.searchsorted(cells.start, recipe.grid.start_of(np.array([high]))[0]))
            unfinished = [cells[cut:]]
            if cut:
                yield without_guesses(cells[:cut], start, end, recipe, view)


def without_guesses(cells: Cells, start: int, end: int, recipe: Recipe, view: HistoryView) -> Cells:
    """Blanks each carrying aggregate's total over `[start, end)` that would need lost samples."""
    for aggregate in recipe.carrying:
        since = np.minimum(cells.totals.get(aggregate.totals).basis, np.maximum(cells.start, start) - 1)
        until = np.minimum(recipe.grid.end_of(cells.start), end)
        cells = aggregate.unknown_where(cells, view.may_lack(cells.series, since, until))
    return cells


@np.errstate(all="ignore")
def _carry_at[C: Totals](
    view: HistoryView, aggregate: Carrying[Any, C], recipe: Recipe, series: Array, time: int
) -> C:
    """Returns the carry of those series just before `time`, indexed by series."""
    carry, rules = aggregate.carry.blank(int(series.max(initial=0)) + 1), recipe.rules
    if view.carries is not None:
        hidden = view.hidden.samples if view.hidden else Samples.blank()
        series = aggregate.recall(carry, view.carries.get(aggregate.carry), series, time, hidden, rules)
    if len(series) and len(samples := view.before(series, time, partial(aggregate.judge, rules=rules))):
        aggregate.contribute(Readings.from_samples(samples), carry, rules)
    return carry


def final_carry[C: Totals](
    view: HistoryView, aggregate: Carrying[Any, C], recipe: Recipe, series: Array
) -> C:
    """Returns the carry of those series after all their samples, row for row."""
    carry = _carry_at(view, aggregate, recipe, series, LATEST)
    aggregate.mark_unknown(
        carry, series, lambda since: view.may_lack(series, since, np.full(len(series), LATEST))
    )
    return carry[series]


def influence_end(view: HistoryView, recipe: Recipe, series: Array, time: int) -> int:
    """Returns the time from which on no sample's contribution depends on samples from before `time`."""
    end = time
    for aggregate in recipe.carrying:
        judge = partial(aggregate.judge, rules=recipe.rules)
        found = view.search(series, time, judge, backward=False)
        settling = found[judge(found)[1] | endings(found.series)]
        end = int(settling.time[changes(settling.series)].max(initial=end - 1)) + 1
    return end


def clusters(spans: Spans) -> Iterator[tuple[Array, int, int]]:
    """Covers the spans with a few ranges to read, and yields each one's things, start and end."""
    padding = 60 * SECOND
    ranges = Spans(spans.thing * 0, spans.start, np.minimum(spans.end, LATEST - padding) + padding).united(8)
    for start, end in zip(ranges.start.tolist(), ranges.end.tolist(), strict=True):
        inside = spans[(spans.start >= start) & (spans.start < end)]
        yield distinct(inside.thing), start, int(inside.end.max())
