"""`report_unchanged_properties` and `changes_only`: adding values to entries, and leaving them out."""

import numpy as np

from thinghistory.core.columnar.table import Array, Table, changes, find, spread
from thinghistory.core.columnar.values import ABSENT, PACKED, no_samples
from thinghistory.core.entries.entries import VALUE_COLUMNS, Entries, join_cells
from thinghistory.core.history.current import Current
from thinghistory.core.history.view import Source
from thinghistory.core.windows.recipe import BRACKETS, VALUE, Recipe


def with_unchanged(
    entries: Entries,
    series: Array,
    recipe: Recipe,
    source: Source,
    *,
    orders: Array | None = None,
    current: Current | None = None,
) -> Entries:
    """Adds those of `series` that an entry of their thing lacks, as of the entry's end. For entries of single
    updates, `orders` tells apart the values that share that instant."""
    catalog = source.catalog
    series = series[recipe.keys_of(catalog, series) & VALUE != 0]
    own = Table(series=series, thing=catalog.series.thing[series]).sorted("thing")
    first, last = (np.searchsorted(own.thing, entries.rows.thing, side) for side in ("left", "right"))
    numbers = np.arange(len(entries))
    rows, cell_rows = numbers.repeat(last - first), numbers.repeat(entries.rows.size)
    wanted = Table(row=rows, series=own.series[spread(first, last - first)])
    held = cell_rows * catalog.series_count + entries.cells.series
    wanted = wanted[find(np.sort(held), wanted.row * catalog.series_count + wanted.series) < 0]
    if not len(wanted):
        return entries
    order = np.full(len(wanted), -1) if orders is None else orders[wanted.row]
    found = _as_of(wanted.plus(time=entries.rows.end[wanted.row], order=order), source, current)
    keys = recipe.keys_of(catalog, wanted.series) & (VALUE | BRACKETS)
    added = found.only(*VALUE_COLUMNS).plus(series=wanted.series, keys=keys, row=wanted.row)
    cells = join_cells([entries.cells.plus(row=cell_rows), added[added.kind != ABSENT]])
    cells = cells.sorted("row", "series")
    sizes = np.bincount(vars(cells).pop("row"), minlength=len(entries))
    return Entries(entries.rows.plus(size=sizes), cells)


def _as_of(wanted: Table, source: Source, current: Current | None) -> Table:
    """A property that has been silent since before the window's end needs no search."""
    if current is None:
        return source.as_of(wanted)
    found = current.covering(source.catalog.series_count)[wanted.series]
    unsure = np.flatnonzero((found.top != found.time) | (found.time >= wanted.time))
    found = found.only(*vars(no_samples()))
    if len(unsure):
        found.put(unsure, source.as_of(wanted[unsure]))
    return found


def changed(samples: Table, last: Table) -> Table:
    """The samples whose value differs from the one before it in their series, in the order given. `last` has
    each series' value from before them, and is moved on."""
    if not len(samples):
        return samples
    index = np.argsort(samples.series, kind="stable")
    ranked = samples[index]
    firsts = changes(ranked.series)
    before = Table(**{name: np.roll(getattr(ranked, name), 1) for name in VALUE_COLUMNS})
    before.put(firsts, last[ranked.series[firsts]])
    same = (ranked.kind == before.kind) & (ranked.bits == before.bits)
    texts = same & (ranked.kind == PACKED)
    same[texts] = ranked.packed[texts] == before.packed[texts]
    lasts = ranked[np.roll(firsts, -1)]
    last.only(*VALUE_COLUMNS).put(lasts.series, lasts)
    return samples[np.sort(index[~same])]
