"""Timers: when each open window of a thing closes."""

from collections.abc import Sequence

import attrs
import numpy as np

from thinghistory.core.aggregates.cells import Cells, Groups
from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar.arrays import Array, arrange, changes, edges_of, sizes_of
from thinghistory.core.columnar.table import Table
from thinghistory.core.time.instants import LONGEST
from thinghistory.core.time.spans import Spans, SpanSet
from thinghistory.core.windows.recipe import Recipe

INITIAL, REVISED, PARTIAL = 1, 2, 4  # an entry's flags
REOPENED = 8  # a timer's further flag: the window may have been delivered, so it is rebuilt from the history


@attrs.define(eq=False, slots=False)
class Timers(Spans):
    """Open windows, sorted by thing and start."""

    deadline: Array  # on the recorder's monotonic clock
    first_order: Array  # of the window's first update
    flags: Array


@attrs.define(eq=False, slots=False)
class _Arrivals(Table):
    """For windows that got updates: the first and the last one's order, and the first one's time."""

    thing: Array
    start: Array
    first_order: Array
    last_order: Array
    time: Array


def _arrivals_in(groups: Groups) -> _Arrivals:
    block, rows = groups.block, groups.edges[:-1]
    first, last = groups.total(np.minimum, block.order), groups.total(np.maximum, block.order)
    if (block.order[rows] != first).any():
        rows = np.flatnonzero(block.order == np.repeat(first, sizes_of(groups.edges)))
    return _Arrivals(block.things[groups.run], groups.start, first, last, block.time[rows])


def after_arrivals(
    timers: Timers, all_groups: Sequence[Groups], closed: SpanSet, recipe: Recipe, now: int
) -> Timers:
    """Starts the timers of these rows' new windows, and the cooldown of the windows that they end."""
    arrivals = _Arrivals.concat([_arrivals_in(groups) for groups in all_groups])
    arrivals = arrivals[arrange(arrivals.thing, arrivals.start, arrivals.first_order)]
    firsts = np.flatnonzero(changes(arrivals.thing, arrivals.start))
    last_order, arrivals = np.maximum.reduceat(arrivals.last_order, firsts), arrivals[firsts]
    rows = timers.find(arrivals.thing, arrivals.start)
    if len(new := arrivals[rows < 0]):
        end = recipe.grid.end_of(new.start)
        late = closed.overlap(Spans(new.thing, new.start, end))
        deadline = now + recipe.cooldown + np.where(late, 0, np.minimum(end - new.time, LONGEST))
        started = Timers(new.thing, new.start, end, deadline, new.first_order, REOPENED * late)
        timers = Timers.concat([timers, started]).sorted()
        rows = timers.find(arrivals.thing, arrivals.start)
    cooling = np.minimum(timers.deadline, now + recipe.cooldown)
    return attrs.evolve(
        timers, deadline=np.where(_overtaken(timers, rows, last_order), cooling, timers.deadline)
    )


def _overtaken(timers: Timers, rows: Array, last_order: Array) -> Array:
    """Marks the windows that are over because a later window of their thing has since had an update."""
    if len(edges := edges_of(changes(timers.thing))) > len(timers):
        return np.zeros(len(timers), bool)
    base = int(last_order.min()) - 1
    seen = np.zeros(len(timers), np.int64)
    seen[rows] = last_order - base
    floor = np.repeat(np.arange(len(edges) - 1)[::-1] * (int(seen.max()) + 1), sizes_of(edges))
    later = np.roll(np.maximum.accumulate((seen + floor)[::-1])[::-1] - floor, -1)
    later[edges[1:] - 1] = 0
    return np.asarray((later > 0) & (later + base > timers.first_order))


def windows_of(cells: Cells, recipe: Recipe, catalog: Catalog) -> Spans:
    """Returns the windows that these cells are in, sorted."""
    thing = catalog.series.thing[cells.series]
    windows = Spans(thing, cells.start, cells.start).sorted()
    windows = windows[changes(windows.thing, windows.start)]
    return attrs.evolve(windows, end=recipe.grid.end_of(windows.start))


def reopening(timers: Timers, windows: Spans, deadline: int) -> Timers:
    """Adds timers for those of the windows that are closed."""
    new = windows[timers.find(windows.thing, windows.start) < 0]
    fixed = (np.full(len(new), value) for value in (deadline, 0, REOPENED))
    return Timers.concat([timers, Timers(new.thing, new.start, new.end, *fixed)]).sorted()
