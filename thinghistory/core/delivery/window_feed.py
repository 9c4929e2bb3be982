"""The feed of a recipe with windows: it keeps the open windows' cells and timers."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import attrs
import numpy as np

from thinghistory.core.aggregates.cells import LARGE, Cells, Groups
from thinghistory.core.columnar.arrays import Array, distinct, find
from thinghistory.core.columnar.table import Table
from thinghistory.core.delivery.feed import Feed, FeedState
from thinghistory.core.entries.entries import NO_ENTRIES, Entries, from_cells, with_empty
from thinghistory.core.entries.unchanged import with_unchanged
from thinghistory.core.history.block import Block, has_long_runs, samples_by_series
from thinghistory.core.history.current import Current
from thinghistory.core.history.present import Present
from thinghistory.core.history.view import HistoryView
from thinghistory.core.time.instants import EARLIEST, LATEST, LIMIT
from thinghistory.core.time.spans import Spans, SpanSet
from thinghistory.core.windows import held, late
from thinghistory.core.windows.carries import Carries, Taken
from thinghistory.core.windows.owed import Owed, OwedState
from thinghistory.core.windows.past import without_guesses
from thinghistory.core.windows.reducer import merge, reduce, reduce_blocks
from thinghistory.core.windows.timers import (
    PARTIAL,
    REOPENED,
    REVISED,
    Timers,
    after_arrivals,
    reopening,
    windows_of,
)

_MOST_WAITING = 500_000  # samples not reduced yet
_ALIKE = 300_000_000  # nanoseconds; a timer starts at the fold after its first value, so none is more exact
_MOST_OPEN = 100_000  # windows; past that, those that are over do not wait for their cooldown


@attrs.define(eq=False, slots=False)
class MinOrders(Table):
    """For `ignore_existing_history`: the first order that counts for a thing."""

    thing: Array
    order: Array


@attrs.frozen(eq=False)
class WindowState(FeedState):
    timers: Timers
    cells: Cells
    delivered: Spans
    min_orders: MinOrders
    carries: Carries
    foreign: Spans = attrs.Factory(Spans.blank)
    owed: OwedState | None = None  # None from a release in which no value held


@attrs.define(eq=False)
class WindowFeed(Feed):
    timers: Timers = attrs.Factory(Timers.blank)
    delivered: SpanSet = attrs.Factory(SpanSet)  # covers every window that has closed
    foreign: SpanSet = attrs.Factory(SpanSet)  # covers those that closed into a store with other bounds
    _min_orders: MinOrders = attrs.Factory(MinOrders.blank)  # by thing
    _carries: Carries = attrs.Factory(Carries.blank)  # by series
    owed: Owed = attrs.field(init=False)
    _cells: list[Cells] = attrs.Factory(list)
    _offloaded: Callable[[], Cells] | None = None  # the cells of a large block, from the helper thread
    _waiting: list[Block] = attrs.Factory(list)  # too few rows a thing to be worth reducing yet
    _load: int = 0  # samples and cells added since the last merge

    def __attrs_post_init__(self) -> None:
        self._carries, self.owed = Carries.empty(self.recipe), Owed(self.recipe)

    def min_orders(self) -> Array:
        """Returns the first order that counts, by thing."""
        self._min_orders = self._min_orders.grown(len(self.catalog.thing_names))
        return self._min_orders.order

    def _own(self, view: HistoryView) -> HistoryView:
        min_orders = self.min_orders() if self._min_orders.order.any() else None
        return attrs.evolve(view, min_orders=min_orders)

    def _absorb(self, blocks: list[Block], view: HistoryView) -> None:
        all_groups, now = [Groups.of(block, self.recipe.grid) for block in blocks], view.present.now
        for groups in () if self.recipe.in_order else all_groups:
            self._reduce_or_keep(groups)
        timers = after_arrivals(self.timers, all_groups, self.delivered, self.recipe, now)
        if self.recipe.in_order:
            timers = self._absorb_in_order(blocks, timers, view)
        if self._load > _MOST_WAITING + 100 * min(len(timers), 10_000):
            self._merge_overlapping()
        if len(timers) > _MOST_OPEN:
            followed = timers.thing == np.roll(timers.thing, -1)
            over = followed & (timers.deadline <= now + self.recipe.cooldown)
            timers = attrs.evolve(timers, deadline=np.where(over, now, timers.deadline))
        self._set(timers)

    def _reduce_or_keep(self, groups: Groups) -> None:
        if groups.block.bits.size >= LARGE:
            self._collect(then=self.offload(partial(reduce, groups, self.recipe)))
            self._load += len(groups.run) * len(groups.block.bits)
        elif has_long_runs(groups.block):
            self._add(reduce(groups, self.recipe))
        else:
            self._waiting.append(groups.block)
            self._load += groups.block.bits.size + 500

    def _absorb_in_order(self, blocks: list[Block], timers: Timers, view: HistoryView) -> Timers:
        """Reduces samples that need the ones before them. Returns the timers, with any that they reopen."""
        recipe, self._carries = self.recipe, self._carries.grown(self.catalog.series_count)
        taken = self._carries.take(samples_by_series(blocks), timers, recipe, self._own(view))
        self._add(Cells.concat([*taken.cells, amendments := Cells.concat(taken.amendments)]))
        if len(amendments):
            amended = windows_of(amendments, recipe, self.catalog)
            timers = reopening(timers, amended, view.present.now + recipe.cooldown)
        if recipe.holds:
            self._owe(blocks, taken, timers, view.present)
        return timers

    def _owe(self, blocks: list[Block], taken: Taken, timers: Timers, present: Present) -> None:
        emptied = Spans.concat(taken.emptied)  # only those that were delivered need another entry
        emptied = attrs.evolve(emptied, end=np.minimum(emptied.end, self.delivered.last_end(emptied.thing)))
        things = np.concatenate([block.things for block in blocks])
        times = np.concatenate([block.time[block.edges[1:] - 1] for block in blocks])
        self.owed.arrived(things, times, Spans.concat([*taken.held, emptied]), timers, present)

    def _add(self, cells: Cells) -> None:
        self._cells.append(cells)
        self._load += len(cells) + 5000

    def _collect(self, then: Callable[[], Cells] | None = None) -> None:
        """Waits for the helper thread's cells, and notes its next job."""
        if self._offloaded:
            self._cells.append(self._offloaded())
        self._offloaded = then

    def _reduced(self) -> list[Cells]:
        self._collect()
        self._cells, self._waiting = self._cells + reduce_blocks(self._waiting, self.recipe), []
        return self._cells

    def _merge_overlapping(self) -> None:
        """Merges the cells from the start of the earliest window that two of their tables may share."""
        tables = [cells for cells in self._reduced() if len(cells)]
        spans = sorted((int(cells.start.min()), int(cells.start.max())) for cells in tables)
        since = next((later[0] for earlier, later in pairwise(spans) if later[0] <= earlier[1]), LATEST)
        self._cells = [older for cells in tables if len(older := cells[cells.start < since])]
        # Assigning to `tables` frees the old ones before the merge takes memory.
        tables = [Cells.concat([cells[cells.start >= since] for cells in tables])]
        self._cells.append(merge(tables, self.recipe))
        if len(self._cells) > 64:
            self._cells = [merge(self._cells, self.recipe)]
        self._load = 0

    def _set(self, timers: Timers) -> None:
        self.timers, self.deadline = timers, int(timers.deadline.min(initial=self.owed.deadline()))

    def _among(self, cells: Cells, timers: Timers) -> Array:
        """Marks the cells that belong to these timers."""
        if len(timers) == len(self.timers) and not self.recipe.holds:  # they are all of the feed's
            return np.ones(len(cells), bool)
        return timers.find(self.catalog.series.thing[cells.series], cells.start) >= 0

    def is_due(self, until: int, present: Present) -> bool:
        if until < LATEST:
            return super().is_due(until, present)
        return bool(len(self.timers) or (self.owed and len(self.owed.due(until, present))))

    def due(self, until: int, view: HistoryView, current: Current) -> tuple[Spans, Entries]:
        due = self.timers[self.timers.deadline <= until]
        if self.owed and len(spans := self.owed.due(until, view.present)):
            sizes = np.array([len(self.catalog.properties[thing]) for thing in spans.thing.tolist()])
            rows, start, end = held.first_windows(spans, self.recipe.grid, sizes)
            windows = Spans(spans.thing[rows], start, self.recipe.grid.end_of(start))
            flags, zeros = REOPENED * self.delivered.overlap(windows), np.zeros(len(rows), np.int64)
            due = due[due.start < end] if end < spans.end.max() else due
            owed = Timers(windows.thing, start, windows.end, zeros, zeros, flags)
            due = Timers.concat([due, owed]).sorted()
        return Spans.of(due), self.entries_for(due, view, current)

    def entries_for(self, due: Timers, view: HistoryView, current: Current) -> Entries:
        if not len(due):
            return NO_ENTRIES
        self._cells = [opened := Cells.concat(self._reduced())]
        recipe, flags, own = self.recipe, due.flags, self._own(view)
        cells = merge([opened[self._among(opened, due)]], recipe)
        cells = cells[cells.count > 0]
        if (flags & REOPENED).any():
            cells, flags = late.rebuilt(due, cells, self.foreign, recipe, own)
        if damaged := view.history.losses.damaged:
            cells = (
                without_guesses(cells, EARLIEST, LATEST, recipe, own.only_damage()) if len(cells) else cells
            )
            flags = np.where(damaged.overlap(due), PARTIAL, flags)
        if recipe.holds:
            whole, self._carries = due[flags & PARTIAL == 0], self._carries.grown(self.catalog.series_count)
            series, closed = self.selected_of(distinct(whole.thing)), self._carries.closed
            cells = Cells.concat([cells, held.held_in(whole, cells, series, closed, opened, recipe, own)])
        entries = from_cells(cells, recipe, own)
        if recipe.parameters.report_unchanged_properties:
            entries = with_unchanged(
                entries, self.selected_of(distinct(due.thing)), recipe, view, current=current
            )
        if flags.any():
            entries = with_empty(entries, due[flags & REVISED != 0]) if recipe.holds else entries
            rows = due.find(entries.rows.thing, entries.rows.start)
            entries = entries.flagged(flags[rows] & (REVISED | PARTIAL))
        return entries

    def closed(self, which: Spans, entries: Spans, present: Present) -> None:
        gone = which.find(self.timers.thing, self.timers.start) >= 0
        if self.recipe.holds:
            timed = self.timers[gone]
            self._carries.close([cells[self._among(cells, timed)] for cells in self._reduced()])
            self.owed.closed(which, present)
            which = Spans.concat([timed, entries])  # an owed window may have had no value in force
        self.delivered.add(which)
        self._drop(gone)

    def _drop(self, gone: Array) -> None:
        if gone.all():
            self._cells, self._offloaded, self._waiting, self._load = [], None, [], 0
        elif gone.any():
            self._cells = [cells[~self._among(cells, self.timers[gone])] for cells in self._reduced()]
        self._set(self.timers[~gone])

    def _forget(self, things: Array, series: Array) -> None:
        self.owed.forget(things)
        self._drop(find(np.sort(things), self.timers.thing) >= 0)
        self.delivered.remove(things)
        self.foreign.remove(things)
        self.min_orders()[things] = 0
        series = series[series < len(self._carries)]
        self._carries.put(series, self._carries.blank_like(len(series)))

    def resume(self, now: int, wall: int, skipped: int) -> None:
        """Moves the deadlines after reopening, and leaves every open window one cooldown at least."""
        self.owed.resume(now, wall, skipped)
        deadline = np.maximum(self.timers.deadline - skipped, now + self.recipe.cooldown)
        self._set(attrs.evolve(self.timers, deadline=deadline))

    def save(self) -> WindowState:
        self._cells, self._load = [merge(self._reduced(), self.recipe)], 0
        things = np.flatnonzero(self.min_orders())
        series = np.flatnonzero(self.is_selected(np.arange(len(self._carries))))
        carries = attrs.evolve(self._carries[series], series=series)
        min_orders = MinOrders(things, self.min_orders()[things])
        delivered, foreign = self.delivered.spans(), self.foreign.spans()
        return WindowState(
            self.timers, self._cells[0], delivered, min_orders, carries, foreign, self.owed.save()
        )

    def agrees(self, seed: WindowState, things: Array) -> bool:
        ours, theirs = self.timers[find(things, self.timers.thing) >= 0], seed.timers
        return (
            not self.recipe.holds
            and np.array_equal(ours.thing, theirs.thing)
            and np.array_equal(ours.start, theirs.start)
            and not (ours.flags.any() or theirs.flags.any() or self.min_orders()[things].any())
            and not (seed.min_orders.order.any() or len(self.foreign.spans(things)))
            and bool((abs(ours.deadline - theirs.deadline) < _ALIKE).all())
        )

    def restore(self, saved: FeedState) -> None:
        if not isinstance(saved, WindowState):
            return
        self.min_orders()[saved.min_orders.thing] = saved.min_orders.order
        if len(saved.carries):
            self._carries = self._carries.grown(int(saved.carries.series.max()) + 1)
            self._carries.put(saved.carries.series, saved.carries)
        self.delivered.add(saved.delivered)
        self.foreign.add(saved.foreign)
        if self.recipe.holds:
            self.owed.restore(saved.owed or self._first_owed(saved))
        if len(saved.timers):
            self._add(saved.cells)
        self._set(Timers.concat([self.timers, saved.timers]).sorted() if len(saved.timers) else self.timers)

    def _first_owed(self, saved: WindowState) -> OwedState:
        """Lets the last values in an earlier release's state hold. `resume` then sets the clocks."""
        last = saved.carries.last[held.can_hold(saved.carries.last)]
        spans = held.spans_after(last, self.recipe, self.catalog.series.thing)
        return OwedState.on_time(spans.minus(Spans.concat([saved.timers, saved.delivered])), LIMIT // 2)
