"""The feed of a recipe with windows: it keeps the open windows' cells and timers."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Annotated

import attrs
import numpy as np

from thinghistory.core.aggregates.cells import LARGE, Cells, Groups
from thinghistory.core.columnar.arrays import Array, distinct, endings, find
from thinghistory.core.columnar.table import Bundle, Table
from thinghistory.core.delivery.feed import Feed, FeedState
from thinghistory.core.entries.entries import NO_ENTRIES, Entries, from_cells
from thinghistory.core.entries.unchanged import with_unchanged
from thinghistory.core.history.block import Block, has_long_runs, samples_of
from thinghistory.core.history.current import Current
from thinghistory.core.history.history import SampleHistory
from thinghistory.core.history.losses import Losses
from thinghistory.core.history.view import HistoryView, LateArrivals
from thinghistory.core.time.instants import EARLIEST, LATEST
from thinghistory.core.time.spans import Spans, SpanSet
from thinghistory.core.windows import late
from thinghistory.core.windows.past import final_carry, without_guesses
from thinghistory.core.windows.reducer import merge, reduce, reduce_blocks, reduce_in_order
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


@attrs.define(eq=False, slots=False)
class Carries(Table):
    """For a series: the time of its latest sample, and each carrying aggregate's carry."""

    series: Array
    latest: Annotated[Array, EARLIEST]
    states: Bundle


@attrs.frozen(eq=False)
class WindowState(FeedState):
    timers: Timers
    cells: Cells
    delivered: Spans
    min_orders: MinOrders
    carries: Carries
    foreign: Spans = attrs.Factory(Spans.blank)


@attrs.define(eq=False)
class WindowFeed(Feed):
    timers: Timers = attrs.Factory(Timers.blank)
    delivered: SpanSet = attrs.Factory(SpanSet)  # covers every window that has closed
    foreign: SpanSet = attrs.Factory(SpanSet)  # covers those that closed into a store with other bounds
    _min_orders: MinOrders = attrs.Factory(MinOrders.blank)  # by thing
    _carries: Carries = attrs.Factory(Carries.blank)  # by series
    _cells: list[Cells] = attrs.Factory(list)
    _offloaded: Callable[[], Cells] | None = None  # the cells of a large block, from the helper thread
    _waiting: list[Block] = attrs.Factory(list)  # too few rows a thing to be worth reducing yet
    _load: int = 0  # samples and cells added since the last merge

    def __attrs_post_init__(self) -> None:
        self._carries.states = Bundle(*(each.carry.blank() for each in self.recipe.carrying))

    def min_orders(self) -> Array:
        """Returns the first order that counts, by thing."""
        self._min_orders = self._min_orders.grown(len(self.catalog.thing_names))
        return self._min_orders.order

    def _own(self, view: HistoryView) -> HistoryView:
        min_orders = self.min_orders() if self._min_orders.order.any() else None
        return attrs.evolve(view, min_orders=min_orders, carries=self._carries.states)

    def _absorb(self, blocks: list[Block], now: int, view: HistoryView) -> None:
        all_groups = [Groups.of(block, self.recipe.grid) for block in blocks]
        for groups in () if self.recipe.carrying else all_groups:
            self._reduce_or_keep(groups)
        timers = after_arrivals(self.timers, all_groups, self.delivered, self.recipe, now)
        if self.recipe.carrying and len(corrected := self._absorb_in_order(blocks, timers, view)):
            timers = reopening(
                timers, windows_of(corrected, self.recipe, self.catalog), now + self.recipe.cooldown
            )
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

    def _absorb_in_order(self, blocks: list[Block], timers: Timers, view: HistoryView) -> Cells:
        """Reduces samples for carrying aggregates, and returns the corrections that late ones have caused."""
        samples, recipe = samples_of(blocks).by_series(), self.recipe
        self._carries = carries = self._carries.grown(self.catalog.series_count)
        is_late = samples.time < carries.latest[samples.series]
        latest = carries.latest.copy() if is_late.any() else None
        if len(timely := samples[~is_late]):
            self._add(reduce_in_order(timely, carries.states, recipe, self.catalog))
            lasts = np.flatnonzero(endings(timely.series))
            carries.latest[timely.series[lasts]] = timely.time[lasts]
        if latest is None:
            return Cells.blank()
        arrivals, view = LateArrivals(samples[is_late], int(samples.order.min()), latest), self._own(view)
        self._add(own := reduce_in_order(arrivals.samples, None, recipe, self.catalog))
        for aggregate in recipe.carrying:
            carry = carries.states.get(aggregate.carry)
            if len(series := aggregate.outdated(carry, arrivals.samples)):
                carry.put(series, final_carry(attrs.evolve(view, carries=None), aggregate, recipe, series))
        corrected = late.corrections(arrivals, recipe, view)
        self._add(Cells.concat([corrected, late.uncorrectable(own, arrivals.samples, timers, recipe, view)]))
        return corrected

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
        self.timers, self.deadline = timers, int(timers.deadline.min(initial=LATEST))

    def _among(self, cells: Cells, timers: Timers) -> Array:
        """Marks the cells that belong to these of the feed's timers."""
        if len(timers) == len(self.timers):
            return np.ones(len(cells), bool)
        return timers.find(self.catalog.series.thing[cells.series], cells.start) >= 0

    def due(self, now: int, view: HistoryView, current: Current) -> tuple[Spans, Entries]:
        due = self.timers[self.timers.deadline <= now]
        return Spans.of(due), self.entries_for(due, view, current)

    def entries_for(self, due: Timers, view: HistoryView, current: Current) -> Entries:
        if not len(due):
            return NO_ENTRIES
        self._cells = [held := Cells.concat(self._reduced())]
        recipe, flags = self.recipe, due.flags
        cells = merge([held[self._among(held, due)]], recipe)
        cells = cells[cells.count > 0]
        if (flags & REOPENED).any():
            cells, flags = late.rebuilt(due, cells, self.foreign, recipe, self._own(view))
        if damaged := view.history.losses.damaged:  # open windows outlive eviction, but not damage to the log
            only_damage = HistoryView(SampleHistory(losses=Losses(damaged=damaged)), self.catalog)
            cells = without_guesses(cells, EARLIEST, LATEST, recipe, only_damage) if len(cells) else cells
            flags = np.where(damaged.overlap(due), PARTIAL, flags)
        entries = from_cells(cells, recipe, self.catalog)
        if flags.any():
            entries = entries.flagged(
                flags[due.find(entries.rows.thing, entries.rows.start)] & (REVISED | PARTIAL)
            )
        if recipe.parameters.report_unchanged_properties:
            entries = with_unchanged(
                entries, self.selected_of(distinct(due.thing)), recipe, view, current=current
            )
        return entries

    def closed(self, which: Spans) -> None:
        self.delivered.add(which)
        self._drop(which.find(self.timers.thing, self.timers.start) >= 0)

    def _drop(self, gone: Array) -> None:
        if gone.all():
            self._cells, self._offloaded, self._waiting, self._load = [], None, [], 0
        elif gone.any():
            self._cells = [cells[~self._among(cells, self.timers[gone])] for cells in self._reduced()]
        self._set(self.timers[~gone])

    def _forget(self, things: Array, series: Array) -> None:
        self._drop(find(np.sort(things), self.timers.thing) >= 0)
        self.delivered.remove(things)
        self.foreign.remove(things)
        self.min_orders()[things] = 0
        series = series[series < len(self._carries)]
        self._carries.put(series, self._carries.blank_like(len(series)))

    def resume(self, now: int, skipped: int) -> None:
        """Moves the deadlines after reopening, and leaves every open window one cooldown at least."""
        deadline = np.maximum(self.timers.deadline - skipped, now + self.recipe.cooldown)
        self._set(attrs.evolve(self.timers, deadline=deadline))

    def save(self) -> WindowState:
        self._cells, self._load = [merge(self._reduced(), self.recipe)], 0
        things = np.flatnonzero(self.min_orders())
        series = np.flatnonzero(self.is_selected(np.arange(len(self._carries))))
        carries = attrs.evolve(self._carries[series], series=series)
        min_orders = MinOrders(things, self.min_orders()[things])
        return WindowState(
            self.timers, self._cells[0], self.delivered.spans(), min_orders, carries, self.foreign.spans()
        )

    def agrees(self, seed: WindowState, things: Array) -> bool:
        ours, theirs = self.timers[find(things, self.timers.thing) >= 0], seed.timers
        return (
            np.array_equal(ours.thing, theirs.thing)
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
        if len(saved.timers):
            self._add(saved.cells)
            self._set(Timers.concat([self.timers, saved.timers]).sorted())
