"""What late values do: which later windows they change, and whole totals for the windows they reopen."""

import attrs
import numpy as np

from thinghistory.core.entries import PARTIAL, REVISED
from thinghistory.core.query import cells_in, clusters
from thinghistory.core.recipe import Recipe
from thinghistory.core.reducer import merge
from thinghistory.core.source import Source
from thinghistory.core.table import Array, Table, distinct, find_pairs, integers
from thinghistory.core.timers import REBUILD, REOPENED, find_timers
from thinghistory.core.times import LATEST


def changed_windows(late: Table, first_order: int, recipe: Recipe, source: Source) -> Table:
    """The windows (thing, start) in which `time_avg` or `increase` differ with and without the samples from
    `first_order` on, among which these are out of order."""
    thing_of, windows = source.catalog.series.thing, [integers("thing", "start")]
    spans = Table(thing=thing_of[late.series], start=late.time, end=late.time + 1)
    for _, start, end in clusters(spans):
        series = distinct(late.series[(late.time >= start) & (late.time < end)])
        end = source.influence(series, end, recipe)
        totals = [
            name
            for name, key in (("area", "time_avg"), ("held", "time_avg"), ("rise", "increase"))
            if key in recipe.aggregates
        ]
        old, new = (
            [cells.only("start", "series", *totals) for cells in cells_in(each, recipe, series, start, end)]
            for each in (attrs.evolve(source, ceiling=first_order), source)
        )
        if old:
            before, after = Table.concat(old), Table.concat(new).sorted("series", "start")
            after = after[find_pairs((after.series, after.start), (before.series, before.start))]
            same = [
                np.isclose(getattr(before, name), getattr(after, name), 1e-13, 0, True) for name in totals
            ]
            differing = before[~np.logical_and.reduce(same)]
            windows.append(Table(thing=thing_of[differing.series], start=differing.start))
    return Table.concat(windows)


def mend_meters(carry: Table, late: Table, recipe: Recipe, source: Source) -> None:
    """Works out anew the state of each meter that these out-of-order samples may have changed."""
    series = distinct(late.series[late.time >= carry.basis[late.series]])
    if "increase" in recipe.aggregates and len(series):
        fresh, things = source.carry(series, LATEST, recipe)[series], source.catalog.series.thing[series]
        sound = ~source.history.may_lack(things, fresh.basis, np.full(len(series), LATEST), series)
        carry.only("reading", "reading_time", "accepted", "passed", "basis").put(series[sound], fresh[sound])


def whole(due: Table, cells: Table, recipe: Recipe, source: Source) -> tuple[Table, Array]:
    """The cells and the entry flags for closing the timers `due`, whose running totals are `cells`. A window
    to rebuild takes its cells from the history; if that may lack some, it keeps those that it has."""
    catalog, rebuild = source.catalog, due.flags & REBUILD != 0

    def rows_of(cells: Table) -> Array:
        return find_timers(due, catalog.series.thing[cells.series], cells.start)

    def counts(cells: Table) -> Array:
        return np.bincount(rows_of(cells), cells.count, len(due))

    rebuilt = [cells[:0]]
    for things, start, end in clusters(due[rebuild]):
        for found in cells_in(source, recipe, recipe.selected(catalog, things.tolist()), start, end):
            rebuilt.append(found[np.append(rebuild, False)[rows_of(found)]])
    lacking = rebuild & source.history.may_lack(due.thing, due.start, due.end)
    fresh = Table.concat(rebuilt)
    fresh = fresh[~lacking[rows_of(fresh)]]
    flags = due.flags | REVISED * (counts(fresh) > counts(cells))
    kept = cells[(lacking | ~rebuild)[rows_of(cells)]]
    unknown = np.where(lacking[rows_of(kept)], np.nan, 0)
    kept = kept.plus(
        **{name: getattr(kept, name) + unknown for name in ("area", "rise") if name in vars(kept)}
    )
    return merge([kept, fresh]), np.where(lacking & (due.flags & REOPENED != 0), PARTIAL, flags)
