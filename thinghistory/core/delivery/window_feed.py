"""The feed of a recipe with windows: open windows' running totals and timers."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import attrs
import numpy as np

from thinghistory.core import damage
from thinghistory.core.aggregates.cells import empty_cells, merge, no_cells, upgraded
from thinghistory.core.aggregates.increase import flows_of, no_carry, no_flows
from thinghistory.core.columnar.table import Array, Table, distinct, find
from thinghistory.core.delivery.feed import Feed, Saved
from thinghistory.core.entries.entries import NO_ENTRIES, PARTIAL, REVISED, Entries, from_cells
from thinghistory.core.entries.query import reduce_blocks, reduce_samples
from thinghistory.core.entries.unchanged import with_unchanged
from thinghistory.core.history.block import Block, has_long_runs, samples_of
from thinghistory.core.history.current import Current
from thinghistory.core.history.view import Source, Stragglers
from thinghistory.core.time.instants import LATEST
from thinghistory.core.time.spans import Spans, no_spans
from thinghistory.core.windows import late
from thinghistory.core.windows.reducer import LARGE, Groups, reduce
from thinghistory.core.windows.timers import REOPENED, arrivals_of, find_timers, no_timers, reopened, started

_MOST_WAITING = 500_000  # samples not reduced yet
_ALIKE = 300_000_000  # nanoseconds; a timer starts at the fold after its first value, so none is more exact
_MOST_OPEN = 100_000  # windows; past that, those that are over do not wait for their cooldown


def _no_floors(count: int) -> Table:
    return Table(order=np.zeros(count, np.int64))


@attrs.define(eq=False)
class WindowFeed(Feed):
    timers: Table = attrs.Factory(no_timers)  # sorted by thing and start
    delivered: Spans = attrs.Factory(Spans)  # covers every window that has closed
    foreign: Spans = attrs.Factory(Spans)  # covers those that closed into a store with other bounds
    _floors: Table = attrs.Factory(lambda: _no_floors(0))  # by thing: the first order that counts
    _carry: Table = attrs.Factory(lambda: no_carry(0))
    _cells: list[Table] = attrs.Factory(list)
    _started: Callable[[], Table] | None = None  # the cells of a large block, being worked out aside
    _waiting: list[Block] = attrs.Factory(list)  # too few rows a thing to be worth reducing yet
    _load: int = 0  # samples and cells added since the last merge

    def floors_of(self, things: Array) -> Array:
        self._floors = self._floors.grown(len(self.catalog.thing_names), _no_floors)
        return np.asarray(self._floors.order[things])

    def _own(self, source: Source) -> Source:
        things = np.arange(len(self.catalog.thing_names))
        floors = self.floors_of(things) if self._floors.order.any() else None
        return attrs.evolve(source, floors=floors, meters=self._carry)

    def _absorb(self, blocks: list[Block], now: int, source: Source) -> None:
        all_groups = [Groups.of(block, self.recipe.windows) for block in blocks]
        for groups in () if self.recipe.carries else all_groups:
            self._reduce_or_keep(groups)
        timers = started(self.timers, arrivals_of(all_groups), self.delivered, self.recipe, now)
        if self.recipe.carries:
            timers = self._absorb_in_order(blocks, timers, now, source)
        if self._load > _MOST_WAITING + 100 * min(len(timers), 10_000):
            self._compact()
        if len(timers) > _MOST_OPEN:
            followed = timers.thing == np.roll(timers.thing, -1)
            over = followed & (timers.deadline <= now + self.recipe.cooldown)
            timers = timers.plus(deadline=np.where(over, now, timers.deadline))
        self._set(timers)

    def _reduce_or_keep(self, groups: Groups) -> None:
        if groups.block.bits.size >= LARGE:
            self._finish(then=self.aside(partial(reduce, groups, self.recipe)))
            self._load += len(groups.run) * len(groups.block.bits)
        elif has_long_runs(groups.block):
            self._add(reduce(groups, self.recipe))
        else:
            self._waiting.append(groups.block)
            self._load += groups.block.bits.size + 500

    def _absorb_in_order(self, blocks: list[Block], timers: Table, now: int, source: Source) -> Table:
        """A sample that is not its series' latest gets no share. The totals are corrected for it instead."""
        samples, recipe = samples_of(blocks).sorted("series", "time", "order"), self.recipe
        self._carry = carry = self._carry.grown(self.catalog.series_count, no_carry)
        is_late = samples.time < carry.time[samples.series]
        horizons = carry.time.copy() if is_late.any() else None
        if len(timely := samples[~is_late]):
            self._add(reduce_samples(timely, flows_of(timely, carry, recipe), recipe, self.catalog))
        if horizons is None:
            return timers
        stragglers = samples[is_late]
        self._add(own := reduce_samples(stragglers, no_flows(len(stragglers), recipe), recipe, self.catalog))
        late.mend_meters(carry, stragglers, recipe, attrs.evolve(self._own(source), meters=None))
        source, totals = self._own(source), [name for name in ("area", "held", "rise") if name in vars(own)]
        without = attrs.evolve(source, hidden=Stragglers(int(samples.order.min()), horizons))
        changed = late.corrections(stragglers, totals, recipe, without, source)
        unknown = late.beyond_repair(stragglers, timers, source)
        nans = {name: np.full(len(unknown), np.nan) for name in totals if name != "held"}
        self._add(Table.concat([empty_cells(own, changed), empty_cells(own, unknown.plus(**nans))]))
        windows = Table(thing=self.catalog.series.thing[changed.series], start=changed.start)
        return reopened(timers, windows, recipe, now)

    def _add(self, cells: Table) -> None:
        self._cells.append(cells)
        self._load += len(cells) + 5000

    def _finish(self, then: Callable[[], Table] | None = None) -> None:
        if self._started:
            self._cells.append(self._started())
        self._started = then

    def _reduced(self) -> list[Table]:
        self._finish()
        self._cells, self._waiting = self._cells + reduce_blocks(self._waiting, self.recipe), []
        return self._cells

    def _compact(self) -> None:
        """Merges the cells from the start of the earliest window that two of their tables may share."""
        tables = [cells for cells in self._reduced() if len(cells)]
        spans = sorted((int(cells.start.min()), int(cells.start.max())) for cells in tables)
        since = next((later[0] for earlier, later in pairwise(spans) if later[0] <= earlier[1]), LATEST)
        self._cells = [older for cells in tables if len(older := cells[cells.start < since])]
        tables = [Table.concat([no_cells(), *(cells[cells.start >= since] for cells in tables)])]
        self._cells.append(merge(tables))
        if len(self._cells) > 64:
            self._cells = [merge(self._cells)]
        self._load = 0

    def _set(self, timers: Table) -> None:
        self.timers, self.deadline = timers, int(timers.deadline.min(initial=LATEST))

    def _among(self, cells: Table, timers: Table) -> Array:
        if len(timers) == len(self.timers):
            return np.ones(len(cells), bool)
        return find_timers(timers, self.catalog.series.thing[cells.series], cells.start) >= 0

    def closing(self, now: int, source: Source, current: Current) -> tuple[Table, Entries]:
        due = self.timers[self.timers.deadline <= now]
        return due.only("thing", "start", "end"), self.entries_for(due, source, current)

    def entries_for(self, due: Table, source: Source, current: Current) -> Entries:
        if not len(due):
            return NO_ENTRIES
        self._cells = [held := Table.concat([no_cells(), *self._reduced()])]
        cells, flags = merge([held[self._among(held, due)]]), due.flags
        cells = cells[cells.count > 0]
        if (flags & REOPENED).any():
            cells, flags = late.whole(due, cells, self.foreign, self.recipe, self._own(source))
        cells, flags = damage.admitted(due, cells, flags, self.recipe, source)
        entries = from_cells(cells, self.recipe, self.catalog)
        if flags.any():
            rows = find_timers(due, entries.rows.thing, entries.rows.start)
            entries = entries.flagged(flags[rows] & (REVISED | PARTIAL))
        if self.recipe.parameters.report_unchanged_properties:
            series = self.selected_of(distinct(due.thing))
            entries = with_unchanged(entries, series, self.recipe, source, current=current)
        return entries

    def closed(self, keys: Table) -> None:
        self.delivered.add(keys)
        self._drop(find_timers(keys, self.timers.thing, self.timers.start) >= 0)

    def _drop(self, gone: Array) -> None:
        if gone.all():
            self._cells, self._started, self._waiting, self._load = [], None, [], 0
        elif gone.any():
            self._cells = [cells[~self._among(cells, self.timers[gone])] for cells in self._reduced()]
        self._set(self.timers[~gone])

    def _forget(self, things: Array, series: Array) -> None:
        self._drop(find(np.sort(things), self.timers.thing) >= 0)
        self.delivered.remove(things)
        self.foreign.remove(things)
        self._floors.order[things[things < len(self._floors)]] = 0
        series = series[series < len(self._carry)]
        self._carry.put(series, no_carry(len(series)))

    def resume(self, now: int, skipped: int) -> None:
        """After reopening, every open window has one cooldown at least."""
        deadline = np.maximum(self.timers.deadline - skipped, now + self.recipe.cooldown)
        self._set(self.timers.plus(deadline=deadline))

    def save(self) -> Saved:
        self._cells, self._load = [merge([no_cells(), *self._reduced()])], 0
        things = np.arange(len(self.catalog.thing_names))
        return {
            "timers": self.timers,
            "cells": self._cells[0],
            "delivered": self.delivered.of(things),
            "foreign": self.foreign.of(things),
            "floors": Table(thing=things, order=self.floors_of(things))[self.floors_of(things) > 0],
            "carry": self._own_rows(self._carry),
        }

    def agrees(self, seed: Saved, things: Array) -> bool:
        ours, theirs = self.timers[find(things, self.timers.thing) >= 0], seed["timers"]
        return (
            all(np.array_equal(getattr(ours, name), getattr(theirs, name)) for name in ("thing", "start"))
            and not (ours.flags.any() or theirs.flags.any() or self.floors_of(things).any())
            and not (seed["floors"].order.any() or len(self.foreign.of(things)))
            and bool((abs(ours.deadline - theirs.deadline) < _ALIKE).all())
        )

    def restore(self, saved: Saved) -> None:
        floors, carry = saved["floors"], saved["carry"]
        self.floors_of(floors.thing)
        self._floors.put(floors.thing, floors)
        self._carry = self._carry.grown(int(carry.series.max(initial=-1)) + 1, no_carry)
        self._carry.put(carry.series, carry)
        self.delivered.add(saved["delivered"])
        self.foreign.add(saved.get("foreign", no_spans()))
        if len(saved["timers"]):
            self._add(upgraded(saved["cells"]))
            self._set(Table.concat([self.timers, saved["timers"]]).sorted("thing", "start"))
