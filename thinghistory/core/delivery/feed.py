"""A feed computes the entries of one recipe, for all the registrations that share it.

Closing has two steps. `closing` works the entries out and changes nothing, so that they can be written to
the log first; `closed` then lets go of them, and is all that a replay of the log needs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar.table import Array, Table, find
from thinghistory.core.columnar.values import no_samples
from thinghistory.core.entries.entries import Entries
from thinghistory.core.entries.query import update_entries
from thinghistory.core.entries.unchanged import changed
from thinghistory.core.history.block import Block, samples_of
from thinghistory.core.history.current import Current
from thinghistory.core.history.view import Source
from thinghistory.core.time.instants import LATEST
from thinghistory.core.windows.recipe import Recipe

Saved = dict[str, Any]
Aside = Callable[
    [Callable[[], Table]], Callable[[], Table]
]  # may start a job; calling its result finishes it


def _unselected(count: int) -> Table:
    return Table(selected=np.zeros(count, bool))


@attrs.define(eq=False)
class Feed(ABC):
    id: int
    recipe: Recipe
    persistent: bool
    catalog: Catalog
    aside: Aside
    tokens: set[str] = attrs.Factory(set)
    audience: dict[int, list[str]] = attrs.Factory(dict)  # the tokens that get each thing
    deadline: int = LATEST  # when there is next something to close
    newcomers: list[int] = attrs.Factory(list)  # its things' series that it has not looked at yet
    _series: Table = attrs.Factory(lambda: _unselected(1))

    def is_selected(self, series: Array) -> Array:
        if self.newcomers:
            new, self.newcomers = np.array(self.newcomers), []
            self._series = self._series.grown(int(new.max()) + 2, _unselected)
            self._series.selected[new] = self.recipe.keys_of(self.catalog, new) != 0
        return np.asarray(self._series.selected.take(series, mode="clip"))

    def selected_of(self, things: Array) -> Array:
        series = self.catalog.series_of(things.tolist())
        return series[self.is_selected(series)]

    def _own_rows(self, by_series: Table) -> Table:
        """A copy of the selected series' rows, with their ids."""
        series = np.flatnonzero(self.is_selected(np.arange(len(by_series))))
        return by_series[series].plus(series=series)

    def absorb(self, blocks: Sequence[Block], now: int, source: Source) -> None:
        """`source` already holds the blocks."""
        if own := [part for block in blocks for part in block.pick(self.is_selected(block.series))]:
            self._absorb(own, now, source)

    def leave(self, things: Array, series: Array) -> None:
        """Forgets those things, whose series those are."""
        series = series[self.is_selected(series)]
        self._series.selected[series] = False
        self._forget(things, series)

    @abstractmethod
    def _absorb(self, blocks: list[Block], now: int, source: Source) -> None: ...

    @abstractmethod
    def _forget(self, things: Array, series: Array) -> None: ...

    @abstractmethod
    def closing(self, now: int, source: Source, current: Current) -> tuple[Table, Entries]:
        """What is due at `now`: its keys, for `closed`, and its entries."""

    @abstractmethod
    def closed(self, keys: Table) -> None: ...

    @abstractmethod
    def save(self) -> Saved:
        """The state, in values that later changes leave alone."""

    @abstractmethod
    def agrees(self, seed: Saved, things: Array) -> bool:
        """Whether it has the state for these things that a new registration would start from."""

    @abstractmethod
    def restore(self, saved: Saved) -> None:
        """Adds the state of things that the feed has none for: from `save`, or a new registration's."""


@attrs.define(eq=False)
class UpdateFeed(Feed):
    """With no window: every update is an entry, due at once."""

    _pending: Table = attrs.Factory(no_samples)
    _last: Table = attrs.Factory(no_samples)  # by series, for `changes_only`

    def _absorb(self, blocks: list[Block], now: int, source: Source) -> None:
        samples = samples_of(blocks, by_arrival=True)
        if self.recipe.parameters.changes_only:
            self._last = self._last.grown(self.catalog.series_count, no_samples)
            samples = changed(samples, self._last)
        self._keep(Table.concat([self._pending, samples]))

    def _keep(self, pending: Table) -> None:
        self._pending, self.deadline = pending, 0 if len(pending) else LATEST

    def _forget(self, things: Array, series: Array) -> None:
        self._keep(self._pending[find(series, self._pending.series) < 0])
        series = series[series < len(self._last)]
        self._last.put(series, no_samples(len(series)))

    def closing(self, now: int, source: Source, current: Current) -> tuple[Table, Entries]:
        samples = self._pending
        entries = update_entries(samples, self.selected_of, self.recipe, source, current)
        return Table(first=samples.order[:1], last=samples.order[-1:]), entries

    def closed(self, keys: Table) -> None:
        self._keep(self._pending[(self._pending.order < keys.first) | (self._pending.order > keys.last)])

    def save(self) -> Saved:
        return {"pending": self._pending, "last": self._own_rows(self._last)}

    def agrees(self, seed: Saved, things: Array) -> bool:
        return not (self.recipe.parameters.changes_only or len(self._pending))

    def restore(self, saved: Saved) -> None:
        last = saved["last"]
        self._last = self._last.grown(int(last.series.max(initial=-1)) + 1, no_samples)
        self._last.put(last.series, last)
        self._keep(Table.concat([self._pending, saved["pending"]]))
