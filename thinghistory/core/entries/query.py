"""Entries computed from the available history, a bounded stretch of time at once."""

from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np

from thinghistory.core.aggregates.cells import merge
from thinghistory.core.aggregates.increase import flows_of
from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar.table import Array, Table, changes, distinct
from thinghistory.core.columnar.values import no_samples
from thinghistory.core.entries import entries
from thinghistory.core.entries.entries import PARTIAL, Entries
from thinghistory.core.entries.unchanged import changed, with_unchanged
from thinghistory.core.history.block import Block, from_samples, join
from thinghistory.core.history.current import Current
from thinghistory.core.history.view import Source
from thinghistory.core.time.grids import Single
from thinghistory.core.time.instants import EARLIEST, LATEST, SECOND
from thinghistory.core.time.spans import unite
from thinghistory.core.windows.recipe import Recipe
from thinghistory.core.windows.reducer import Groups, reduce


def reduce_samples(samples: Table, flows: Table, recipe: Recipe, catalog: Catalog) -> Table:
    return reduce(Groups.of(from_samples(samples, catalog.series.thing), recipe.windows), recipe, flows)


def reduce_blocks(blocks: Sequence[Block], recipe: Recipe) -> list[Table]:
    return [reduce(Groups.of(block, recipe.windows), recipe) for block in join(blocks)]


def cells_in(source: Source, recipe: Recipe, series: Array, start: int, end: int) -> Iterator[Table]:
    """The merged cells of the samples in `[start, end)`, in time order. No window spans two tables."""
    slices = source.history.slices(series, start, end)
    carry = source.carry(series, slices[0][0], recipe) if recipe.carries and slices else None
    unfinished: list[Table] = []
    for low, high in slices:
        if carry is None:
            unfinished += reduce_blocks(source.blocks(series, low, high), recipe)
        elif len(samples := source.samples(series, low, high).sorted("series", "time", "order")):
            unfinished.append(
                reduce_samples(samples, flows_of(samples, carry, recipe), recipe, source.catalog)
            )
        if unfinished and len(cells := merge(unfinished)):
            cut = len(cells)
            if high < end:
                cut = int(np.searchsorted(cells.start, recipe.windows.start_of(np.array([high]))[0]))
            unfinished = [cells[cut:]]
            if cut:
                yield without_guesses(cells[:cut], start, end, recipe, source)


def without_guesses(cells: Table, start: int, end: int, recipe: Recipe, source: Source) -> Table:
    """Leaves out each total over `[start, end)` that would need samples which are gone."""
    for total, basis in ("area", "hold_basis"), ("rise", "meter_basis"):
        if total in vars(cells):
            since = np.minimum(getattr(cells, basis), np.maximum(cells.start, start) - 1)
            until = np.minimum(recipe.windows.end_of(cells.start), end)
            lacking = source.history.may_lack(
                source.catalog.series.thing[cells.series], since, until, cells.series
            )
            cells = cells.plus(**{total: np.where(lacking, np.nan, getattr(cells, total))})
    return cells


def clusters(spans: Table) -> Iterator[tuple[Array, int, int]]:
    """Covers things' spans with a few ranges, each read in one go: its things, start and end."""
    padding = 60 * SECOND
    padded = Table(
        thing=spans.thing * 0, start=spans.start, end=np.minimum(spans.end, LATEST - padding) + padding
    )
    ranges = unite(padded, 8)
    for start, end in zip(ranges.start.tolist(), ranges.end.tolist(), strict=True):
        inside = spans[(spans.start >= start) & (spans.start < end)]
        yield distinct(inside.thing), start, int(inside.end.max())


def update_entries(
    samples: Table,
    selected: Callable[[Array], Array],
    recipe: Recipe,
    source: Source,
    current: Current | None = None,
) -> Entries:
    """One entry for each update among samples in which an update's values follow one another. `selected`
    gives the series that entries of some things may show."""
    result = entries.from_samples(samples, recipe, source.catalog)
    if not recipe.parameters.report_unchanged_properties:
        return result
    series, orders = selected(distinct(result.rows.thing)), samples.order[changes(samples.order)]
    return with_unchanged(result, series, recipe, source, orders=orders, current=current)


def window_entries(cells: Table, series: Array, recipe: Recipe, source: Source) -> Entries:
    result = entries.from_cells(cells, recipe, source.catalog)
    result = result.flagged(
        PARTIAL * source.history.may_lack(result.rows.thing, result.rows.start, result.rows.end)
    )
    if recipe.parameters.report_unchanged_properties:
        return with_unchanged(result, series, recipe, attrs.evolve(source, floors=None))
    return result


def read(source: Source, recipe: Recipe, series: Array, start: int, end: int) -> Iterator[Entries]:
    """`Recorder.read`, for the selected `series`. An open side of the range is `EARLIEST` or `LATEST`."""
    if start >= end or not len(series):
        return
    if recipe.parameters.sampling_window:
        if start > EARLIEST:
            start = int(recipe.windows.start_of(np.array([start]))[0])
        if end < LATEST:
            end = int(recipe.windows.end_of(recipe.windows.start_of(np.array([end - 1])))[0])
    elif recipe.aggregates:
        extents = source.history.extents(series, start, end)
        start = int(extents.start.min(initial=end)) if start == EARLIEST else start
        end = int(extents.end.max(initial=start)) if end == LATEST else end
        recipe = attrs.evolve(recipe, windows=Single(start, end))
    else:
        yield from _updates(source, recipe, series, start, end)
        return
    for cells in cells_in(source, recipe, series, start, end):
        yield window_entries(cells, series, recipe, source)


def _updates(source: Source, recipe: Recipe, series: Array, start: int, end: int) -> Iterator[Entries]:
    last = no_samples(int(series[-1]) + 1 if recipe.parameters.changes_only else 0)
    for low, high in source.history.slices(series, start, end):
        samples = source.samples(series, low, high, by_arrival=True).sorted("time")
        if recipe.parameters.changes_only:
            samples = changed(samples, last)
        if len(samples):
            yield update_entries(samples, lambda _: series, recipe, source)
