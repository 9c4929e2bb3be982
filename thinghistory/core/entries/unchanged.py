"""`report_unchanged_properties`, which adds values to entries, and `changes_only`, which drops some."""

import attrs
import numpy as np

from thinghistory.core.columnar.arrays import Array, arrange, changes, find, matching
from thinghistory.core.columnar.samples import Samples, Values
from thinghistory.core.columnar.values import ABSENT, PACKED
from thinghistory.core.entries.entries import Entries, Properties
from thinghistory.core.history.current import Current, CurrentSamples
from thinghistory.core.history.view import HistoryView
from thinghistory.core.windows.recipe import SHOWS_VALUE, Recipe


def with_unchanged(
    entries: Entries,
    series: Array,
    recipe: Recipe,
    view: HistoryView,
    *,
    orders: Array | None = None,
    current: Current | None = None,
) -> Entries:
    """Adds those of `series` that an entry of their thing lacks, with their values as of the entry's end.

    For entries of single updates, `orders` tells apart the values that share that instant.
    """
    catalog = view.catalog
    series = series[recipe.forms(catalog, series) & SHOWS_VALUE != 0]
    series = series[arrange(catalog.series.thing[series])]
    positions, rows = matching(catalog.series.thing[series], entries.rows.thing)
    series, own_rows = series[positions], np.arange(len(entries)).repeat(entries.rows.size)
    held = np.sort(own_rows * catalog.series_count + entries.properties.series)
    missing = find(held, rows * catalog.series_count + series) < 0
    if not missing.any():
        return entries
    series, rows = series[missing], rows[missing]
    order = np.full(len(rows), -1) if orders is None else orders[rows]
    if current is None:
        found = view.as_of(series, entries.rows.end[rows], order)
    else:
        found = _as_of(
            series, entries.rows.end[rows], order, view, current.covering(catalog.series_count)[series]
        )
    known = found.kind != ABSENT
    properties = Properties.concat(
        [entries.properties, Properties.plain(found, series, recipe, catalog)[known]]
    )
    rows = np.concatenate([own_rows, rows[known]])
    sized = attrs.evolve(entries.rows, size=np.bincount(rows, minlength=len(entries)))
    return Entries(sized, properties[arrange(rows, properties.series)])


def _as_of(series: Array, time: Array, order: Array, view: HistoryView, current: CurrentSamples) -> Samples:
    """Does `view.as_of`, but takes the `current` row of a series that has been silent since before `time`."""
    found = Samples.of(current).copy()
    if len(unsure := np.flatnonzero((current.top != current.time) | (current.time >= time))):
        found.put(unsure, view.as_of(series[unsure], time[unsure], order[unsure]))
    return found


def values_at(current: CurrentSamples, time: int, view: HistoryView) -> Samples:
    """Returns the last sample up to and at `time` of each series in `current`, where that is known."""
    found = _as_of(current.series, np.full(len(current), time + 1), np.full(len(current), -1), view, current)
    return found[found.kind != ABSENT]


def changed(samples: Samples, last: Samples) -> Samples:
    """Returns the samples whose value differs from the one before it in their series, in the order given.

    `last` has each series' value from before them, and is advanced past them.
    """
    if not len(samples):
        return samples
    index = np.argsort(samples.series, kind="stable")
    ranked = samples[index]
    firsts = changes(ranked.series)
    before = Values.of(ranked).map(lambda column: np.roll(column, 1))
    before.put(firsts, last[ranked.series[firsts]])
    same = (ranked.kind == before.kind) & (ranked.bits == before.bits)
    texts = same & (ranked.kind == PACKED)
    same[texts] = ranked.packed[texts] == before.packed[texts]
    lasts = ranked[np.roll(firsts, -1)]
    Values.of(last).put(lasts.series, lasts)
    return samples[np.sort(index[~same])]
