"""Computes cells and carries from the history, a bounded range of time at once."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import attrs
import numpy as np

from thinghistory.core.aggregates.aggregate import Totals
from thinghistory.core.aggregates.carrying import Stateful
from thinghistory.core.aggregates.cells import Cells
from thinghistory.core.aggregates.readings import Readings
from thinghistory.core.columnar.arrays import Array
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.columnar.table import Bundle
from thinghistory.core.history.view import HistoryView
from thinghistory.core.time.instants import LATEST, SECOND
from thinghistory.core.windows.recipe import Recipe
from thinghistory.core.windows.reducer import amending_cells, merge, reduce_blocks, reduce_in_order


def cells_in(view: HistoryView, recipe: Recipe, series: Array, start: int, end: int) -> Iterator[Cells]:
    """Yields the merged cells of the samples in `[start, end)`, in time order. No window spans two tables."""
    if not (slices := view.history.slices(series, start, end)):
        return
    in_order = _InOrder(view, recipe, series, slices[0][0]) if recipe.carrying else None
    unfinished: list[Cells] = []
    for low, high in slices:
        unfinished += (
            in_order.reduce(low, high) if in_order else reduce_blocks(view.blocks(series, low, high), recipe)
        )
        if len(cells := merge(unfinished, recipe)):
            cut = len(cells)
            if high < end:
                cut = int(np.searchsorted(cells.start, recipe.grid.start_of(np.array([high]))[0]))
            unfinished = [cells[cut:]]
            if cut:
                yield without_guesses(cells[:cut], start, end, recipe, view)


class _InOrder:
    """Reduces successive ranges for carrying aggregates.

    It starts from each series' sample before them, and reads further back only for a series that needs it.
    Inside, a series goes by its position in `series`, so that a few of many take little room.
    """

    @np.errstate(all="ignore")
    def __init__(self, view: HistoryView, recipe: Recipe, series: Array, start: int) -> None:
        self._view, self._recipe, self._series = view, recipe, series
        before = _renumbered(view.before(series, start).latest(), series)
        self._last = Samples.blank(len(series))
        self._last.put(before.series, before)
        self._states = Bundle(*(_carry_of(before, len(series), each, recipe) for each in recipe.stateful))
        self._whole = np.zeros((len(recipe.stateful), len(series)), bool)  # which carries need no more

    @np.errstate(all="ignore")
    def reduce(self, start: int, end: int) -> list[Cells]:
        view, recipe, series = self._view, self._recipe, self._series
        if not len(samples := view.samples(series, start, end).by_series()):
            return []
        readings = Readings(_renumbered(samples, series), self._last)
        # Each range of a search decodes its pages anew, so the first should mostly be enough.
        length = int(samples.time.max()) - int(samples.time.min())
        view = attrs.evolve(
            view, first_reach=max(length * 100 * len(readings.series) // len(samples), SECOND)
        )
        needy = [readings.series[each.needs_past(readings)] for each in recipe.stateful]
        for each, rows, whole in zip(recipe.stateful, needy, self._whole, strict=True):
            if len(rows := rows[~whole[rows]]):
                self._states.get(each.carry).put(rows, _carry_at(view, each, recipe, series[rows], start))
                whole[rows] = True
        cells, _ = reduce_in_order(readings, self._states, recipe)  # `_look_ahead` has made these amendments
        self._last.put(readings.series, readings.samples[readings.edges[1:] - 1])
        pairs = zip(recipe.stateful, needy, strict=True)
        found = [
            cells,
            *(self._look_ahead(view, each, rows, start, end) for each, rows in pairs if each.looks_ahead),
        ]
        return [attrs.evolve(each, series=series[each.series]) for each in found]

    def _look_ahead(
        self, view: HistoryView, aggregate: Stateful[Any, Any], rows: Array, start: int, end: int
    ) -> Cells:
        """Returns cells with what the readings from `end` on change in those of `[start, end)`."""
        series, rules = self._series[rows], self._recipe.rules
        judge = partial(aggregate.judge, rules=rules, backward=False)
        if not len(rows) or not len(ahead := view.search(series, end, judge, backward=False)):
            return Cells.blank()
        carry = self._states.get(aggregate.carry)[rows]
        if not (found := aggregate.advance(Readings(_renumbered(ahead, series)), carry, rules)[1]):
            return Cells.blank()
        cells = amending_cells(attrs.evolve(found, series=rows[found.series]), self._recipe)
        return cells[found.time >= start]


def _renumbered(samples: Samples, series: Array) -> Samples:
    """Replaces the sorted samples' series with their positions in `series`."""
    counts = np.diff(np.searchsorted(samples.series, series, "right"), prepend=0)
    return attrs.evolve(samples, series=np.arange(len(series)).repeat(counts))


def without_guesses(cells: Cells, start: int, end: int, recipe: Recipe, view: HistoryView) -> Cells:
    """Blanks each carrying aggregate's total over `[start, end)` that would need lost samples."""
    for aggregate in recipe.carrying:
        since = np.minimum(cells.totals.get(aggregate.totals).basis, np.maximum(cells.start, start) - 1)
        until = np.minimum(recipe.grid.end_of(cells.start), end)
        cells = aggregate.unknown_where(cells, view.may_lack(cells.series, since, until))
    return cells


@np.errstate(all="ignore")
def _carry_of[C: Totals](samples: Samples, count: int, aggregate: Stateful[Any, C], recipe: Recipe) -> C:
    carry = aggregate.carry.blank(count)
    if len(samples):
        aggregate.advance(Readings(samples), carry, recipe.rules)
    return carry


def _carry_at[C: Totals](
    view: HistoryView, aggregate: Stateful[Any, C], recipe: Recipe, series: Array, time: int
) -> C:
    """Returns the carry of those series just before `time`, row for row."""
    samples = view.before(series, time, partial(aggregate.judge, rules=recipe.rules, backward=True))
    return _carry_of(_renumbered(samples, series), len(series), aggregate, recipe)


def final_carry[C: Totals](
    view: HistoryView, aggregate: Stateful[Any, C], recipe: Recipe, series: Array
) -> C:
    """Returns the carry of those series after all their samples, row for row."""
    carry, end = _carry_at(view, aggregate, recipe, series, LATEST), np.full(len(series), LATEST)
    aggregate.mark_unknown(carry, np.arange(len(series)), lambda since: view.may_lack(series, since, end))
    return carry
