"""The base class of aggregates: each reduces samples to totals, merges totals, and finishes them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from thinghistory.core.aggregates.cells import Cells, Groups, Repeats
from thinghistory.core.aggregates.readings import Readings
from thinghistory.core.columnar.arrays import Array
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.columnar.table import Bundle, Table
from thinghistory.core.history.view import HistoryView
from thinghistory.core.time.grids import Grid
from thinghistory.core.time.instants import LATEST, LIMIT

# Numbers past this, such as a device's DBL_MAX for "no reading", are summed apart and scaled down, so that
# their mean does not overflow.
HUGE = 1e280


class Totals(Table):
    """What an aggregate keeps for each cell, or carries for each series. A blank row changes no merge.

    For totals of varying size, declare an object column whose items msgpack can hold.
    """

    # Each column's name in checkpoints, which must be unique and never change.
    STORED_AS: ClassVar[dict[str, str]]


@attrs.frozen
class Rules:
    """The parameters that aggregates depend on. The durations are nanoseconds, and 0 for no limit."""

    grid: Grid
    max_hold: int
    most_windows: int  # the length of all the windows that one value may hold for
    meter: str
    percents: tuple[float, ...]  # of the percentiles

    def hold_end(self, times: Array) -> Array:
        """Returns when values of those times stop holding, if no other follows."""
        end = _later(times, self.max_hold)
        if self.most_windows:
            end = np.minimum(end, _later(self.grid.start_of(np.maximum(times, -LIMIT)), self.most_windows))
        return end


def _later(times: Array, limit: int) -> Array:
    return np.asarray(np.minimum(times, LATEST - limit) + limit) if limit else np.full(len(times), LATEST)


@attrs.frozen(eq=False)
class Amendments:
    """What later readings have changed in the contributions of the earlier ones at `series` and `time`."""

    series: Array
    time: Array
    change: Totals


class Reduction:
    """One block while it is reduced. Its matrices are [column, row], and its totals [column, group].

    For carrying aggregates the block has one column, whose rows are the `readings`.
    """

    def __init__(self, groups: Groups, rules: Rules, readings: Readings | None = None) -> None:
        self.groups, self.rules, self.readings = groups, rules, readings
        self.totals = Bundle()  # of the aggregates that have been reduced so far
        numbers = groups.block.numbers()
        self.low, self.high = groups.total(np.minimum, numbers), groups.total(np.maximum, numbers)
        self.ordinary = bool(self.low.min() > -HUGE and self.high.max() < HUGE)  # only numbers, none huge
        self.numbers = numbers if self.ordinary else np.where(np.isfinite(numbers), numbers, np.nan)


@attrs.frozen(eq=False)
class Context:
    """What the aggregates need, beside the cells, to finish one table of them."""

    rules: Rules
    view: HistoryView
    _results: dict[object, Any] = attrs.Factory(dict)

    def shared[R](self, compute: Callable[[Cells, Context], R], cells: Cells) -> R:
        """Returns what `compute` gives for the cells. It runs once, however many aggregates ask."""
        if compute not in self._results:
            self._results[compute] = compute(cells, self)
        result: R = self._results[compute]
        return result

    def held_until(self, samples: Samples) -> Array:
        """Returns until when the samples hold at present, if no other follows."""
        things = self.view.catalog.series.thing[samples.series]
        return np.asarray(
            np.minimum(self.rules.hold_end(samples.time), self.view.present.horizon(things, samples.time))
        )


class Aggregate[T: Totals](ABC):
    """Aggregates with the same `totals` class share them. Each may also read its cells' `Statistics`."""

    name: str  # in `compute`
    suffix: str  # of its keys
    totals: type[T]
    holds = False  # whether a window that only has a value from before it gets an entry
    by_state = False  # whether it has a key for each state, whose name follows the suffix

    def named(self, name: str) -> Self | None:
        """Returns the aggregate if `name` is its own. One that has a parameter parses it here."""
        return self if name == self.name else None

    def of_key(self, key: str) -> tuple[str, Self] | None:
        """Returns the property and the aggregate, if the key is one of this aggregate's."""
        return (key.removesuffix(self.suffix), self) if key.endswith(self.suffix) else None

    @abstractmethod
    def reduce(self, reduction: Reduction) -> T:
        """Returns the totals of each group of a block's rows. Their columns broadcast to [column, group]."""

    @abstractmethod
    def merge(self, parts: Bundle, repeats: Repeats, merged: Bundle) -> T:
        """Returns the totals of each group of cells. `merged` has those of the earlier aggregates."""

    @abstractmethod
    def finish(self, cells: Cells, context: Context) -> Array:
        """Returns the result of each whole window: a float, NaN if there is none, or else a count.

        With `by_state`, a result is the msgpack of a dict by state, or None.
        """
