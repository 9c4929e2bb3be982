"""The feed of a recipe with no window: every update is an entry, due at once."""

import attrs
import numpy as np

from thinghistory.core.columnar.arrays import Array, find
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.columnar.table import Table
from thinghistory.core.delivery.feed import Feed, FeedState
from thinghistory.core.entries.entries import Entries
from thinghistory.core.entries.query import update_entries
from thinghistory.core.entries.unchanged import changed
from thinghistory.core.history.block import Block, samples_of
from thinghistory.core.history.current import Current
from thinghistory.core.history.present import Present
from thinghistory.core.history.view import HistoryView
from thinghistory.core.time.instants import LATEST
from thinghistory.core.time.spans import Spans


@attrs.frozen(eq=False)
class UpdateState(FeedState):
    pending: Samples
    last: Samples


@attrs.define(eq=False, slots=False)
class OrderRange(Table):
    """One row, with the orders of the first and the last update that were closed."""

    first: Array
    last: Array


@attrs.define(eq=False)
class UpdateFeed(Feed):
    _pending: Samples = attrs.Factory(Samples.blank)
    _last: Samples = attrs.Factory(Samples.blank)  # by series, for `changes_only`

    def _absorb(self, blocks: list[Block], view: HistoryView) -> None:
        samples = samples_of(blocks, by_arrival=True)
        if self.recipe.parameters.changes_only:
            self._last = self._last.grown(self.catalog.series_count)
            samples = changed(samples, self._last)
        self._keep(Samples.concat([self._pending, samples]))

    def _keep(self, pending: Samples) -> None:
        self._pending, self.deadline = pending, 0 if len(pending) else LATEST

    def _forget(self, things: Array, series: Array) -> None:
        self._keep(self._pending[find(series, self._pending.series) < 0])
        series = series[series < len(self._last)]
        self._last.put(series, Samples.blank(len(series)))

    def due(self, until: int, view: HistoryView, current: Current) -> tuple[OrderRange, Entries]:
        entries = update_entries(self._pending, self.selected_of, self.recipe, view, current)
        return OrderRange(self._pending.order[:1], self._pending.order[-1:]), entries

    def closed(self, which: OrderRange, entries: Spans, present: Present) -> None:
        self._keep(self._pending[(self._pending.order < which.first) | (self._pending.order > which.last)])

    def save(self) -> UpdateState:
        series = np.flatnonzero(self.is_selected(np.arange(len(self._last))))
        return UpdateState(self._pending, attrs.evolve(self._last[series], series=series))

    def agrees(self, seed: UpdateState, things: Array) -> bool:
        return not (self.recipe.parameters.changes_only or len(self._pending))

    def restore(self, saved: FeedState) -> None:
        if isinstance(saved, UpdateState):
            self._last = self._last.grown(int(saved.last.series.max(initial=-1)) + 1)
            self._last.put(saved.last.series, saved.last)
            self._keep(Samples.concat([self._pending, saved.pending]))
