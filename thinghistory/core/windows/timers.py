"""When open windows close. A timer is one thing's window: its bounds, its deadline on the recorder's
monotonic clock, the order of its first value, and what its entry will need."""

from collections.abc import Sequence

import numpy as np

from thinghistory.core.columnar.table import Array, Table, changes, edges_of, find_pairs, integers, sizes_of
from thinghistory.core.time.instants import LONGEST
from thinghistory.core.time.spans import Spans
from thinghistory.core.windows.recipe import Recipe
from thinghistory.core.windows.reducer import Groups

REOPENED = 8  # beside its entry's flags: the window may have been delivered, so it is rebuilt from history


def no_timers() -> Table:
    return integers("thing", "start", "end", "deadline", "first_order", "flags")


def find_timers(timers: Table, thing: Array, start: Array) -> Array:
    return find_pairs((timers.thing, timers.start), (thing, start))


def arrivals_of(all_groups: Sequence[Groups]) -> Table:
    """For each window that these rows fall in: its first and last arrival, and the first one's time."""
    arrivals = Table.concat([_arrivals(groups) for groups in all_groups])
    arrivals = arrivals.sorted("thing", "start", "first_order")
    firsts = np.flatnonzero(changes(arrivals.thing, arrivals.start))
    return arrivals[firsts].plus(last_order=np.maximum.reduceat(arrivals.last_order, firsts))


def _arrivals(groups: Groups) -> Table:
    block, rows = groups.block, groups.edges[:-1]
    first, last = groups.total(np.minimum, block.order), groups.total(np.maximum, block.order)
    if (block.order[rows] != first).any():
        rows = np.flatnonzero(block.order == np.repeat(first, sizes_of(groups.edges)))
    thing = block.things[groups.run]
    return Table(thing=thing, start=groups.start, first_order=first, last_order=last, time=block.time[rows])


def started(timers: Table, arrivals: Table, closed: Spans, recipe: Recipe, now: int) -> Table:
    """The timers after these arrivals: new windows have started, and those that are over are cooling down."""
    rows = find_timers(timers, arrivals.thing, arrivals.start)
    if len(new := arrivals[rows < 0]):
        end = recipe.windows.end_of(new.start)
        late = closed.overlap(new.thing, new.start, end)
        deadline = now + recipe.cooldown + np.where(late, 0, np.minimum(end - new.time, LONGEST))
        new = new.only("thing", "start", "first_order").plus(
            end=end, deadline=deadline, flags=REOPENED * late
        )
        timers = Table.concat([timers, new]).sorted("thing", "start")
        rows = find_timers(timers, arrivals.thing, arrivals.start)
    over = _overtaken(timers, rows, arrivals.last_order)
    cooling = np.minimum(timers.deadline, now + recipe.cooldown)
    return timers.plus(deadline=np.where(over, cooling, timers.deadline))


def _overtaken(timers: Table, rows: Array, last_order: Array) -> Array:
    """Marks the windows after whose first value a later window of their thing got one."""
    if len(edges := edges_of(changes(timers.thing))) > len(timers):
        return np.zeros(len(timers), bool)
    base = int(last_order.min()) - 1
    seen = np.zeros(len(timers), np.int64)
    seen[rows] = last_order - base
    floor = np.repeat(np.arange(len(edges) - 1)[::-1] * (int(seen.max()) + 1), sizes_of(edges))
    later = np.roll(np.maximum.accumulate((seen + floor)[::-1])[::-1] - floor, -1)
    later[edges[1:] - 1] = 0
    return np.asarray((later > 0) & (later + base > timers.first_order))


def reopened(timers: Table, windows: Table, recipe: Recipe, now: int) -> Table:
    """Opens those windows (thing, start) that are closed, for a cooldown."""
    windows = windows.sorted("thing", "start")
    closed = find_timers(timers, windows.thing, windows.start) < 0
    new = windows[changes(windows.thing, windows.start) & closed]
    fixed = {"deadline": now + recipe.cooldown, "first_order": 0, "flags": REOPENED}
    new = new.plus(**{name: np.full(len(new), value) for name, value in fixed.items()})
    return Table.concat([timers, new.plus(end=recipe.windows.end_of(new.start))]).sorted("thing", "start")
