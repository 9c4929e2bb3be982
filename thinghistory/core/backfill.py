"""Backfills a registration from the history: its first entries, and its feed's first state."""

from collections.abc import Iterator, Sequence
from itertools import chain

import attrs
import numpy as np

from thinghistory.core.aggregates.cells import Cells
from thinghistory.core.columnar.arrays import Array, endings
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.columnar.values import ABSENT
from thinghistory.core.delivery.feed import FeedState
from thinghistory.core.delivery.update_feed import UpdateState
from thinghistory.core.delivery.window_feed import MinOrders, WindowFeed, WindowState
from thinghistory.core.entries.entries import NO_ENTRIES, Entries, from_samples
from thinghistory.core.entries.query import update_entries, window_entries
from thinghistory.core.entries.unchanged import changed
from thinghistory.core.history.block import samples_of
from thinghistory.core.history.history import SampleHistory
from thinghistory.core.history.view import HistoryView
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.registry import Registration
from thinghistory.core.state import State
from thinghistory.core.time.instants import EARLIEST, LATEST
from thinghistory.core.time.spans import Spans, SpanSet, clusters
from thinghistory.core.windows.carries import Carries
from thinghistory.core.windows.held import can_hold, spans_after, with_held
from thinghistory.core.windows.owed import OwedState
from thinghistory.core.windows.past import cells_in
from thinghistory.core.windows.recipe import SHOWS_VALUE, Recipe
from thinghistory.core.windows.timers import INITIAL, PARTIAL, REVISED, Timers, windows_of


def _bounds(parameters: HistoryParameters) -> object:
    return parameters.sampling_window, parameters.window_offset, parameters.timezone


class Backfill:
    """Iterate over `entries()`, and then take `seed()`. Neither changes the state.

    Once `entries` has been called, the state may move on: the rest works from the history as it was.
    """

    def __init__(
        self, state: State, patterns: Sequence[str], parameters: HistoryParameters, now: int, wall: int
    ) -> None:
        self._state, self._catalog, self._parameters = state, state.catalog, parameters
        self._now, self._wall = now, wall
        self._recipe, self._things = Recipe(parameters), state.existing(patterns)
        self._series = self._selected(self._things)
        self._current = state.current.of(self._series)
        self._history, self._next_order = state.history, state.next_order
        present = state.view(now, wall).present
        self._present = present.snapshot() if self._recipe.holds else present
        self._min_orders = np.zeros(len(state.catalog.thing_names), np.int64)
        self._walls = np.full(len(self._min_orders), wall)  # the time by each thing's own clock
        self._delivered, self._foreign = SpanSet(), Spans.blank()
        # Windows that count as delivered though they never were, so that a late value does not pass for all.
        self._skipped: list[Spans] = []
        self._last = Samples.blank()  # for `changes_only`
        self._open: list[Cells] = []
        self._owed: list[Spans] = []
        self._held_from = np.full(len(self._min_orders), LATEST)  # by thing: where its owed windows may start

    def _selected(self, things: Array) -> Array:
        return self._recipe.selected(self._catalog, things.tolist())

    @property
    def _view(self) -> HistoryView:
        min_orders = self._min_orders if self._min_orders.any() else None
        return HistoryView(self._history, self._catalog, self._present, min_orders)

    def entries(self, replaced: Registration | None) -> Iterator[Entries]:
        new_things, first = self._things, list[Entries]()
        if replaced:
            before = self._state.existing(replaced.things)
            new_things = np.setdiff1d(self._things, before)
            first += self._take_over(replaced, before)
        series = self._selected(new_things)
        if self._parameters.report_initial_values:
            first.append(self._initial(series))
        if self._parameters.ignore_existing_history:
            self._min_orders[new_things] = self._next_order
        elif len(series):
            self._skipped.append(self._history.losses.evicted.spans(new_things))
            past = self._past_windows if self._parameters.sampling_window else self._past_updates
            return chain(first, past(series))
        return iter(first)

    def _initial(self, series: Array) -> Entries:
        samples = self._state.current.of(series[self._recipe.forms(self._catalog, series) & SHOWS_VALUE != 0])
        things = self._catalog.series.thing[samples.series]
        samples = attrs.evolve(samples, order=things, time=np.full(len(samples), self._wall))
        return from_samples(samples.by_arrival(), self._recipe, self._catalog).flagged(INITIAL)

    def _past_updates(self, series: Array) -> Iterator[Entries]:
        view, changes_only = self._view, self._parameters.changes_only
        last = Samples.blank(int(series[-1]) + 1 if changes_only else 0)
        for part in view.history.parts:
            samples = samples_of(view.blocks_in(part, series), by_arrival=True)
            if len(samples := changed(samples, last) if changes_only else samples):
                yield update_entries(samples, lambda _: series, self._recipe, view)
        if changes_only:
            self._last = attrs.evolve(last[series], series=series)

    def _past_windows(self, series: Array) -> Iterator[Entries]:
        view, recipe = self._view, self._recipe
        tables = cells_in(view, recipe, series, EARLIEST, LATEST)
        if recipe.holds:
            end = int(recipe.grid.start_of(np.array([self._wall - recipe.cooldown]))[0])
            self._held_from[self._catalog.series.thing[series]] = end
            tables = with_held(tables, series, EARLIEST, np.full(len(self._walls), end), recipe, view)
        for cells in tables:
            past = recipe.grid.end_of(cells.start) <= self._wall - recipe.cooldown
            self._open.append(cells[~past])
            if past.any():
                closed = window_entries(cells[past], series, recipe, view)
                self._delivered.add(closed.rows)
                yield closed

    def _take_over(self, old: Registration, before: Array) -> Iterator[Entries]:
        """Continues the old registration's open windows, and yields the entries of those that must close."""
        feed, kept, parameters = old.feed, np.intersect1d(before, self._things), self._parameters
        if not isinstance(feed, WindowFeed):
            self._min_orders[kept] = self._next_order  # each update so far has been delivered
            if parameters.maintain_history_store:  # the store may have windows from before the updates
                self._foreign = Spans.for_things(kept, EARLIEST, self._wall + 1)
                self._delivered.add(self._foreign)
            return
        self._min_orders[kept] = feed.min_orders()[kept]
        self._delivered.add(feed.delivered.spans(kept))
        timers = feed.timers[np.isin(feed.timers.thing, before)]
        stays = np.isin(timers.thing, self._catalog.series.thing[self._selected(kept)])
        stays &= (
            bool(parameters.sampling_window) & ~self._history.may_lack(timers) & ~feed.foreign.overlap(timers)
        )
        # A store keeps the windows that it has, so windows with other bounds must not repeat their values.
        rebounded = parameters.maintain_history_store and _bounds(parameters) != _bounds(old.parameters)
        if rebounded:
            clashes = ~stays | self._delivered.overlap(self._whole_windows(timers))
            stays &= ~np.isin(timers.thing, timers.thing[clashes])
        yield feed.entries_for(timers[~stays], self._state.view(self._now, self._wall), self._state.current)
        self._delivered.add(timers[~stays & np.isin(timers.thing, kept)])
        if self._recipe.holds and parameters.sampling_window:
            self._held_from[kept] = self._delivered.last_end(kept)
            owed = Spans.concat([(saved := feed.owed.save()).over, saved.coming])
            self._owed.append(owed[np.isin(owed.thing, kept)])
        self._foreign = (self._delivered if rebounded else feed.foreign).spans(kept)
        if parameters.sampling_window:
            newest = timers[endings(timers.thing) & np.isin(timers.thing, kept)]
            self._walls[newest.thing] = newest.end - (newest.deadline - feed.recipe.cooldown - self._now)
            series = self._selected(kept)
            added = self._latest_windows(series[~feed.is_selected(series)])
            if len(spans := Spans.concat([timers[stays], added])):
                self._reopen(self._whole_windows(spans))

    def _latest_windows(self, series: Array) -> Spans:
        """Returns each thing's latest window of these newly selected series, unless it has been delivered.

        Their earlier windows count as delivered, so that a late value brings all of one.
        """
        samples = self._state.current.of(series)
        spans = self._whole_windows(
            Spans(self._catalog.series.thing[samples.series], samples.top, samples.top + 1)
        )
        spans = spans.sorted()
        spans = spans[endings(spans.thing)]
        closed = self._delivered.overlap(spans)
        until = np.where(closed, spans.end, spans.start)
        self._skipped.append(Spans(spans.thing, np.full(len(spans), EARLIEST), until))
        return spans[~closed]

    def _whole_windows(self, spans: Spans) -> Spans:
        grid = self._recipe.grid
        return Spans(spans.thing, grid.start_of(spans.start), grid.end_of(grid.start_of(spans.end - 1)))

    def _reopen(self, spans: Spans) -> None:
        wanted, thing_of = SpanSet().plus(spans), self._catalog.series.thing
        for things, start, end in clusters(spans):
            for cells in cells_in(self._view, self._recipe, self._selected(things), start, end):
                self._open.append(
                    cells[wanted.overlap(Spans(thing_of[cells.series], cells.start, cells.start + 1))]
                )

    def seed(self) -> FeedState:
        if not len(self._things):
            return FeedState()
        if not self._parameters.sampling_window:
            unseen = ~np.isin(self._current.series, self._last.series) & self._parameters.changes_only
            return UpdateState(Samples.blank(), Samples.concat([self._last, self._current[unseen]]))
        cells, min_orders = Cells.concat(self._open), MinOrders(self._things, self._min_orders[self._things])
        delivered = Spans.concat([*self._skipped, self._delivered.spans(self._things)])
        timers = self._timers(cells) if len(cells) else Timers.blank()
        carries = self._carries()
        owed = self._first_owed(carries.last, cells, timers) if self._recipe.holds else OwedState()
        return WindowState(timers, cells, delivered, min_orders, carries, self._foreign, owed)

    def _first_owed(self, last: Samples, cells: Cells, timers: Timers) -> OwedState:
        """Owes the windows that values hold through after the delivered ones. `last` is by series."""
        grid, things = self._recipe.grid, self._catalog.series.thing
        start, found = self._held_from[things[last.series]], [Samples.of(cells), last[last.kind != ABSENT]]
        if len(rows := np.flatnonzero((last.time >= start) & (start > EARLIEST))):
            earlier = self._view.as_of(last.series[rows], start[rows], np.full(len(rows), -1))
            found.append(earlier[earlier.kind != ABSENT])
        samples = Samples.concat(found).by_series()
        spans = spans_after(samples, self._recipe, things)[can_hold(samples)]
        spans.start = np.maximum(spans.start, self._held_from[spans.thing])
        spans = Spans.concat([spans, *self._owed])
        spans.start = grid.start_of(spans.start)
        return OwedState.on_time(spans.minus(timers), self._wall - self._now)

    def _timers(self, cells: Cells) -> Timers:
        """Gives each open window the time that is left by its thing's clock, but no more than its length."""
        windows = windows_of(cells, self._recipe, self._catalog)
        wall = self._walls[windows.thing]
        left = np.minimum(np.maximum(windows.end, wall) - wall, windows.end - windows.start)
        flags = np.where(self._history.may_lack(windows), PARTIAL, REVISED * self._delivered.overlap(windows))
        deadline = self._now + left + self._recipe.cooldown
        return Timers(windows.thing, windows.start, windows.end, deadline, np.full(len(windows), -1), flags)

    def _carries(self) -> Carries:
        if not self._recipe.in_order:
            return Carries.blank()
        series = self._series[self._min_orders[self._catalog.series.thing[self._series]] < self._next_order]
        return Carries.from_history(self._view, self._recipe, series)

    def caught_up(self, seed: FeedState, things: Array, now: int, wall: int) -> tuple[Entries, FeedState]:
        """Runs what has been recorded since the start through a feed, as if the registration had been there.

        Returns the entries that closed, and the seed for the `things` that exist by `now`.
        """
        state = self._state
        if state.next_order == self._next_order and np.array_equal(things, self._things):
            return NO_ENTRIES, seed
        feed, series = state.registry.new_feed(0, self._parameters), self._selected(things)
        feed.new_series += np.union1d(series, self._series).tolist()
        feed.restore(seed)
        feed.leave(np.setdiff1d(self._things, things), np.setdiff1d(self._series, series))
        view = state.view(now, wall)
        since = attrs.evolve(view, min_orders=np.full(len(state.catalog.thing_names), self._next_order))
        parts, seen = state.history.parts, set(self._history.parts)
        for count, part in enumerate(parts, 1):
            if part not in seen:
                then = SampleHistory(parts[:count], (), state.history.losses)
                feed.absorb(since.blocks_in(part, series), attrs.evolve(view, history=then))
        if feed.deadline > now:
            return NO_ENTRIES, feed.save()
        which, closed = feed.due(now, view, state.current)
        feed.closed(which, closed.rows, view.present)
        return closed, feed.save()
