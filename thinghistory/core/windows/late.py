"""What late values do: whole totals for the windows that they reopen, and corrections to `time_avg` and
`increase`, whose shares were worked out without them."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from thinghistory.core.aggregates.cells import merge
from thinghistory.core.aggregates.increase import METER_STATE
from thinghistory.core.columnar import values
from thinghistory.core.columnar.table import Array, Table, changes, distinct, find, find_pairs, spread
from thinghistory.core.entries.entries import PARTIAL, REVISED
from thinghistory.core.entries.query import cells_in, clusters
from thinghistory.core.history.view import Source
from thinghistory.core.time.instants import LATEST
from thinghistory.core.time.spans import Spans
from thinghistory.core.windows.recipe import Recipe
from thinghistory.core.windows.timers import REOPENED, find_timers


def whole(due: Table, cells: Table, foreign: Spans, recipe: Recipe, source: Source) -> tuple[Table, Array]:
    """The cells and the entry flags for closing the timers `due`, whose running totals are `cells`.
    A reopened window is rebuilt from the history; if that may lack samples, it is partial instead.
    So is one that overlaps the `foreign` windows, which had other bounds."""
    catalog, reopened = source.catalog, due.flags & REOPENED != 0

    def rows_of(cells: Table) -> Array:
        return find_timers(due, catalog.series.thing[cells.series], cells.start)

    def counts(cells: Table) -> Array:
        return np.bincount(rows_of(cells), cells.count, len(due))

    rebuilt = [cells[:0]]
    for things, start, end in clusters(due[reopened]):
        for found in cells_in(source, recipe, recipe.selected(catalog, things.tolist()), start, end):
            rebuilt.append(found[np.append(reopened, False)[rows_of(found)]])
    evicted = reopened & source.history.may_lack(due.thing, due.start, due.end)
    lacking = evicted | reopened & foreign.overlap(due.thing, due.start, due.end)
    fresh = Table.concat(rebuilt)
    fresh = fresh[~lacking[rows_of(fresh)]]
    flags = np.where(lacking, PARTIAL, due.flags | REVISED * (counts(fresh) > counts(cells)))
    kept = cells[(lacking | ~reopened)[rows_of(cells)]]
    for name, unknown in (("area", lacking), ("rise", evicted)):
        if name in vars(kept):
            kept = kept.plus(**{name: np.where(unknown[rows_of(kept)], np.nan, getattr(kept, name))})
    return merge([kept, fresh]), flags


def mend_meters(carry: Table, late: Table, recipe: Recipe, source: Source) -> None:
    """Works out anew the state of each meter that these out-of-order samples may have changed."""
    number, state = values.numbers(late.kind, late.bits), carry[late.series]
    idle = np.isnan(number) | (number == state.reading) & (late.time >= state.changed)
    series = distinct(late.series[~idle & (late.time >= state.basis)])
    if "increase" in recipe.aggregates and len(series):
        carry.only(*METER_STATE).put(series, source.final_carry(series, recipe))


def corrections(late: Table, totals: Sequence[str], recipe: Recipe, without: Source, source: Source) -> Table:
    """By series and window, how much those totals differ with and without the late samples; NaN where that
    would need samples which are gone."""
    series, found = distinct(late.series), []
    if (meters := without.meters) is not None:  # they are mended: a late sample may be why one stands still
        changed = meters.changed.copy()
        changed[late.series[late.time <= changed[late.series]]] = LATEST
        without = attrs.evolve(without, meters=meters.plus(changed=changed))
    for start, end in _ranges(late, series, recipe, source):
        old, new = (
            [cells.only("series", "start", *totals) for cells in cells_in(each, recipe, series, start, end)]
            for each in (without, source)
        )
        after = Table.concat(new).sorted("series", "start").copy()
        for before in old:
            rows = find_pairs((after.series, after.start), (before.series, before.start))
            for name in totals:
                was, now = getattr(before, name), getattr(after, name)[rows]
                getattr(after, name)[rows] = np.where(np.isclose(now, was, 1e-14, 0), 0, now - was)
        found.append(after[np.logical_or.reduce([getattr(after, name) != 0 for name in totals])])
    return Table.concat(found)


def _ranges(late: Table, series: Array, recipe: Recipe, source: Source) -> Iterator[tuple[int, int]]:
    """Ranges of time, apart from each other, outside which the late samples change nothing."""
    reach = None
    for _, start, end in clusters(Table(thing=late.series * 0, start=late.time, end=late.time + 1)):
        start, end = start if reach is None else max(start, reach), source.influence(series, end, recipe)
        if start < end and len(source.history.extents(series, start, end)):
            yield start, (reach := end)


def beyond_repair(late: Table, timers: Table, source: Source) -> Table:
    """The open windows (series, start) that may hold evicted samples which follow a late one."""
    late, relics = late[changes(late.series)], source.history.relics
    late = late.plus(relic=np.append(relics.time, late.time.min() - 1)[find(relics.series, late.series)])
    late = late[late.relic > late.time]
    things = source.catalog.series.thing[late.series]
    first, last = (np.searchsorted(timers.thing, things, side) for side in ("left", "right"))
    late, windows = late[np.repeat(np.arange(len(late)), last - first)], timers[spread(first, last - first)]
    return Table(series=late.series, start=windows.start)[
        (windows.end > late.time) & (windows.start <= late.relic)
    ]
