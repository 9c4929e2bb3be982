"""The base class of aggregates: each reduces samples to totals, merges totals, and finishes them."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import attrs
import numpy as np

from thinghistory.core.aggregates.cells import Cells, Groups, Repeats
from thinghistory.core.columnar.arrays import Array
from thinghistory.core.columnar.table import Bundle, Table
from thinghistory.core.time.grids import Grid

# Numbers past this, such as a device's DBL_MAX for "no reading", are summed apart and scaled down, so that
# their mean does not overflow.
HUGE = 1e280


class Totals(Table):
    """What an aggregate keeps for each cell, or carries for each series. A blank row changes no merge.

    For totals of varying size, declare an object column that holds bytes.
    """

    # Each column's name in checkpoints, which must be unique and never change.
    STORED_AS: ClassVar[dict[str, str]]


@attrs.frozen
class Rules:
    """The parameters that aggregates depend on."""

    grid: Grid
    max_hold: int  # nanoseconds; 0 for no limit
    meter: str


class Reduction:
    """One block while it is reduced. Its matrices are [column, row], and its totals [column, group]."""

    def __init__(self, groups: Groups, contributions: Bundle) -> None:
        self.groups, self.contributions = groups, contributions
        self.totals = Bundle()  # of the aggregates that have been reduced so far
        numbers = groups.block.numbers()
        self.low, self.high = groups.total(np.minimum, numbers), groups.total(np.maximum, numbers)
        self.ordinary = bool(self.low.min() > -HUGE and self.high.max() < HUGE)  # only numbers, none huge
        self.numbers = numbers if self.ordinary else np.where(np.isfinite(numbers), numbers, np.nan)


class Aggregate[T: Totals](ABC):
    """Aggregates with the same `totals` class share them. Each may also read its cells' `Statistics`."""

    name: str  # in `compute`
    suffix: str  # of its keys
    totals: type[T]

    def named(self, name: str) -> Self | None:
        """Returns the aggregate if `name` is its own. One that has a parameter parses it here."""
        return self if name == self.name else None

    def of_key(self, key: str) -> Self | None:
        """Does `named` for the suffix of a key."""
        return self if key.endswith(self.suffix) else None

    @abstractmethod
    def reduce(self, reduction: Reduction) -> T:
        """Returns the totals of each group of a block's rows. Their columns broadcast to [column, group]."""

    @abstractmethod
    def merge(self, parts: Bundle, repeats: Repeats, merged: Bundle) -> T:
        """Returns the totals of each group of cells. `merged` has those of the earlier aggregates."""

    @abstractmethod
    def finish(self, cells: Cells, rules: Rules) -> Array:
        """Returns the result of each whole window: a float, NaN if there is none, or else a count."""
