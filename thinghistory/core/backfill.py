"""How a registration starts: its first entries, and the open windows that it takes over."""

from collections.abc import Iterator
from itertools import chain

import attrs
import numpy as np

from thinghistory.core.aggregates.cells import no_cells
from thinghistory.core.aggregates.increase import no_carry
from thinghistory.core.columnar.table import Array, Table, changes, endings
from thinghistory.core.columnar.values import no_samples
from thinghistory.core.delivery.feed import Saved
from thinghistory.core.delivery.window_feed import WindowFeed
from thinghistory.core.entries import entries
from thinghistory.core.entries.entries import INITIAL, NO_ENTRIES, PARTIAL, REVISED, Entries
from thinghistory.core.entries.query import cells_in, clusters, update_entries, window_entries
from thinghistory.core.entries.unchanged import changed
from thinghistory.core.history.block import samples_of
from thinghistory.core.history.history import History
from thinghistory.core.history.view import Source
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.registry import Registration
from thinghistory.core.state import State
from thinghistory.core.time.instants import EARLIEST, LATEST
from thinghistory.core.time.spans import Spans, no_spans
from thinghistory.core.windows.recipe import VALUE, Recipe
from thinghistory.core.windows.timers import no_timers


def _grid(parameters: HistoryParameters) -> object:
    return parameters.sampling_window, parameters.window_offset, parameters.timezone


@attrs.define(eq=False)
class Seeding:
    """Iterate over `entries()`, and then take `seed()`. Neither changes the state.

    Once `entries` has been called, the state may move on: the rest works from the history as it was.
    """

    state: State
    things: Array  # those that exist
    parameters: HistoryParameters
    replaced: Registration | None
    now: int
    wall: int
    _recipe: Recipe = attrs.field(init=False)
    _series: Array = attrs.field(init=False)
    _current: Table = attrs.field(init=False)
    _history: History = attrs.field(init=False)
    _next_order: int = attrs.field(init=False)
    _floors: Array = attrs.field(init=False)
    _delivered: Spans = attrs.Factory(Spans)
    _foreign: Table = attrs.Factory(no_spans)
    _walls: Array = attrs.field(init=False)  # the time by each thing's own clock
    _earlier: Table = attrs.Factory(no_spans)
    _last: Table = attrs.Factory(no_samples)
    _open: list[Table] = attrs.Factory(list)

    def __attrs_post_init__(self) -> None:
        self._recipe = Recipe.of(self.parameters)
        self._series = self._selected(self.things)
        self._current = self.state.current.of(self._series)
        self._history, self._next_order = self.state.history, self.state.next_order
        self._floors = np.zeros(len(self.state.catalog.thing_names), np.int64)
        self._walls = np.full(len(self._floors), self.wall)

    def _selected(self, things: Array) -> Array:
        return self._recipe.selected(self.state.catalog, things.tolist())

    @property
    def _source(self) -> Source:
        return Source(self._history, self.state.catalog, self._floors if self._floors.any() else None)

    def entries(self) -> Iterator[Entries]:
        newcomers, first = self.things, list[Entries]()
        if self.replaced:
            before = self.state.existing(self.replaced.things)
            newcomers = np.setdiff1d(self.things, before)
            first += self._handover(self.replaced, before)
        series = self._selected(newcomers)
        if self.parameters.report_initial_values:
            first.append(self._initial(series))
        if self.parameters.ignore_existing_history:
            self._floors[newcomers] = self.state.next_order
        elif len(series):
            past = self._past_windows if self.parameters.sampling_window else self._past_updates
            return chain(first, past(series))
        return iter(first)

    def _initial(self, series: Array) -> Entries:
        catalog = self.state.catalog
        samples = self.state.current.of(series[self._recipe.keys_of(catalog, series) & VALUE != 0])
        samples = samples.plus(
            order=catalog.series.thing[samples.series], time=np.full(len(samples), self.wall)
        )
        return entries.from_samples(samples.sorted("order", "series"), self._recipe, catalog).flagged(INITIAL)

    def _past_updates(self, series: Array) -> Iterator[Entries]:
        source, changes_only = self._source, self.parameters.changes_only
        last = no_samples(int(series[-1]) + 1 if changes_only else 0)
        for part in source.history.parts:
            samples = samples_of(source.blocks_in(part, series), by_arrival=True)
            if len(samples := changed(samples, last) if changes_only else samples):
                yield update_entries(samples, lambda _: series, self._recipe, source)
        if changes_only:
            self._last = last[series].plus(series=series)

    def _past_windows(self, series: Array) -> Iterator[Entries]:
        source, recipe = self._source, self._recipe
        for cells in cells_in(source, recipe, series, EARLIEST, LATEST):
            past = recipe.windows.end_of(cells.start) <= self.wall - recipe.cooldown
            self._open.append(cells[~past])
            if past.any():
                closed = window_entries(cells[past], series, recipe, source)
                self._delivered.add(closed.rows)
                yield closed

    def _handover(self, old: Registration, before: Array) -> Iterator[Entries]:
        """Open windows go on under the new parameters. Those that cannot, close under the old ones."""
        feed, kept = old.feed, np.intersect1d(before, self.things)
        if not isinstance(feed, WindowFeed):
            if len(kept):  # each update so far has been delivered
                self._floors[kept] = self.state.next_order
            if self.parameters.maintain_history_store:  # the store may have windows from before the updates
                self._foreign = Table(
                    thing=kept, start=np.full(len(kept), EARLIEST), end=self._walls[kept] + 1
                )
                self._delivered.add(self._foreign)
            return
        self._floors[kept] = feed.floors_of(kept)
        self._delivered.add(feed.delivered.of(kept))
        timers = feed.timers[np.isin(feed.timers.thing, before)]
        stays = np.isin(timers.thing, self.state.catalog.series.thing[self._selected(kept)])
        stays &= bool(self.parameters.sampling_window)
        stays &= ~self.state.history.may_lack(timers.thing, timers.start, timers.end)
        stays &= ~feed.foreign.overlap(timers.thing, timers.start, timers.end)
        # A store keeps the windows that it has, so windows with other bounds must not repeat their values.
        apart = self.parameters.maintain_history_store and _grid(self.parameters) != _grid(old.parameters)
        if apart:
            spans = self._covering(timers)
            clashes = ~stays | self._delivered.overlap(spans.thing, spans.start, spans.end)
            stays &= ~np.isin(timers.thing, timers.thing[clashes])
        yield feed.entries_for(timers[~stays], self.state.source, self.state.current)
        self._delivered.add(timers[~stays & np.isin(timers.thing, kept)])
        self._foreign = (self._delivered if apart else feed.foreign).of(kept)
        if self.parameters.sampling_window:
            newest = timers[endings(timers.thing) & np.isin(timers.thing, kept)]
            self._walls[newest.thing] = newest.end - (newest.deadline - feed.recipe.cooldown - self.now)
            series = self._selected(kept)
            spans = Table.concat(
                [timers[stays].only("thing", "start", "end"), self._added(series[~feed.is_selected(series)])]
            )
            if len(spans):
                self._reopen(spans)

    def _added(self, series: Array) -> Table:
        """For properties that were not selected before, each thing's latest window opens, unless it has been
        delivered. Their earlier windows count as closed, so that a late value brings all of one."""
        samples, windows = self.state.current.of(series), self._recipe.windows
        spans = Table(
            thing=self.state.catalog.series.thing[samples.series], start=windows.start_of(samples.top)
        )
        spans = spans.sorted("thing", "start")
        spans = spans[endings(spans.thing)]
        spans = spans.plus(end=windows.end_of(spans.start))
        closed = self._delivered.overlap(spans.thing, spans.start, spans.end)
        self._earlier = spans.plus(
            start=np.full(len(spans), EARLIEST), end=np.where(closed, spans.end, spans.start)
        )
        return spans[~closed]

    def _covering(self, spans: Table) -> Table:
        """The spans, widened to whole windows."""
        windows = self._recipe.windows
        return spans.plus(
            start=windows.start_of(spans.start), end=windows.end_of(windows.start_of(spans.end - 1))
        )

    def _reopen(self, timers: Table) -> None:
        spans, thing_of = self._covering(timers), self.state.catalog.series.thing
        (wanted := Spans()).add(spans)
        for things, start, end in clusters(spans):
            for cells in cells_in(self._source, self._recipe, self._selected(things), start, end):
                self._open.append(cells[wanted.overlap(thing_of[cells.series], cells.start, cells.start + 1)])

    def seed(self) -> Saved:
        if not len(self.things):
            return {}
        series = self._series
        if not self.parameters.sampling_window:
            unseen = ~np.isin(self._current.series, self._last.series) & self.parameters.changes_only
            current = self._current[unseen].only(*vars(self._last))
            return {"pending": no_samples(), "last": Table.concat([self._last, current])}
        cells, carry = Table.concat([no_cells(), *self._open]), no_carry(0).plus(series=series[:0])
        if self._recipe.carries:
            known = series[self._floors[self.state.catalog.series.thing[series]] < self._next_order]
            carry = self._source.final_carry(known, self._recipe).plus(series=known)
        return {
            "timers": self._timers(cells) if len(cells) else no_timers(),
            "cells": cells,
            "delivered": Table.concat([self._earlier, self._delivered.of(self.things)]),
            "foreign": self._foreign,
            "floors": Table(thing=self.things, order=self._floors[self.things]),
            "carry": carry,
        }

    def caught_up(self, seed: Saved, things: Array, now: int) -> tuple[Entries, Saved]:
        """Further entries, and the seed for the `things` that exist by `now`. What has been recorded since
        the start goes through a feed, as if the registration had been there for it."""
        state = self.state
        if state.next_order == self._next_order and np.array_equal(things, self.things):
            return NO_ENTRIES, seed
        feed, series = state.registry.new_feed(0, self.parameters), self._selected(things)
        feed.newcomers += np.union1d(series, self._series).tolist()
        if seed:
            feed.restore(seed)
        feed.leave(np.setdiff1d(self.things, things), np.setdiff1d(self._series, series))
        since = attrs.evolve(state.source, floors=np.full(len(state.catalog.thing_names), self._next_order))
        parts, seen = state.history.parts, set(self._history.parts)
        for count, part in enumerate(parts, 1):
            if part not in seen:
                then = attrs.evolve(state.history, stored=parts[:count], recent=())
                feed.absorb(since.blocks_in(part, series), now, Source(then, state.catalog))
        if feed.deadline > now:
            return NO_ENTRIES, feed.save()
        keys, closed = feed.closing(now, state.source, state.current)
        feed.closed(keys)
        return closed, feed.save()

    def _timers(self, cells: Table) -> Table:
        """A window has the time left that its thing's clock gives it, but no more than its length."""
        keys = Table(thing=self.state.catalog.series.thing[cells.series], start=cells.start)
        keys = keys.sorted("thing", "start")
        keys = keys[changes(keys.thing, keys.start)]
        end = self._recipe.windows.end_of(keys.start)
        wall = self._walls[keys.thing]
        left = np.minimum(np.maximum(end, wall) - wall, end - keys.start)
        lacking = self._history.may_lack(keys.thing, keys.start, end)
        flags = np.where(lacking, PARTIAL, REVISED * self._delivered.overlap(keys.thing, keys.start, end))
        deadline = self.now + left + self._recipe.cooldown
        return keys.plus(end=end, deadline=deadline, first_order=np.full(len(keys), -1), flags=flags)
