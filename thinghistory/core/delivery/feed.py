"""A feed computes the entries of one recipe, for all the registrations that share it.

Closing has two steps. `due` computes the entries and changes nothing, so that they can be logged first.
`closed` then drops their state, and is all that a replay of the log needs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import attrs
import numpy as np

from thinghistory.core.aggregates.cells import Cells
from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar.arrays import Array
from thinghistory.core.columnar.table import Table
from thinghistory.core.entries.entries import Entries
from thinghistory.core.history.block import Block
from thinghistory.core.history.current import Current
from thinghistory.core.history.present import Present
from thinghistory.core.history.view import HistoryView
from thinghistory.core.time.instants import LATEST
from thinghistory.core.time.spans import Spans
from thinghistory.core.windows.recipe import Recipe

# May start a job on a helper thread. Calling the result waits for the job, and returns its cells.
type Offload = Callable[[Callable[[], Cells]], Callable[[], Cells]]


@attrs.frozen(eq=False)
class FeedState:
    """A feed's state for some things, from a checkpoint or a backfill. This base class is the empty state."""


@attrs.define(eq=False, slots=False)
class _Selection(Table):
    selected: Annotated[Array, False]


@attrs.define(eq=False)
class Feed(ABC):
    id: int
    recipe: Recipe
    persistent: bool
    catalog: Catalog
    offload: Offload
    tokens: set[str] = attrs.Factory(set)
    audience: dict[int, list[str]] = attrs.Factory(dict)  # the tokens that get each thing
    deadline: int = LATEST  # when there is next something to close
    new_series: list[int] = attrs.Factory(list)  # of its things; not yet matched with the recipe
    _series: _Selection = attrs.Factory(lambda: _Selection.blank(1))

    def is_selected(self, series: Array) -> Array:
        if self.new_series:
            new, self.new_series = np.array(self.new_series), []
            self._series = self._series.grown(int(new.max()) + 2)
            self._series.selected[new] = self.recipe.selects(self.catalog, new)
        return np.asarray(self._series.selected.take(series, mode="clip"))

    def selected_of(self, things: Array) -> Array:
        series = self.catalog.series_of(things.tolist())
        return series[self.is_selected(series)]

    def absorb(self, blocks: Sequence[Block], view: HistoryView) -> None:
        """Takes in new samples, which `view` already holds."""
        if own := [part for block in blocks for part in block.pick(self.is_selected(block.series))]:
            self._absorb(own, view)

    def is_due(self, until: int, present: Present) -> bool:
        """Returns whether there is something to close by `until`; at `LATEST`, whether anything is open."""
        return self.deadline <= min(until, LATEST - 1)

    def leave(self, things: Array, series: Array) -> None:
        """Drops the state of those things and their series."""
        series = series[self.is_selected(series)]
        self._series.selected[series] = False
        self._forget(things, series)

    @abstractmethod
    def _absorb(self, blocks: list[Block], view: HistoryView) -> None: ...

    @abstractmethod
    def _forget(self, things: Array, series: Array) -> None: ...

    @abstractmethod
    def due(self, until: int, view: HistoryView, current: Current) -> tuple[Table, Entries]:
        """Returns which windows or updates are due by `until`, for `closed`, and their entries.

        If very many are, it returns the earliest.
        """

    @abstractmethod
    def closed(self, which: Any, entries: Spans, present: Present) -> None: ...

    @abstractmethod
    def save(self) -> FeedState:
        """Returns a snapshot of the state."""

    @abstractmethod
    def agrees(self, seed: Any, things: Array) -> bool:
        """Returns whether its state for these things equals a new registration's `seed`."""

    @abstractmethod
    def restore(self, saved: FeedState) -> None:
        """Adds the state of things that the feed has none for."""
